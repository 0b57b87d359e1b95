"""Cuts the context of each question into overlapping windows, each of which stands beside the question."""

import bisect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mtl_jax.data.tokens.tokenizer import Tokenizer

_QUESTION_TOKENS = 64  # The rest of a question is not read.


class Passage(NamedTuple):
    """One window of a context, with its question."""

    question: list[int]
    tokens: list[int]
    first: int  # The index of its first token among those of all contexts.
    answer: tuple[int, int]  # The numbers of the answer's first and last token, from 1. Or 0, if it has none.


def passages(
    tokenizer: Tokenizer, texts: Sequence[str], contexts: Sequence[str], labels: Any, most: int, room: int
) -> tuple[list[list[Passage]], np.ndarray]:
    """Returns each question's windows, and where each token of all contexts starts and ends [tokens, 2].

    A window has the `most` tokens, or what the question leaves of the `room`. A third is in the next too.
    """
    read, offsets = dict[str, tuple[list[int], list[tuple[int, int]], int]](), list[tuple[int, int]]()
    for context in dict.fromkeys(contexts):
        ids, places = tokenizer.with_offsets(context)
        read[context] = ids, places, len(offsets)
        offsets += places
    ids_of_texts, lengths = tokenizer.encode(text.strip() for text in texts)
    windows = []
    for at, question in enumerate(np.split(ids_of_texts, lengths.cumsum())[:-1]):
        # A pair's first text needs a token, since its first position stands for no answer.
        asked = question[: min(_QUESTION_TOKENS, most, room // 2)].tolist() or [tokenizer.unknown]
        spans = () if labels is None else labels[at]
        windows.append(list(_windows(asked, *read[contexts[at]], min(most, room - len(asked)), spans)))
    return windows, np.array(offsets, np.int64).reshape(-1, 2)


def _windows(
    question: list[int], ids: list[int], places: list[tuple[int, int]], first: int, size: int, spans: Any
) -> Iterator[Passage]:
    start = end = -1
    if spans:  # The first of several answers is the one to learn.
        start = bisect.bisect_right(places, spans[0][0], key=lambda place: place[1])
        end = bisect.bisect_left(places, spans[0][1], key=lambda place: place[0]) - 1
    overlap = size // 3
    for begin in range(0, max(len(ids) - overlap, 1), size - overlap):
        inside = begin <= start <= end < begin + size
        answer = (start - begin + 1, end - begin + 1) if inside else (0, 0)
        yield Passage(question, ids[begin : begin + size], first + begin, answer)
