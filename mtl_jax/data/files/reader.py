"""Reading a whole file, of any format, for training or scoring."""

import array
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from mtl_jax.config import TaskConfig
from mtl_jax.data.files.accounting import Accounts
from mtl_jax.data.files.annotators import merge_rows
from mtl_jax.data.files.columns import Expected, choose_labels, choose_texts
from mtl_jax.data.files.conll import read_words
from mtl_jax.data.files.formats import PLAIN_FORMATS
from mtl_jax.data.files.label_sets import JOINED_COLUMNS
from mtl_jax.data.files.names import wanted_columns
from mtl_jax.data.files.notes import Notes, option
from mtl_jax.data.files.numbers import bare_number
from mtl_jax.data.files.opening import open_file
from mtl_jax.data.files.profiles import profile, profile_table
from mtl_jax.data.files.questions import question_kind, read_questions
from mtl_jax.data.files.reading import READ_KINDS, WORD_KINDS, Reading, read_as
from mtl_jax.data.files.spills import RowMender
from mtl_jax.data.files.split_column import find_split, read_splits
from mtl_jax.data.files.table import Table, check_unique
from mtl_jax.data.files.targets import TargetReader
from mtl_jax.data.spilled import collect
from mtl_jax.errors import UserError


def read_file(
    path: str | Path, settings: TaskConfig, expected: Expected | None = None, labelled: bool = True
) -> Reading:
    """Returns a file's texts and label columns. It logs nothing: the result's notes hold the warnings.

    `expected` describes the training file, if this is another. Without `labelled`, only texts are read.
    """
    asked = [kind for _, kind in expected.labels] if expected else []
    if kind := settings.kind:
        settings = settings.model_copy(update={"kind": read_as(kind) or kind})
    if expected:
        labels = tuple((column, read_as(trained) or trained) for column, trained in expected.labels)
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
    source = open_file(path, settings, words, expected_names(settings, expected), notes)
    if isinstance(source, Table) and labelled and (kind := question_kind(source, settings, kinds)):
        reading = read_questions(source, kind, settings, expected.text_columns if expected else (), notes)
    elif isinstance(source, Table):
        reading = _read_table(source, settings, expected, labelled, notes)
    elif kinds and not words:
        raise UserError(
            f"{path} has a tag for each word, which does not fit {kinds.pop()}. "
            f"If it is a table, give its {option('format')}."
        )
    else:
        reading = read_words(source, settings, expected, labelled)
    if not reading.texts:
        raise _no_rows(notes)
    return reading


def expected_names(settings: TaskConfig, expected: Expected | None) -> list[str]:
    """Returns the column names that the settings or the training file lead us to look for."""
    names = [settings.split or ""]
    for setting in (settings.text, settings.label):  # A path may hold commas.
        names += [
            *wanted_columns(setting, []),
            setting if isinstance(setting, str) else ",".join(setting or ()),
        ]
    if expected:
        names += [
            *expected.text_columns,
            *(name for name, _ in expected.labels if name),
            *(part for name, _ in expected.labels if name for part in name.split(JOINED_COLUMNS)),
        ]
    return [name for name in dict.fromkeys(names) if name and not name.isdigit()]


def _no_rows(notes: Notes) -> UserError:
    return UserError(" ".join([f"{notes.path} has no rows that can be read.", *notes.warnings()]))


def _read_table(
    table: Table, settings: TaskConfig, expected: Expected | None, labelled: bool, notes: Notes
) -> Reading:
    numbers = array.array("q")

    def numbered() -> Iterator[Sequence[str]]:
        for line, row in table.rows:
            numbers.append(line)
            yield tuple(row)  # The garbage collector stops visiting tuples of strings, and never lists.

    rows = collect(numbered())
    if not rows or not table.names:
        raise _no_rows(notes)
    lines: Sequence[int] = numbers
    profiles, regular = profile_table(table, rows)
    split = find_split(profiles, settings, expected_names(settings, expected), notes)
    columns = [profile(c.index, c.name, []) if c is split else c for c in profiles]  # It is no text or label.
    guessing = labelled and not expected
    try:
        text_at = choose_texts(columns, table.named, settings, expected, notes)
    except UserError:
        if guessing and not settings.text:
            Accounts(rows, lines, columns, [], [], table.named, settings, notes).nested_fields()
        raise
    chosen = choose_labels(columns, text_at, table.named, rows, settings, expected, notes) if labelled else {}
    label_at = {column.index for task in chosen.values() for column in task}
    check_unique(table, [*text_at, *label_at], notes)
    notes.decisions["columns"] = table.names
    if len(regular) < len(rows):
        rows, lines = _mend(rows, lines, RowMender(profiles, text_at, regular, table.separator, notes), notes)
    if notes.skipped_count > max(len(rows), 5):
        raise UserError(" ".join([f"Most rows of {notes.path} cannot be read.", *notes.warnings()]))
    while rows and _is_total(rows[-1], text_at):
        notes.skip(lines[-1], "a total below the table")
        rows, lines = rows[:-1], lines[:-1]
    texts = [columns[at] for at in text_at]
    accounts = Accounts(rows, lines, columns, texts, list(chosen.values()), table.named, settings, notes)
    if guessing and rows:
        accounts.check()
    accounts.check_unopened()
    if label_at and settings.format not in PLAIN_FORMATS:
        rows, lines = merge_rows(
            rows, lines, columns, [*text_at, *([split.index] if split else [])], label_at
        )
    splits = read_splits(split, rows, lines, notes) if split and guessing else None
    return TargetReader(rows, lines, texts, settings, expected, notes).read(chosen, splits)


def _is_total(row: Sequence[str], text_at: list[int]) -> bool:
    """Returns whether this is a spreadsheet's row of totals: that word, and numbers."""
    words = [
        (at, cell.strip(" :"))
        for at, cell in enumerate(row)
        if cell.strip() and not bare_number(cell.strip())
    ]
    if len(words) != 1 or words[0][1].casefold() not in ("total", "totals", "grand total", "sum"):
        return False
    return words[0][0] == 0 or words[0][0] in text_at


def _mend(
    rows: Sequence[Sequence[str]], lines: Sequence[int], mender: RowMender, notes: Notes
) -> tuple[Sequence[Sequence[str]], "array.array[int]"]:
    """Returns the rows and their lines, with each odd row fitted to the table or skipped."""
    kept_lines = array.array("q")

    def kept() -> Iterator[Sequence[str]]:
        for line, row in zip(lines, rows, strict=True):
            if len(row) != mender.width:
                row, cause = mender.mend(line, row)
                if cause:
                    notes.skip(line, cause)
                    continue
            kept_lines.append(line)
            yield row

    return collect(kept()), kept_lines
