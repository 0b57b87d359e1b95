"""Tags that mark spans of words: their letters, the spans that they stand for, and which may follow which."""

import functools
import re
from collections.abc import Iterable, Sequence

# Begin, inside, middle, end, last, single and unit: the letters of IOB1, IOB2, BIOES, BMES and BILOU.
SPAN_TAG = re.compile(r"([BIMELSU])(?:[-_](.+))?", re.IGNORECASE)
OPEN, CONTINUING = frozenset("BIM"), frozenset("IMEL")  # A span may go on after, and has begun before.

WordSpan = tuple[int, int, str]  # Its first word, the word after its last, and its type.


def marks_spans(labels: Iterable[str]) -> bool:
    """Returns whether the labels follow a scheme such as BIO."""
    inside = [label for label in labels if label.upper() != "O"]
    return all(map(SPAN_TAG.fullmatch, inside)) and any(label[0] in "BIbi" for label in inside)


@functools.lru_cache(maxsize=4096)
def split_tag(label: str) -> tuple[str, str]:
    """Returns a tag's letter and its span's type. A run of a tag without a letter counts as one span."""
    if label.upper() == "O":
        return "O", ""
    match = SPAN_TAG.fullmatch(label)
    return (match[1].upper(), match[2] or "") if match else ("I", label)


def continues(before: str, tag: str) -> bool:
    """Returns whether `tag` goes on with the span of the tag before it."""
    (first, first_type), (second, second_type) = split_tag(before), split_tag(tag)
    return first in OPEN and second in CONTINUING and first_type == second_type


def word_spans(tags: Sequence[str]) -> list[WordSpan]:
    """Returns the spans as conlleval reads them: an `I-` that continues nothing begins a span."""
    spans: list[WordSpan] = []
    for at, tag in enumerate(tags):
        letter, label = split_tag(tag)
        if at and continues(tags[at - 1], tag):
            spans[-1] = (spans[-1][0], at + 1, label)
        elif letter != "O":
            spans.append((at, at + 1, label))
    return spans


def with_beginnings(tags: Sequence[str]) -> list[str]:
    """Returns tags for the same spans, none of which begins in a continuing tag. IOB1 becomes BIO."""
    mended = list(tags)
    for first, _, _ in word_spans(tags):
        tag = tags[first]
        if SPAN_TAG.fullmatch(tag):
            mended[first] = tag[0].translate(_BEGINNINGS) + tag[1:]
    return mended


_BEGINNINGS = str.maketrans("IMELimel", "BBSUbbsu")


def allowed_moves(labels: Sequence[str]) -> list[list[bool]]:
    """Returns whether each column's tag may follow each row's. The extra last tag is a text's edge."""
    tags = [*labels, "O"]
    if not marks_spans(labels):
        return [[True] * len(tags) for _ in tags]
    parts = [split_tag(tag) for tag in tags]
    letters = {letter for letter, _ in parts}
    must_close = bool(letters & {"E", "L"} and letters & {"S", "U"})
    begun = {label for letter, label in parts if letter == "B"}

    def allowed(before: str, tag: str) -> bool:
        letter, label = split_tag(tag)
        if letter in CONTINUING and label in begun:
            return continues(before, tag)
        return not (must_close and split_tag(before)[0] in OPEN)

    return [[allowed(before, tag) for tag in tags] for before in tags]
