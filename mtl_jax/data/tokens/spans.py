"""Between spans of a text's characters and tags of its words.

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
    start: int
    end: int
    label: str


class SpanProblem(NamedTuple):
    cause: str  # One of the four sentences above.
    span: Span


class Tagged(NamedTuple):
    words: list[str]
    tags: list[str]  # BIO
    problems: list[SpanProblem]  # Every span that the tags do not give back, but for spaces at its ends.


def to_tags(
    text: str, spans: Iterable[tuple[int, int, str]], offsets: Sequence[tuple[int, int]] | None = None
) -> Tagged:
    """Returns the text's words with their BIO tags.

    Without the words' `offsets`, they are those that prediction finds in the text, whatever the spans are.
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
    """From one tag for each of the text's words."""
    return in_characters(text, word_spans(tags))


def in_characters(text: str, spans: Iterable[WordSpan]) -> list[Span]:
    offsets = word_offsets(text)
    return [Span(offsets[first][0], offsets[after - 1][1], label) for first, after, label in spans]
