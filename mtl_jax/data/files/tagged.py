"""Tagging from a table, where a row has a list of tags or of character spans."""

import collections
from collections.abc import Sequence
from typing import Any

from mtl_jax.data.files.labels import unify
from mtl_jax.data.files.lists import as_span, list_items, parse_list
from mtl_jax.data.files.notes import Notes

Tags = list[list[str] | None]  # By row.
MISFIT = "not a list of words with a list of as many tags"


def read_tags(
    cells: Sequence[str], words: Sequence[Sequence[str]], lines: Sequence[int], column: str, notes: Notes
) -> Tags:
    rows: Tags = []
    for line, cell, own in zip(lines, cells, words, strict=True):
        tags = list_items(cell) or cell.split() * (not cell.startswith("["))
        fits = bool(tags) and all(tags) and all(own) and len(tags) == len(own)
        if cell and not fits:
            notes.skip(line, MISFIT)
        rows.append(tags if fits else None)
    return _unified(rows, column, notes)


def read_spans(
    cells: Sequence[str], texts: Sequence[str], lines: Sequence[int], column: str, notes: Notes
) -> Tags:
    """`texts` are as the file has them, since offsets count any white space at their start."""
    from mtl_jax.data.tokens.spans import to_tags

    rows: Tags = []
    for line, cell, text in zip(lines, cells, texts, strict=True):
        items = parse_list(cell)
        if items is None or not all(map(as_span, items)) or not text.strip():
            if cell:
                notes.skip(line, f"not a text with a list of spans in {column!r}")
            rows.append(None)
            continue
        spans, remarks = [], []
        for item in items:
            start, end, remark = _offsets(item, text)
            spans += [(start, end, label) for *_, label in as_span(item)]
            remarks.append(remark)
        tagged = to_tags(text, spans)
        for cause in dict.fromkeys([*filter(None, remarks), *(problem.cause for problem in tagged.problems)]):
            notes.keep(line, cause)
        rows.append(tagged.tags or None)
    return _unified(rows, column, notes)


def _offsets(item: Any, text: str) -> tuple[int, int, str | None]:
    """In code points, with anything to report. Only a span's own `text` shows how its tool counted."""
    start, end, _ = as_span(item)[0]
    quoted = item.get("text") if isinstance(item, dict) else None
    if (
        not isinstance(quoted, str)
        or (words := quoted.replace("\\n", " ").split()) == text[start:end].split()
    ):
        return start, end, None
    units = text.encode("utf-16-le", "surrogatepass")
    first, last = (len(units[: 2 * at].decode("utf-16-le", "replace")) for at in (start, end))
    if start >= 0 and text[first:last].split() == words:
        return first, last, "a span's offsets count an emoji as two, as JavaScript does, and were converted"
    return start, end, "a span's offsets point at other characters than its own `text`"


def _unified(rows: Tags, column: str, notes: Notes) -> Tags:
    usual = unify(collections.Counter(tag for tags in rows for tag in tags or ()), column, notes)
    return [tags and [usual[tag] for tag in tags] for tags in rows]
