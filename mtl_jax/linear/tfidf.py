"""Computes TF-IDF's features on the host, and the parameters with which `TfidfModel` computes the same."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from mtl_jax.data.describe import with_head
from mtl_jax.data.examples import Examples, all_texts
from mtl_jax.data.tokens.preprocessor import Preprocessor
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.data.tokens.terms import term_tokenizer, text_terms, word_terms
from mtl_jax.kinds import kind_of
from mtl_jax.linear.fitting import Part, Weights
from mtl_jax.models.base import EMBEDDING, Params
from mtl_jax.models.tfidf import TERMS
from mtl_jax.tasks import Task

C_VALUES = (1.0, 10.0, 100.0)
_MOST_TERMS, _MOST_WEIGHTS, _FEWEST_TERMS = 200_000, 4_000_000, 2_000
_TOKENS_OF_A_PART = 1000


@dataclasses.dataclass(frozen=True)
class Terms:
    """The vocabulary of F terms of a TF-IDF model, with their inverse document frequencies."""

    task: Task  # One of the pool.
    keys: np.ndarray  # uint32 [F], ascending.
    idf: np.ndarray  # [F]

    @classmethod
    def of(cls, task: Task, training: Sequence[Rows]) -> "Terms":
        """Returns the commonest terms of these rows, as many as the solver has room for."""
        most = max(_MOST_WEIGHTS // max(len(task.labels), 1), _FEWEST_TERMS)
        if takes_centroids(task):
            most = _MOST_TERMS
        keys, counts = np.unique(
            np.concatenate([_occurrences(rows)[1] for rows in training]), return_counts=True
        )
        keys = np.sort(keys[np.argsort(-counts, kind="stable")[: min(most, _MOST_TERMS)]])
        terms = cls(task, keys if len(keys) else np.zeros(1, np.uint32), np.zeros(0))
        if task.word_level:
            return dataclasses.replace(terms, idf=np.full(len(terms.keys), 0.5, np.float32))
        counted = sparse.vstack([terms._counts(rows) for rows in training], format="csr")
        return dataclasses.replace(terms, idf=terms._weighting().fit(counted).idf_.astype(np.float32))

    def features(self, rows: Rows) -> Any:
        """Returns the sparse features [N, F] of tokenised rows.

        A pair has [a; b; |a - b|; a * b], and the sum of the last, which is the texts' cosine.
        """
        weighting = self._weighting()
        weighting.idf_ = self.idf
        values = sparse.csr_array(weighting.transform(self._counts(rows), copy=False))
        if not self.task.pair:
            return values
        first, second = values[0::2], values[1::2]
        common = first.multiply(second)
        cosine = [] if takes_centroids(self.task) else [common.sum(1)[:, None]]
        return sparse.hstack([first, second, abs(first - second), common, *cosine], "csr")

    def params(self, weights: Weights) -> Params:
        """Returns fitted weights as the parameters of `TfidfModel`."""
        terms, table = {"keys": self.keys, "idf": self.idf, "bias": weights.bias}, weights.kernel
        if self.task.pair and not sparse.issparse(table):  # The cosine's weight goes to each of its terms.
            table = np.concatenate([table[: 3 * len(self.keys)], table[3 * len(self.keys) : -1] + table[-1]])
        if sparse.issparse(table):
            entries = table.tocoo()
            columns = np.arange(entries.nnz) - table.indptr[entries.row]
            shape = (entries.shape[0], columns.max(initial=0) + 1)
            table, terms["classes"] = np.zeros(shape, np.float32), np.zeros(shape, np.int32)
            table[entries.row, columns], terms["classes"][entries.row, columns] = entries.data, entries.col
        return {EMBEDDING: table, TERMS: terms}

    def _weighting(self) -> Any:
        from sklearn.feature_extraction.text import TfidfTransformer

        return TfidfTransformer(sublinear_tf=True, norm=None if self.task.word_level else "l2")

    def _counts(self, rows: Rows) -> Any:
        """Returns the count of each term, [sentences, F] or [words, F]."""
        owners, keys = _occurrences(rows)
        columns = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        known = self.keys[columns] == keys
        count = rows.lengths.size if rows.starts is None else int(rows.starts.sum())
        entries = (owners[known].astype(np.int32), columns[known].astype(np.int32))
        return sparse.csr_array((np.ones(known.sum()), entries), (count, len(self.keys)))


def term_parts(task: Task, splits: Sequence[Examples]) -> list[Part]:
    """Returns each split with its TF-IDF features, for a quick fit. The first split gives the terms."""
    if "head" in dict(task.options):
        task = with_head(task, [task.labels], "softmax", valid_tags=True)
    task = dataclasses.replace(task, as_words=False)
    preprocessor = Preprocessor(term_tokenizer(all_texts(splits[:1])), _TOKENS_OF_A_PART, joined=False)
    rows = [preprocessor.encode(task, dataclasses.replace(split, labels=None)) for split in splits]
    terms = Terms.of(task, rows[:1])
    return [Part(task, split, terms.features(encoded)) for split, encoded in zip(splits, rows, strict=True)]


def takes_centroids(task: Task) -> bool:
    """Returns whether the task has so many classes that their sparse centroids replace the solver."""
    from mtl_jax.kinds.linear_models import MOST_CLASSES, Softmax

    return len(task.labels) > MOST_CLASSES and isinstance(kind_of(task).linear_model(1), Softmax)


def _occurrences(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each occurrence of a term, the number of its sentence or word, and its key."""
    sentences = np.arange(rows.lengths.size).repeat(rows.lengths.ravel())
    ids, size = rows.tokens.astype(np.uint32) + 1, len(rows.tokens)

    def at(offset: int) -> np.ndarray:
        window = slice(2 + offset, 2 + offset + size)
        return np.pad(ids, 2)[window] * (np.pad(sentences, 2)[window] == sentences)

    if rows.starts is None:
        owners, columns = sentences, text_terms(at)
    else:
        owners = np.arange(rows.starts.sum())
        columns = [column[rows.starts] for column in word_terms(at, rows.marks)]
    keys = np.concatenate(columns)
    return np.tile(owners, len(columns))[keys > 0], keys[keys > 0]
