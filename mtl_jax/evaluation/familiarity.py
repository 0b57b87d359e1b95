"""How like the training data a text is, and whether the model can read it at all.

Both rest on the text's words and the model's answer alone, so they serve every method and every export.
"""

import functools
import itertools
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from mtl_jax.data.examples import Examples
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.data.tokens.words import split_words
from mtl_jax.evaluation.dev_statistics import DevStatistics, rounded
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.tasks import Task

_STEM_LETTERS, _CHARACTERS_JUDGED, _WORDS_JUDGED = 5, 2000, 400
_TRAINING_WORDS, _MOST_BUCKETS, _MOST_COUNT = 400_000, 2**17, 15
# A vocabulary that has most of these in one piece is for many languages.
_FOREIGN_WORDS = ("wurde", "porque", "avec", "который", "التي", "için", "yang", "sono")
# In a text that cannot be read, so many more of the words break. Few texts are such, and a text's words are
# not independent, so only a few count as evidence.
_BREAKING, _UNREADABLE_TEXTS, _MOST_EVIDENCE = 0.65, 0.005, 12


def words_of(examples: Examples) -> list[list[str]]:
    """Returns the first words of each example that begin with a letter, those of a pair's both texts."""

    def words(text: str | list[str]) -> list[str]:
        every = split_words(text[:_CHARACTERS_JUDGED]) if isinstance(text, str) else text[:_WORDS_JUDGED]
        return [word for word in every if word[:1].isalpha()]

    seconds = examples.seconds or itertools.repeat("")
    return [words(first) + words(second) for first, second in zip(examples.texts, seconds, strict=False)]


@functools.lru_cache(maxsize=50_000)
def _stem_hash(word: str) -> int:
    """Returns the hash of a word's first letters."""
    return zlib.crc32(word.casefold()[:_STEM_LETTERS].encode(errors="replace"))


def stem_hashes(words: Sequence[str]) -> set[int]:
    """Returns the hashes of a text's stems."""
    return set(map(_stem_hash, words))


def term_hashes(words: Sequence[str]) -> set[int]:
    """Returns the hashes of a text's whole words, and of each two in a row."""
    lower = [word.casefold() for word in words]
    terms = [*lower, *map(" ".join, itertools.pairwise(lower))]
    return {zlib.crc32(term.encode(errors="replace")) for term in terms}


def count_hashes(train: Examples, hashes_of: Callable[[Sequence[str]], set[int]]) -> np.ndarray:
    """Returns by bucket how many training texts have a hash, of as many as can be counted in a second."""
    order, hashes = np.random.default_rng(0).permutation(len(train)), list[int]()
    for begin in range(0, len(order), 1000):
        for words in words_of(train.take(np.sort(order[begin : begin + 1000]))):
            hashes += hashes_of(words)
        if len(hashes) > _TRAINING_WORDS:
            break
    size = min(1 << (16 * len(set(hashes)) + 1000).bit_length(), _MOST_BUCKETS)
    return np.minimum(np.bincount(np.array(hashes, np.int64) % size, minlength=size), _MOST_COUNT)


def known_shares(stems: np.ndarray, words: list[list[str]]) -> np.ndarray:
    """Returns the share [N] of each text's words that training had. A rare word counts as partly known."""
    hashes = np.array([_stem_hash(word) for text in words for word in text], np.int64)
    counts = stems[hashes % len(stems)]
    return _means_by_text(counts / (counts + 0.5), words)


def _means_by_text(values: np.ndarray, words: list[list[str]]) -> np.ndarray:
    sizes = np.array([len(text) for text in words])
    return np.bincount(np.arange(len(words)).repeat(sizes), values, len(words)) / np.maximum(sizes, 1)


def signals(task: Task, stems: np.ndarray, words: list[list[str]], predictions: Predictions) -> np.ndarray:
    """Returns [N, 2]: each text's share of known words, and how far its answer stands out, or 0."""
    margins = kind_of(task).prominence(predictions)
    return np.stack([known_shares(stems, words), np.zeros(len(words)) if margins is None else margins], 1)


def signal_weights(task: Task, on_dev: np.ndarray) -> np.ndarray:
    """Returns the weights [2] of the `signals` [N, 2].

    Among many classes, an answer that stands out is the better sign. Among few, it is no sign at all.
    """
    share = max(len(task.labels) - 2, 0) / (len(task.labels) + 50)
    return rounded(np.array([1 - share, share]) / np.maximum(on_dev.std(0), 0.01))


def familiarities(statistics: DevStatistics, likeness: np.ndarray) -> np.ndarray:
    """Returns the share [N] of dev texts whose likeness to the training data is no greater."""
    of_dev = np.sort(statistics.likeness[statistics.right >= 0])
    return np.searchsorted(of_dev, likeness, side="right") / len(of_dev)


def broken_shares(tokenizer: Tokenizer, words: list[list[str]]) -> np.ndarray:
    """Returns the share [N] of each text's words that are unknown, or that fall into scraps."""
    every = [word for text in words for word in text]
    pieces, unknown = tokenizer.pieces(every), tokenizer.unknown
    splits_any_language = _is_multilingual(tokenizer)
    broken = {
        word: unknown in ids or (len(ids) > 1 and len(word) < 4 * len(ids) and not splits_any_language)
        for word, ids in pieces.items()
    }
    return _means_by_text(np.array([broken[word] for word in every], float), words)


@functools.lru_cache(maxsize=16)
def _is_multilingual(tokenizer: Tokenizer) -> bool:
    whole = [
        len(ids) == 1 and ids[0] != tokenizer.unknown for ids in tokenizer.pieces(_FOREIGN_WORDS).values()
    ]
    return 2 * sum(whole) > len(whole)


def readabilities(usual_share: float, shares: np.ndarray, words: list[list[str]]) -> np.ndarray:
    """Returns the probability [N] that the model can read each text, from the `shares` of broken words.

    By Bayes' rule, between words that break as often as dev's do and words that mostly break.
    """
    usual = min(max(usual_share, 0.02), 0.98)
    foreign = usual + _BREAKING * (1 - usual)
    per_word = shares * np.log(foreign / usual) + (1 - shares) * np.log((1 - foreign) / (1 - usual))
    evidence = per_word * np.minimum([len(text) for text in words], _MOST_EVIDENCE)
    # Without any evidence against it, a text counts as readable.
    return np.minimum((1 + _UNREADABLE_TEXTS) / (1 + _UNREADABLE_TEXTS * np.exp(evidence)), 1)
