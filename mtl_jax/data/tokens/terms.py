"""The terms of TF-IDF. Each is a 32-bit key made from token ids, so that a compiled model can find it too."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mtl_jax.data.tokens.tokenizer import Tokenizer, words_by_frequency

# These scripts have no spaces, so each character is a word, and bigrams stand in for the real ones.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = rf"[\w&&[^{_UNSPACED}]]+|\S"
_MOST_WORDS = 200_000
_MIX = np.uint32(0x9E3779B1)

# From an offset to the id + 1 of the token that far from each, as uint32. It is 0 outside the text.
Neighbours = Callable[[int], Any]


def term_tokenizer(texts: Iterable[str]) -> Tokenizer:
    """Returns a lower-casing tokenizer whose vocabulary is the commonest words of the texts."""
    return Tokenizer.from_words(words_by_frequency(texts, True, _WORD)[:_MOST_WORDS], True, _WORD)


def text_terms(at: Neighbours) -> list[Any]:
    """Returns the keys of the word and of the bigram that begin at each token. 0 stands for none."""
    word, following = at(0), at(1)
    return [_key(1, word, 0) * (word > 0), _key(2, word, following) * (following > 0)]


def word_terms(at: Neighbours, marks: Any) -> list[Any]:
    """Returns a tagger's keys for each token: the five words around it, its two bigrams and its case."""
    around = [(at(offset), 0) for offset in range(-2, 3)]
    pairs = [*around, (at(-1), at(0)), (at(0), at(1)), (marks.astype(np.uint32), 0)]
    return [_key(slot, *pair) for slot, pair in enumerate(pairs, 1)]


def _key(slot: int, first: Any, second: Any) -> Any:
    return (first * np.uint32(16) + np.uint32(slot)) * _MIX + second
