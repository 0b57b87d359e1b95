"""Tagging from a table, where a row has a list of tags or of character spans."""

import collections
import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from mtl_jax.data.files.labels import unify
from mtl_jax.data.files.lists import as_span, list_items, parse_list
from mtl_jax.data.files.notes import Notes, ask

Tags = list[list[str] | None]  # By row.
MISFIT = "not a list of words with a list of as many tags"
_MEANINGS = {
    "characters": "characters",
    "utf-16": "characters, with an emoji as two",
    "characters-inclusive": "characters, up to and including the end",
    "words": "words from 0",
    "words-inclusive": "words from 0, up to and including the end",
}
_OF_CHARACTERS, _OF_WORDS = tuple(_MEANINGS)[:3], tuple(_MEANINGS)[3:]


def read_tags(
    cells: Sequence[str], words: Sequence[Sequence[str]], lines: Sequence[int], column: str, notes: Notes
) -> Tags:
    """Returns each row's tags, or None where it has not one for each word."""
    rows: Tags = []
    for line, cell, sentence in zip(lines, cells, words, strict=True):
        tags = list_items(cell) or ([] if cell.startswith("[") else cell.split())
        fits = bool(tags) and all(tags) and all(sentence) and len(tags) == len(sentence)
        if cell and not fits:
            notes.skip(line, MISFIT)
        rows.append(tags if fits else None)
    return _unified(rows, column, notes)


def read_spans(
    cells: Sequence[str],
    texts: Sequence[str | Sequence[str]],
    lines: Sequence[int],
    column: str,
    counting: str | None,
    notes: Notes,
) -> Tags:
    """Returns each row's BIO tags.

    Args:
        texts: Lists of words, or texts as the file has them: offsets count any white space at their start.
        counting: What the offsets count, if the user said so.
    """
    from mtl_jax.data.tokens.spans import to_tags

    lists = [parse_list(cell) for cell in cells]
    chosen = counting or _guess_counting(zip(lists, texts, strict=True), column, notes)
    if chosen != "characters":
        notes.decisions["offsets"] = chosen
    rows: Tags = []
    for line, cell, items, given in zip(lines, cells, lists, texts, strict=True):
        text = _Text(given)
        if items is None or not all(map(as_span, items)) or not text.string.strip():
            if cell:
                notes.skip(line, f"not a text with a list of spans in {column!r}")
            rows.append(None)
            continue
        spans, remarks = [], []
        for item in items:
            way = chosen
            if isinstance(item, dict) and "text" in item and not text.fit(item, way):
                # Some files mix two tools' spans, and only a span's own text shows how it was counted.
                way = next((w for w in _OF_CHARACTERS[:2] if not counting and text.fit(item, w)), way)
                if way == chosen:
                    remarks.append("a span's offsets point at other characters than its own `text`")
            located = text.locate(item, way)
            if way == "utf-16" and not counting and located != as_span(item)[0][:2]:
                remarks.append(
                    "a span's offsets count an emoji as two, as JavaScript does, and were converted"
                )
            spans += [(*located, label) for *_, label in as_span(item)]
        tagged = to_tags(text.string, spans, None if isinstance(given, str) else text.words)
        for cause in dict.fromkeys([*remarks, *(problem.cause for problem in tagged.problems)]):
            notes.keep(line, cause)
        rows.append(tagged.tags or None)
    return _unified(rows, column, notes)


class _Text:
    """A row's text, in which spans are located under each way of counting."""

    def __init__(self, given: str | Sequence[str]) -> None:
        self.given, self.string = given, given if isinstance(given, str) else " ".join(given)

    @functools.cached_property
    def words(self) -> list[tuple[int, int]]:
        """Where each given word, or each between spaces, starts and ends."""
        if isinstance(self.given, str):
            return [match.span() for match in re.finditer(r"\S+", self.string)]
        ends = itertools.accumulate(len(word) + 1 for word in self.given)
        return [(end - 1 - len(word), end - 1) for word, end in zip(self.given, ends, strict=True)]

    def locate(self, item: Any, counting: str) -> tuple[int, int]:
        """Returns the span's start and end in code points."""
        start, end, _ = as_span(item)[0]
        end += counting.endswith("inclusive")
        if counting in _OF_WORDS:
            inside = 0 <= start < end <= len(self.words)
            return (self.words[start][0], self.words[end - 1][1]) if inside else (-1, -1)
        if counting == "utf-16" and not self.string.isascii():
            units = self.string.encode("utf-16-le", "surrogatepass")
            if 0 <= 2 * start <= 2 * end <= len(units):
                start, end = (len(units[: 2 * at].decode("utf-16-le", "replace")) for at in (start, end))
        return start, end

    def fit(self, item: Any, counting: str) -> int:
        """Returns 2 if the span quotes what it points at, 1 if it is whole words, and 0 otherwise."""
        (start, end), text = self.locate(item, counting), self.string
        if not 0 <= start < end <= len(text):
            return 0
        fields = item if isinstance(item, dict) else {}
        quotes = {"".join(q.replace("\\n", " ").split()) for q in fields.values() if isinstance(q, str)}
        if "".join(text[start:end].split()) in quotes:
            return 1 if text[start:end] != text[start:end].strip() else 2
        cuts = any(at and len(pair := text[at - 1 : at + 1]) == 2 and pair.isalnum() for at in (start, end))
        return int(not (cuts or text[start].isspace() or isinstance(fields.get("text"), str)))


def _guess_counting(rows: Iterable[tuple[list[Any] | None, Any]], column: str, notes: Notes) -> str:
    """Returns the way of counting under which the spans fit their texts best, or asks."""
    scores, count, listed = collections.Counter[str](), 0, False
    for items, given in rows:
        text, listed = _Text(given), not isinstance(given, str)
        if items and (count < 2000 or (count < 20_000 and max(text.string, default="") > "\uffff")):
            for item in filter(as_span, items):
                count += 1
                scores.update({way: text.fit(item, way) for way in (*_OF_CHARACTERS, *_OF_WORDS)})
    # doccano's editor counts as JavaScript does.
    javascript = scores["utf-16"] - scores["characters"] >= (0 if notes.decisions.get("exported") else 1)
    usual = "utf-16" if javascript else "characters"
    best = [way for way, score in scores.items() if score == max(scores.values())]
    if listed and set(best) & set(_OF_WORDS):
        best = [way for way in best if way in _OF_WORDS]
    elif not count or scores[best[0]] <= 1.5 * scores[usual] or scores[best[0]] < 0.8 * count:
        return usual
    # Numbers of words are whole words however the text was split, so only the spans' own texts prove those.
    if len(best) == 1 and (listed or best[0] in _OF_CHARACTERS or scores[best[0]] > count):
        return best[0]
    raise ask(
        notes,
        f"it is not clear what the offsets of the spans in {column!r} count.",
        {_MEANINGS[way]: {"offsets": way} for way in (*best, *([] if listed else [usual]))},
    )


def _unified(rows: Tags, column: str, notes: Notes) -> Tags:
    usual = unify(collections.Counter(tag for tags in rows for tag in tags or ()), column, notes)
    return [tags and [usual[tag] for tag in tags] for tags in rows]
