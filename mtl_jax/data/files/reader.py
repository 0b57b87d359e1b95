"""Reading a whole file, of any format, for training or scoring."""

import array
import collections
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mtl_jax.config import TaskConfig
from mtl_jax.data.files.columns import Expected, Profile, choose_labels, choose_texts, profile
from mtl_jax.data.files.conll import WordFile, read_words
from mtl_jax.data.files.formats import CONLL_FORMATS, identify
from mtl_jax.data.files.labels import read_labels, unify
from mtl_jax.data.files.names import wanted_columns
from mtl_jax.data.files.notes import Notes, option
from mtl_jax.data.files.numbers import bare_number
from mtl_jax.data.files.reading import READ_KINDS, WORD_KINDS, Reading, Target, read_as
from mtl_jax.data.files.records import ListCell, cell_text
from mtl_jax.data.files.spills import RowMender
from mtl_jax.data.files.table import Table, check_unique, open_table
from mtl_jax.errors import UserError

EMPTY_TEXT = "an empty text was kept"


def read_file(
    path: str | Path, settings: TaskConfig, expected: Expected | None = None, labelled: bool = True
) -> Reading:
    """All of a file. It logs nothing: the result's notes hold the warnings."""
    asked = [kind for _, kind in expected.labels] if expected else []
    if kind := settings.kind:
        settings = settings.model_copy(update={"kind": read_as(kind) or kind})
    if expected:
        labels = tuple((column, read_as(own) or own) for column, own in expected.labels)
        expected = dataclasses.replace(expected, labels=labels)
    reading = _read_file(path, settings, expected, labelled)
    for target in reading.targets:  # A user's kind was read as a built-in one.
        wanted = asked[target.position] if target.position < len(asked) else kind
        if wanted and wanted not in READ_KINDS:
            target.kind = wanted
    return reading


def _read_file(path: str | Path, settings: TaskConfig, expected: Expected | None, labelled: bool) -> Reading:
    notes, path = Notes(str(path)), Path(path).expanduser()
    kinds = {settings.kind, *(kind for _, kind in (expected.labels if expected else ()))} - {None}
    words = bool(kinds & set(WORD_KINDS))
    form, text = identify(path, settings, words, notes)
    if text:
        text.check_length()
    if text and form in CONLL_FORMATS:
        if kinds and not words:
            raise UserError(
                f"{path} has a tag for each word, which does not fit {kinds.pop()}. "
                f"If it is a table, give its {option('format')}."
            )
        reading = read_words(WordFile(text, form == "conllu", settings, notes), settings, expected, labelled)
    else:
        table = open_table(path, form, text, settings, expected_names(settings, expected), notes)
        reading = _read_table(table, settings, expected, labelled, notes)
    if not reading.texts:
        raise _no_rows(notes)
    return reading


def expected_names(settings: TaskConfig, expected: Expected | None) -> list[str]:
    names = [*wanted_columns(settings.text, []), *wanted_columns(settings.label, [])]
    if expected:
        names += [*expected.text_columns, *(name for name, _ in expected.labels if name)]
    return [name for name in names if not name.isdigit()]


def _no_rows(notes: Notes) -> UserError:
    return UserError(" ".join([f"{notes.path} has no rows that can be read.", *notes.warnings()]))


def _read_table(
    table: Table, settings: TaskConfig, expected: Expected | None, labelled: bool, notes: Notes
) -> Reading:
    lines = array.array("q")
    rows: list[Sequence[str]] = []
    for line, row in table.rows:
        lines.append(line)
        rows.append(tuple(row))  # The garbage collector stops visiting tuples of strings, and never lists.
    if not rows or not table.names:
        raise _no_rows(notes)
    columns, regular = profile_table(table, rows)
    text_at = choose_texts(columns, table.named, settings, expected, notes)
    label_at = choose_labels(columns, text_at, table.named, settings, expected, notes) if labelled else []
    found = {position: index for position, index in enumerate(label_at) if index is not None}
    check_unique(table, [*text_at, *found.values()], notes)
    notes.decisions["columns"] = table.names
    if len(regular) < len(rows):
        rows, lines = _mend(rows, lines, RowMender(columns, text_at, regular, table.separator, notes), notes)
    if notes.skipped_count > max(len(rows), 5):
        raise UserError(" ".join([f"Most rows of {notes.path} cannot be read.", *notes.warnings()]))
    while rows and _is_total(rows[-1], text_at):
        notes.skip(lines.pop(), "a total below the table")
        rows.pop()
    if any(isinstance(row[text_at[0]], ListCell) for row in rows[:100]):
        return _read_lists(rows, lines, table, text_at[0], found, notes)
    texts = [[row[index].strip() for row in rows] for index in text_at]
    for index, column in zip(text_at, texts, strict=True):
        if len(column) > 1 and not any(column):
            name = table.names[index]
            raise UserError(f"{notes.path}: column {name!r} is empty. Name the text with {option('text')}.")
    kinds: dict[int, str] = {at: kind for at, (_, kind) in enumerate(expected.labels if expected else ())}
    targets = []
    for position, index in found.items():
        name, kind = table.names[index], kinds.get(position, settings.kind)
        _check_single_labels([row[index] for row in rows[:1000]], name, kind, notes)
        kind, labels = read_labels(
            [row[index].strip() for row in rows], lines, name, kind, settings.decimal, notes
        )
        if any(label is not None for label in labels):
            targets.append(Target(name, kind, labels, position))
        else:
            notes.remarks.append(f"column {name!r} holds no labels.")
    unlabelled = bool(targets) and None in targets[0].labels
    if unlabelled or not all(map(all, texts)):
        for at, row in enumerate(rows):
            if unlabelled and not any(row[index].strip() for index in found.values()):
                notes.skip(lines[at], "no label")
            elif not all(column[at] for column in texts):
                notes.keep(lines[at], EMPTY_TEXT)
    names = tuple(table.names[index] for index in text_at)
    return Reading(notes, names, texts[0], targets, seconds=texts[1] if len(texts) > 1 else None)


def profile_table(table: Table, rows: list[Sequence[str]]) -> tuple[list[Profile], list[Sequence[str]]]:
    """What each column is like, and the rows that have exactly one cell for each."""
    width = len(table.names)
    regular = [row for row in rows if len(row) == width]
    # In a sheet or a JSON file, short rows still have their cells in the right places.
    aligned = regular if table.separator else [row for row in rows if len(row) <= width]
    return [profile(index, name, aligned or rows) for index, name in enumerate(table.names)], regular


def _is_total(row: Sequence[str], text_at: list[int]) -> bool:
    """Whether this is a spreadsheet's row of totals: that word, and numbers."""
    words = [
        (at, cell.strip(" :"))
        for at, cell in enumerate(row)
        if cell.strip() and not bare_number(cell.strip())
    ]
    if len(words) != 1 or words[0][1].casefold() not in ("total", "totals", "grand total", "sum"):
        return False
    return words[0][0] == 0 or words[0][0] in text_at


def _mend(
    rows: list[Sequence[str]], lines: Sequence[int], mender: RowMender, notes: Notes
) -> tuple[list[Sequence[str]], "array.array[int]"]:
    kept_rows, kept_lines = [], array.array("q")
    for line, row in zip(lines, rows, strict=True):
        if len(row) != mender.width:
            row, cause = mender.mend(line, row)
            if cause:
                notes.skip(line, cause)
                continue
        kept_rows.append(row)
        kept_lines.append(line)
    return kept_rows, kept_lines


def _check_single_labels(cells: list[str], column: str, kind: str | None, notes: Notes) -> None:
    if kind in WORD_KINDS:
        raise UserError(
            f"{notes.path} is a table with one text per row. {str(kind).capitalize()} needs a CoNLL file, "
            "with a word and its tag on each line and an empty line after each sentence."
        )
    if kind in (None, *READ_KINDS) and any(isinstance(cell, ListCell) for cell in cells):
        raise UserError(
            f"{notes.path}: column {column!r} holds lists, and a task takes one label per text. "
            f"Give each label a column of its own, or choose another column with {option('label')}."
        )


def list_items(cell: str) -> list[str] | None:
    return [cell_text(item) for item in json.loads(cell)] if isinstance(cell, ListCell) else None


def _read_lists(
    rows: list[Sequence[str]],
    lines: Sequence[int],
    table: Table,
    text_at: int,
    used: dict[int, int],
    notes: Notes,
) -> Reading:
    """Tagging from JSON or Parquet, where a row holds a list of words and a list of tags."""
    texts: list[list[str]] = []
    tags: list[list[Any]] = [[] for _ in used]
    for line, row in zip(lines, rows, strict=True):
        words, *lists = (list_items(row[index]) for index in (text_at, *used.values()))
        if not words or not all(items and all(items) and len(items) == len(words) for items in lists):
            notes.skip(line, "not a list of words with a list of as many tags")
            continue
        texts.append(words)
        for column, items in zip(tags, lists, strict=True):
            column.append(items)
    targets = []
    for column, (position, index) in zip(tags, used.items(), strict=True):
        usual = unify(
            collections.Counter(tag for items in column for tag in items), table.names[index], notes
        )
        labels = [[usual[tag] for tag in items] for items in column]
        targets.append(Target(table.names[index], "tagging", labels, position))
    return Reading(notes, (table.names[text_at],), texts, targets)
