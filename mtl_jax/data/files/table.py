"""Any tabular file as column names and a stream of rows."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import delimited, header, limits, records, workbook
from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.formats import suffix_of
from mtl_jax.data.files.names import name_key
from mtl_jax.data.files.notes import Notes, listing, option
from mtl_jax.data.files.text import TextFile, bounded_sample, first_lines
from mtl_jax.errors import UserError


@dataclasses.dataclass
class Table:
    names: list[str]  # Columns without a name go by their number. A JSON file's list grows as it is read.
    rows: Iterator[Row]  # Without the header and empty rows. A row may be shorter or longer than `names`.
    named: bool = True
    separator: str | None = None  # Of a text file, where a short row has lost cells.
    text: str | None = None  # The column that a layout declares, where its name would not tell.
    labels: list[str] = dataclasses.field(default_factory=list)  # Those that a layout declares.
    class_names: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)  # By column and number.


def open_table(
    path: Path, form: str, text: TextFile | None, settings: TaskConfig, expected: Sequence[str], notes: Notes
) -> Table:
    """Of any format but JSON. `expected` holds names that the header may have."""
    if form == "parquet":
        table = Table([], iter(()))
        table.rows = records.parquet_rows(path, table.names, table.class_names, notes)
        return table
    if text is None:
        rows = workbook.sheet_rows(path, settings.sheet, notes)
        return under_header(
            not_empty(itertools.islice(rows, settings.skip_rows, None)), settings, expected, notes
        )
    skip = settings.skip_rows or 0
    sample = first_lines(itertools.islice(text.lines(), skip, None))
    separator = settings.separator or ("\t" if settings.format == "tsv" else None)
    if sample and (hint := re.fullmatch(r'"?sep=([^"])"?[\t;,]*', sample[0][1])):  # Excel's way to say it.
        separator, skip = separator or hint[1], skip + 1
    likely = "\t" if suffix_of(path) in (".tsv", ".tab") else None
    separator = separator or delimited.guess_separator(sample, expected, likely)
    quoting = settings.quoting
    if quoting is None:
        raw_lines = separator == delimited.NO_SEPARATOR and suffix_of(path) != ".csv"
        quoting = not raw_lines and delimited.guess_quoting(text, separator)
    shown = None if separator == delimited.NO_SEPARATOR else separator
    notes.decisions.update(format="tsv" if separator == "\t" else "csv", separator=shown, quoting=quoting)
    lines = itertools.islice(text.lines(notes), skip, None)
    if shown and settings.quoting is None and delimited.single_quoted(sample, separator):
        notes.decisions["quoting"] = True
        notes.remarks.append(
            "single quotes (') wrap its cells, and were removed. If they are text, give --no-quoting "
            "(to train: --set tasks.NAME.quoting=false)."
        )
        rows = delimited.split_single_quoted(lines, separator, notes)
    else:
        rows = delimited.split_rows(lines, separator, quoting, notes)
    if shown:  # In a single column, `""` is how a CSV writer puts an empty text.
        rows = not_empty(rows)
    return dataclasses.replace(under_header(rows, settings, expected, notes), separator=separator)


def first_rows(rows: Iterator[Row]) -> list[Row]:
    return bounded_sample(rows, 1000, lambda row: sum(map(len, row[1])) + len(row[1]))


def under_header(rows: Iterator[Row], settings: TaskConfig, expected: Sequence[str], notes: Notes) -> Table:
    sample = first_rows(rows)
    if not sample:
        return Table([], iter(()), named=False)
    if header.used_width(sample[-1][1]) > limits.MAX_COLUMNS:
        raise limits.too_many_columns(notes.place(sample[-1][0]))
    at = None
    if settings.header is not False:
        at = header.find_header(sample, expected, bool(settings.header), settings.skip_rows is not None)
    notes.decisions["header"] = at is not None
    start = at if at is not None else 0 if settings.skip_rows is not None else header.title_rows(sample)
    if start:
        notes.decisions["skip_rows"] = sample[start][0] - 1
        titles = [" ".join(filter(None, row)) for _, row in sample[:start]]
        notes.remarks.append(
            f"took {listing(titles, 3)} as a title. If it is data, give 0 to {option('skip_rows')}."
        )
    if (
        at is not None
        and settings.header is None
        and not header.known_names(sample[at][1], {*map(name_key, expected)})
    ):
        notes.remarks.append(
            f"took {listing(sample[at][1], 4)} as the header. If it is data, give --no-header "
            "(to train: --set tasks.NAME.header=false)."
        )
    top, sample = sample[start][1], sample[start + (at is not None) :]
    names = header.numbered_columns(sample) if at is None else header.column_names(top, sample)
    if len(names) > limits.MAX_COLUMNS:
        raise limits.too_many_columns(notes.path)
    body = _trimmed(itertools.chain(sample, rows), len(names), top, at is not None, notes)
    return Table(names, body, named=at is not None)


def not_empty(rows: Iterator[Row]) -> Iterator[Row]:
    for number, row in rows:
        if row and (row[0].strip() or "".join(row).strip()):
            yield number, row


def _trimmed(rows: Iterator[Row], width: int, top: Sequence[str], named: bool, notes: Notes) -> Iterator[Row]:
    """Rows without the empty columns that pad the whole table, and without repeats of the header."""
    padded, names = len(top), list(top[:width])
    for number, row in rows:
        if len(row) == padded > width and not "".join(row[width:]).strip():
            row = row[:width]
        if named and width > 1 and row == names:
            notes.keep(number, "a repeat of the header is not an example")
        else:
            yield number, row


def check_unique(table: Table, used: Sequence[int], notes: Notes) -> None:
    for index in used:
        name = table.names[index]
        if sum(name_key(other) == name_key(name) for other in table.names) > 1:
            raise UserError(f"{notes.path} has several columns named {name!r}. Give each its own name.")
