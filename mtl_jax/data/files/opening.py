"""Any file or folder as a table, or as a file with a word on each line."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import layouts, records
from mtl_jax.data.files.conll import LAST, WordFile
from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.formats import CONLL_FORMATS, identify, suffix_of
from mtl_jax.data.files.layouts import keyed_lists, label_first, word_rows
from mtl_jax.data.files.lists import mark_lists
from mtl_jax.data.files.notes import Notes, option
from mtl_jax.data.files.table import Table, first_rows, not_empty, open_table, under_header
from mtl_jax.data.files.text import TextFile, first_lines
from mtl_jax.errors import UserError

WORD_ROWS = "word-rows"


def folder_layout(path: Path, asked: str | None = None) -> str | None:
    """The name of the layout, if `path` stands for several files."""
    try:
        for name, layout in layouts.FOLDERS.items():
            if layout.files(path) if asked == name else asked is None and layout.recognises(path):
                return name
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}.") from None
    return None


def files_of(path: Path, asked: str | None = None) -> list[Path]:
    """All the files that are read when `path` is."""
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
        return _finished(layouts.FOLDERS[name].table(path, settings.encoding, notes), settings, notes)
    if asked in layouts.FOLDERS:
        raise UserError(f"{path} lacks the files of that layout. Give another {option('format')}.")
    if asked in (WORD_ROWS, *layouts.RECORDS):  # These come in several formats.
        settings = settings.model_copy(update={"format": None})
    form, text = identify(path, settings, words, notes)
    if text and not verbatim:
        text.check_length()
    if text and form in ("json", "jsonl"):
        table = _json_table(text, form, asked, settings, expected, notes, verbatim)
    elif asked in layouts.RECORDS:
        raise UserError(f"{path} is not JSON, as {asked} writes it. Give another {option('format')}.")
    elif text and (name := _line_layout(text, form, asked, settings)) not in (None, WORD_ROWS):
        notes.decisions["format"] = name
        table = (layouts.WORDS | layouts.LINES)[str(name)].table(text, notes)
    elif text and form in CONLL_FORMATS and name is None:
        return WordFile(text, form == "conllu", settings, notes)
    else:
        table = open_table(path, form, text, settings, expected, notes, verbatim)
        if table.headings and not verbatim:
            table.rows = _without_header_repeats(table.rows, list(table.headings), notes)
    return _finished(table, settings.model_copy(update={"format": asked}), notes)


def _line_layout(text: TextFile, form: str, asked: str | None, settings: TaskConfig) -> str | None:
    if asked:
        return asked if asked in (WORD_ROWS, *layouts.WORDS, *layouts.LINES) else None
    lines = [line for _, line in first_lines(text.lines()) if line.strip()]
    if not lines or settings.header or settings.skip_rows or settings.label == LAST:
        return None
    if settings.separator:
        return (
            "label-first"
            if settings.separator == " " and form == "csv" and label_first.plausible(lines)
            else None
        )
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


def _json_table(
    text: TextFile,
    form: str,
    asked: str | None,
    settings: TaskConfig,
    expected: Sequence[str],
    notes: Notes,
    verbatim: bool,
) -> Table:
    items = None
    if form != "jsonl":
        items = keyed_lists.items_of(records.json_document(text, notes), settings.sheet, notes)
        if items and all(isinstance(item, list) for item in items):
            rows = (
                (n, [records.json_cell(v, n, notes, verbatim) for v in item])
                for n, item in enumerate(items, 1)
            )
            return under_header(rows if verbatim else not_empty(rows), settings, expected, notes)

    def objects(notes: Notes) -> records.Records:
        return records.objects(
            records.json_lines(text, notes) if items is None else enumerate(items, 1), notes
        )

    names, labels, unheard = list[str](), list[str](), Notes(notes.path)
    if verbatim:  # Any row may bring a new key, so the file is read twice.
        collections.deque(records.json_rows(objects(unheard), names, unheard), maxlen=0)
        rows = records.json_rows(objects(notes), [], notes, typed=True)
        return Table(names, ((n, [*row, *[records.NULL] * (len(names) - len(row))]) for n, row in rows))
    sample, laid_out = list(itertools.islice(objects(unheard), 20)), objects(notes)
    for name, layout in layouts.RECORDS.items():
        if asked == name or (asked is None and any(layout.recognises(record) for _, record in sample)):
            notes.decisions["format"] = name
            laid_out = layout.rows(laid_out, labels, notes)
            break
    return Table(names, records.json_rows(laid_out, names, notes), labels=labels)


def _finished(table: Table, settings: TaskConfig, notes: Notes) -> Table:
    sample = first_rows(table.rows)
    if not settings.label and {"paragraphs", "answers.answer_start"} & set(table.names):
        raise UserError(
            f"{notes.path} is for question answering, as SQuAD is, which mtl_jax does not do. "
            "It learns classes, scores and tags."
        )
    table = dataclasses.replace(table, rows=itertools.chain(sample, table.rows))
    if settings.format == WORD_ROWS or word_rows.recognises(table.names, sample):
        notes.decisions["format"] = WORD_ROWS
        return word_rows.table(table, notes)
    return dataclasses.replace(table, rows=mark_lists(table.rows, sample))
