"""Converts between spans of a text's characters and tags of its words.

Offsets count code points of the string as it was given, so `text[start:end]` is the span.
"""

import bisect
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mtl_jax.data.tokens.words import word_offsets
from mtl_jax.kinds.tags import WordSpan, word_spans

OUTSIDE = "a span that does not lie within its text was left out"
WORDLESS = "a span that holds no word was left out"
OVERLAP = "a span that shares a word with another was left out, and the longer one kept"
CUT = "a span that cuts a word was widened to whole words"


class Span(NamedTuple):
    """A labelled run of characters, `text[start:end]`."""

    start: int
    end: int
    label: str


class SpanProblem(NamedTuple):
    """A span that tags cannot express exactly, and what was done about it."""

    cause: str  # One of the four sentences above.
    span: Span


class Tagged(NamedTuple):
    """A text's words with their tags."""

    words: list[str]
    tags: list[str]  # BIO
    problems: list[SpanProblem]  # Every span that the tags do not give back, but for spaces at its ends.


def to_tags(
    text: str, spans: Iterable[tuple[int, int, str]], offsets: Sequence[tuple[int, int]] | None = None
) -> Tagged:
    """Returns the text's words with their BIO tags, and the spans that the tags cannot express.

    Args:
        text: The raw text.
        spans: Each span's start, end and label, in characters.
        offsets: Each word's start and end. By default the words are those that prediction finds.

    >>> to_tags("Fly to New York", [(7, 15, "CITY")]).tags
    ['O', 'O', 'B-CITY', 'I-CITY']
    """
    offsets = word_offsets(text) if offsets is None else offsets
    starts, ends = [start for start, _ in offsets], [end for _, end in offsets]
    tags, problems = ["O"] * len(offsets), []
    for span in sorted({Span(*given) for given in spans}, key=lambda span: (span.start - span.end, span)):
        first, after = bisect.bisect_right(ends, span.start), bisect.bisect_left(starts, span.end)
        if not 0 <= span.start <= span.end <= len(text):
            problems.append(SpanProblem(OUTSIDE, span))
        elif first >= after or span.start == span.end:
            problems.append(SpanProblem(WORDLESS, span))
        elif set(tags[first:after]) != {"O"}:
            problems.append(SpanProblem(OVERLAP, span))
        else:
            if starts[first] < span.start or ends[after - 1] > span.end:
                problems.append(SpanProblem(CUT, span))
            tags[first:after] = [f"B-{span.label}", *[f"I-{span.label}"] * (after - first - 1)]
    return Tagged([text[start:end] for start, end in offsets], tags, problems)


def to_spans(text: str, tags: Sequence[str]) -> list[Span]:
    """Returns the spans of characters that the tags mark.

    Args:
        text: The raw text.
        tags: One tag for each word that `to_tags` finds in the text.

    >>> to_spans("Fly to New York", ["O", "O", "B-CITY", "I-CITY"])
    [Span(start=7, end=15, label='CITY')]
    """
    return in_characters(text, word_spans(tags))


def in_characters(text: str, spans: Iterable[WordSpan]) -> list[Span]:
    """Returns spans of the text's words as spans of its characters."""
    offsets = word_offsets(text)
    return [Span(offsets[first][0], offsets[after - 1][1], label) for first, after, label in spans]
