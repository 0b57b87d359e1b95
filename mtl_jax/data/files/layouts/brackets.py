"""Entities that are marked within the text: MASSIVE's `[town : Paris]` and Rasa's `[Paris](town)`.

At least 5% of a column's rows must have such marks. It gives the plain text, and the task `slots`.
"""

import dataclasses
import re
from collections.abc import Iterator, Sequence

from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.notes import Notes, option
from mtl_jax.data.files.records import ListCell, cell_text
from mtl_jax.data.files.table import Table
from mtl_jax.errors import UserError

_ENTITY = re.compile(
    r"\[(?P<type>[\w.-]++) : (?P<words>[^][]++)]"
    # Rasa's type may have a synonym after it, or stand in an object. A link in Markdown has a slash or a dot.
    r"|\[(?P<text>[^][]++)](?:\((?P<name>[\w -]++)(?::[^()/]++)?\)|(?P<object>\{[^{}]*+}|\[\{[^][]*+]))"
)
_NAME_IN_OBJECT = re.compile(r'"entity"\s*:\s*"([^"]+)"')


def without_brackets(marked: str) -> tuple[str, list[tuple[int, int, str]]]:
    """Returns the plain text, and the spans in it.

    >>> without_brackets("to [Paris](town) on [day : Monday]")
    ('to Paris on Monday', [(3, 8, 'town'), (12, 18, 'day')])
    """
    text, spans, done = "", [], 0
    for match in _ENTITY.finditer(marked):
        name, details = match["type"] or match["name"], match["object"]
        if types := _NAME_IN_OBJECT.findall(details) if details else [name]:
            text += marked[done : match.start()]
            words, done = match["words"] or match["text"], match.end()
            spans += [(len(text), len(text) + len(words), name) for name in types]
            text += words
    return text + marked[done:], spans


def _is_marked(cell: str) -> bool:
    return "]" in cell and not isinstance(cell, ListCell) and bool(without_brackets(cell)[1])


def table(source: Table, sample: list[Row], forced: bool, named: Sequence[str], notes: Notes) -> Table:
    """Returns the table with plain texts and a column of `slots`, if one column has brackets in many rows.

    A marked column that is `named` stays as it is, if the plain text has a column too.
    """
    width = len(source.names)
    rows = [row for _, row in sample if len(row) == width]
    counts = [sum(_is_marked(row[at]) for row in rows) for at in range(width)]
    most = max(counts, default=0)
    if forced and not most:
        raise UserError(f"{notes.path} has no entities in brackets. Give another {option('format')}.")
    if not forced and (most < max(2, 0.05 * len(rows)) or "slots" in source.names):
        return source
    marked = counts.index(most)
    plain = ["".join(without_brackets(row[marked])[0].split()) for row in rows]
    copies = [
        sum("".join(row[at].split()) == text for row, text in zip(rows, plain, strict=True))
        for at in range(width)
    ]
    # Where the plain text has a column too, the slots take the place of the marked one.
    twin = next((at for at in range(width) if at != marked and 2 * copies[at] > len(rows)), None)
    if twin is not None and source.names[marked] in named:
        return source
    notes.decisions["format"] = "brackets"
    text_at, slots_at = (marked, width) if twin is None else (twin, marked)

    def with_slots() -> Iterator[Row]:
        for line, row in source.rows:
            if len(row) > width:
                notes.skip(line, "too many cells; a text with a separator in it needs quotes")
                continue
            cells = [*row, *[""] * (max(width, slots_at + 1) - len(row))]
            if cells[marked].strip():
                cells[text_at], spans = without_brackets(cells[marked])
                cells[slots_at] = cell_text(spans)
            yield line, cells

    names = [*source.names[:slots_at], "slots", *source.names[slots_at + 1 :]]
    return dataclasses.replace(source, names=names, rows=with_slots(), text=source.names[text_at])
