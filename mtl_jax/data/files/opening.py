"""Any file or folder as a table, or as a file with a word on each line."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import layouts, paths, records
from mtl_jax.data.files.conll import LAST, WordFile
from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.formats import CONLL_FORMATS, NESTED_FORMATS, PLAIN_FORMATS, identify, suffix_of
from mtl_jax.data.files.layouts import label_first, word_rows
from mtl_jax.data.files.lists import mark_lists
from mtl_jax.data.files.names import find_column
from mtl_jax.data.files.notes import Notes, option
from mtl_jax.data.files.table import Table, not_empty, open_table, under_header
from mtl_jax.data.files.text import TextFile, first_lines
from mtl_jax.errors import UserError

WORD_ROWS = "word-rows"
_SAMPLE = 50  # Records that a layout is recognised from.


def folder_layout(path: Path, asked: str | None = None) -> str | None:
    """Returns the name of the layout, if `path` stands for several files."""
    try:
        for name, layout in layouts.FOLDERS.items():
            if layout.files(path) if asked == name else asked is None and layout.recognises(path):
                return name
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}.") from None
    return None


def files_of(path: Path, asked: str | None = None) -> list[Path]:
    """Returns all the files that are read when `path` is."""
    name = folder_layout(path, asked)
    return layouts.FOLDERS[name].files(path) if name else [path]


def open_file(
    path: Path,
    settings: TaskConfig,
    words: bool,
    expected: Sequence[str],
    notes: Notes,
    verbatim: bool = False,
) -> Table | WordFile:
    """Returns the rows of a file or folder.

    Args:
        words: Whether tags are wanted.
        expected: Names that the header may have.
        verbatim: Whether the rows are streamed to be written back. Empty rows then stay, cells keep their
            types, and a tool's records keep their own fields. Otherwise they are examples, held in memory.
    """
    asked = settings.format
    if name := folder_layout(path, asked):
        notes.decisions["format"] = name
        table = layouts.FOLDERS[name].table(path, settings.encoding, notes)
        return _finished(table, settings, expected, notes, verbatim)
    if asked in layouts.FOLDERS:
        raise UserError(f"{path} lacks the files of that layout. Give another {option('format')}.")
    of_lines = asked in (*PLAIN_FORMATS, *layouts.WORDS, *layouts.LINES)  # The others come in any format.
    plain = settings if of_lines else settings.model_copy(update={"format": None})
    form, text = identify(path, plain, words, notes)
    if text and not verbatim:
        text.check_length()
    if text and form in NESTED_FORMATS:
        table = _nested_table(text, form, settings, expected, notes, verbatim)
    elif settings.rows:
        raise UserError(f"{path} is not JSON or YAML, so it has no paths. Leave out {option('rows')}.")
    elif text and (name := _line_layout(text, form, asked, settings)) not in (None, WORD_ROWS):
        notes.decisions["format"] = name
        table = (layouts.WORDS | layouts.LINES)[str(name)].table(text, notes)
    elif text and form in CONLL_FORMATS and name is None:
        return WordFile(text, form == "conllu", settings, notes)
    else:
        table = layouts.orange.table(open_table(path, form, text, plain, expected, notes, verbatim), notes)
        if not verbatim:
            table = _laid_out(table, asked, notes)
    return _finished(table, settings, expected, notes, verbatim)


def _line_layout(text: TextFile, form: str, asked: str | None, settings: TaskConfig) -> str | None:
    """Returns the name of the layout that was asked for or that the first lines show, if any."""
    if asked:
        return asked if asked in (WORD_ROWS, *layouts.WORDS, *layouts.LINES) else None
    lines = [line for _, line in first_lines(text.lines()) if line.strip()]
    if not lines or settings.header or settings.skip_rows or settings.label == LAST:
        return None
    if settings.separator:
        spaced = settings.separator == " " and form == "csv"
        return "label-first" if spaced and label_first.plausible(lines) else None
    if word_rows.heads(re.split("[\t,;|]", lines[0])):
        return WORD_ROWS
    known = layouts.WORDS if form in CONLL_FORMATS else layouts.LINES
    name = next((name for name, layout in known.items() if layout.recognises(lines)), None)
    return None if name == "label-first" and suffix_of(text.path) == ".csv" else name


def _without_header_repeats(rows: Iterator[Row], header: list[str], notes: Notes) -> Iterator[Row]:
    for number, row in rows:
        if len(header) > 1 and row == header:
            notes.keep(number, "a repeat of the header is not an example")
        else:
            yield number, row


def _record_layout(sample: list[dict[str, Any]], asked: str | None, known: Iterable[str]) -> str | None:
    if asked:
        return asked if asked in layouts.RECORDS else None
    return next((name for name in known if sample and layouts.RECORDS[name].recognises(sample)), None)


def _records_table(objects: records.Records, layout: str | None, notes: Notes) -> Table:
    names, labels = list[str](), list[str]()
    if layout:
        notes.decisions["format"] = layout
        objects = layouts.RECORDS[layout].rows(objects, labels, notes)
    # Only the last row completes the names.
    rows = [(line, tuple(row)) for line, row in records.json_rows(objects, names, notes)]
    return Table(names, iter(rows), labels=labels)


def _laid_out(table: Table, asked: str | None, notes: Notes) -> Table:
    """Returns a table's examples. Some tools export their records as CSV or Parquet too."""
    table.rows = _without_header_repeats(table.rows, list(table.headings), notes)
    sample = [paths.as_record(table.names, row) for _, row in table.peek()[:_SAMPLE]]
    layout = _record_layout(sample, asked, layouts.IN_TABLES)
    if layout is None:
        return table
    if layout not in layouts.IN_TABLES:
        raise UserError(f"{notes.path} is not JSON, as {layout} writes it. Give another {option('format')}.")
    objects = ((line, paths.as_record(table.names, row)) for line, row in table.rows)
    return _records_table(objects, layout, notes)


def _items(text: TextFile, form: str, settings: TaskConfig, notes: Notes) -> list[Any]:
    """Returns the rows of a file that is parsed whole."""
    if form == "jsonl":
        document = [value for _, value in records.json_lines(text, notes)]
    else:
        document = (records.yaml_document if form == "yaml" else records.json_document)(text, notes)
    notes.unit = "item"
    if settings.rows:
        notes.decisions["rows_path"] = settings.rows
        if items := paths.select_rows(document, settings.rows, notes):
            return items
        raise UserError(
            f"{notes.path} has no rows under {settings.rows!r}. Mend or leave out {option('rows')}."
        )
    for name, path in layouts.ROW_PATHS:
        if settings.format in (None, name) and (items := paths.select_rows(document, path, notes)):
            notes.decisions["format"] = name
            return items
    return paths.find_rows(document, settings.sheet, notes)


def _nested_table(
    text: TextFile, form: str, settings: TaskConfig, expected: Sequence[str], notes: Notes, verbatim: bool
) -> Table:
    """Returns the table of a JSON, JSON Lines or YAML file."""
    notes.decisions["rows_path"] = "@"
    items = _items(text, form, settings, notes) if form != "jsonl" or settings.rows else None
    unheard = Notes(notes.path)  # For the passes that only look ahead.

    def values(notes: Notes) -> Iterator[tuple[int, Any]]:
        numbered = records.json_lines(text, notes) if items is None else enumerate(items, 1)
        return ((number, layouts.spacy.unpaired(value)) for number, value in numbered)

    sample = [value for _, value in itertools.islice(values(unheard), _SAMPLE)]
    if sample and all(isinstance(value, list) for value in sample):
        rows = (
            (n, [records.json_cell(v, n, notes, verbatim) for v in (row if isinstance(row, list) else [row])])
            for n, row in values(notes)
        )
        return under_header(rows if verbatim else not_empty(rows), settings, expected, notes)
    sample = [value for value in sample if isinstance(value, dict)]
    rasa = notes.decisions["format"] == "rasa"
    if rasa:  # Its JSON has plain rows.
        layout = "by-class" if sample and "examples" in sample[0] else None
    else:
        layout = _record_layout(sample, settings.format, layouts.RECORDS)
    if not verbatim or layout in ("by-class", "squad"):
        table = _records_table(records.objects(values(notes), notes), layout, notes)
        if rasa:
            notes.decisions["format"] = "rasa"
        return table
    names = list[str]()  # Any row may bring a new key, so the file is read twice.
    collections.deque(records.json_rows(records.objects(values(unheard), unheard), names, unheard), maxlen=0)
    typed = records.json_rows(records.objects(values(notes), notes), [], notes, typed=True)
    return Table(names, ((n, [*row, *[records.NULL] * (len(names) - len(row))]) for n, row in typed))


def _finished(
    table: Table, settings: TaskConfig, expected: Sequence[str], notes: Notes, verbatim: bool
) -> Table:
    """Returns the table with the columns that paths name, in the layout that its columns show."""
    asked, sample = settings.format, table.peek()
    if asked == WORD_ROWS or word_rows.recognises(table.names, sample):
        notes.decisions["format"] = WORD_ROWS
        return word_rows.table(table, notes)
    absent = [name for name in dict.fromkeys(expected) if find_column(table.names, name) is None]
    columns = {path: path for path in absent if paths.leads_somewhere(path, table.names, sample)}
    for name, key, test, fields in layouts.COLUMN_PATHS:
        fits = key in table.names and (asked == name or (asked is None and not columns))
        if fits and not {*fields} & {*table.names} and paths.leads_somewhere(test, table.names, sample):
            notes.decisions["format"], columns = name, columns | fields
            table = dataclasses.replace(table, text="text", labels=["label"])
    if columns:
        table = paths.with_columns(table, columns, notes)
        sample = table.peek()
    table.rows = mark_lists(table.rows, sample)
    if asked in (None, "brackets") and not (verbatim or table.labels):
        return layouts.brackets.table(table, sample, asked is not None, expected, notes)
    return table
