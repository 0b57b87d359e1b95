"""A linear model on TF-IDF, as a Flax module, so that it is served and exported like any other.

F terms have K scores each. A text of L tokens has n terms, counting repeats: two for each token.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.data.batches import Batch
from mtl_jax.data.tokens.terms import text_terms, word_terms
from mtl_jax.kinds import kind_of
from mtl_jax.models.base import EMBEDDING, MultiTaskModel, Output

TERMS = "terms"


class TfidfModel(MultiTaskModel):
    """Scores one task's texts as a linear function of their terms' TF-IDF values.

    `embedding` holds the scores [F, K], or [4F, K] for a, b, |a - b| and a * b of a pair. `terms` holds the
    ascending `keys` [F], their `idf` [F], and the `bias` [classes]. With very many classes it also holds
    `classes` [F, K], the class of each score.
    """

    joins_pairs = False

    @nn.compact
    def forward(self, batch: Batch, task: str, train: bool = False) -> Output:
        spec, kind = self.tasks[task], kind_of(self.tasks[task])
        classes = max(len(spec.labels), 1)
        empty = {"keys": jnp.ones(1, jnp.uint32), "idf": jnp.ones(1), "bias": jnp.zeros(classes)}
        terms = jax.tree.map(jnp.asarray, self.variable("params", TERMS, lambda: empty).value)
        table = jnp.asarray(self.variable("params", EMBEDDING, jnp.zeros, (4, classes)).value)
        ids = (jnp.asarray(batch.tokens).astype(jnp.uint32) + 1) * batch.mask

        def at(offset: int) -> jax.Array:
            padded = jnp.pad(ids, [(0, 0)] * (ids.ndim - 1) + [(2, 2)])
            return jax.lax.slice_in_dim(padded, 2 + offset, 2 + offset + ids.shape[-1], axis=-1)

        if spec.word_level:
            rows, values = _find(terms, jnp.stack(word_terms(at, batch.marks), axis=-1))
        else:
            keys = jnp.sort(jnp.concatenate(text_terms(at), axis=-1))  # [B, n], or [B, 2, n]
            rows, values = jax.vmap(_of_pair if spec.pair else _of_text, (None, 0))(terms, keys)
        parts = values[..., None] * table[rows]  # [..., n, K]
        if "classes" in terms:
            add = jnp.vectorize(lambda at, part: terms["bias"].at[at].add(part), signature="(n,k),(n,k)->(c)")
            scores = add(terms["classes"][rows], parts)
        else:
            scores = parts.sum(-2) + jnp.broadcast_to(terms["bias"], (*rows.shape[:-1], classes))
        unchanged: Any = lambda scores: scores  # noqa: E731
        outputs = kind.outputs(unchanged, scores, batch)
        if batch.labels is None or batch.label_weights is None:
            return Output(outputs, None, {})
        return Output(outputs, (kind.losses(outputs, batch) * batch.label_weights).sum(), {})


def _rank(ascending: jax.Array, keys: jax.Array, below: Any) -> jax.Array:
    """Counts the entries of `ascending` that are `below` each key.

    Unlike `searchsorted`, it exports for any length.
    """
    bits = 30 if jax.export.is_symbolic_dim(ascending.shape[0]) else ascending.shape[0].bit_length()
    size = jnp.asarray(ascending.shape[0], jnp.int32)

    def halve(step: jax.Array, counts: jax.Array) -> jax.Array:
        more = counts + (2 ** (bits - 1) >> step)
        return jnp.where((more <= size) & below(ascending.at[more - 1].get(mode="clip"), keys), more, counts)

    return jax.lax.fori_loop(0, bits, halve, jnp.zeros(keys.shape, jnp.int32))


def _find(terms: dict[str, jax.Array], keys: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns each key's row and its idf, which is 0 for an unknown term."""
    rows = jnp.minimum(_rank(terms["keys"], keys, jnp.less), len(terms["keys"]) - 1)
    return rows, terms["idf"][rows] * (terms["keys"][rows] == keys)


def _of_text(terms: dict[str, jax.Array], keys: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the rows [n] and unit-length values [n] of a text's ascending keys.

    A repeated term has its value at its first position, and 0 at the others.
    """
    rows, idf = _find(terms, keys)
    first, after = _rank(keys, keys, jnp.less), _rank(keys, keys, jnp.less_equal)
    values = idf * (1 + jnp.log(after - first)) * (first == jnp.arange(keys.shape[0]))
    return rows, values / jnp.maximum(jnp.linalg.norm(values), 1e-12)


def _of_pair(terms: dict[str, jax.Array], keys: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the rows and values [5n] of a pair's features, from its keys [2, n]."""
    (rows_a, a), (rows_b, b) = _of_text(terms, keys[0]), _of_text(terms, keys[1])

    def look_up(wanted: jax.Array, others: jax.Array, values: jax.Array) -> jax.Array:
        positions = _rank(others, wanted, jnp.less)
        return values.at[positions].get(mode="clip") * (others.at[positions].get(mode="clip") == wanted)

    b_at_a, a_at_b = look_up(keys[0], keys[1], b) * (a > 0), look_up(keys[1], keys[0], a)
    size = len(terms["keys"])
    rows = [rows_a, size + rows_b, 2 * size + rows_a, 2 * size + rows_b, 3 * size + rows_a]
    return jnp.concatenate(rows), jnp.concatenate([a, b, abs(a - b_at_a), b * (a_at_b == 0), a * b_at_a])
