"""Any tabular file as column names and a stream of rows."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import delimited, header, limits, records, workbook
from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.escapes import unescape_csv
from mtl_jax.data.files.formats import suffix_of
from mtl_jax.data.files.names import name_key
from mtl_jax.data.files.notes import Notes, listing, option
from mtl_jax.data.files.text import TextFile, bounded_sample, first_lines
from mtl_jax.errors import UserError


@dataclasses.dataclass
class Table:
    """A file's column names and a stream of its rows, with what its layout declares about them."""

    names: list[str]  # Columns without a name go by their number.
    rows: Iterator[Row]  # Without the header. A row may be shorter or longer than `names`.
    named: bool = True
    separator: str | None = None  # Of a text file, where a short row has lost cells.
    text: str | None = None  # The column that a layout declares, where its name would not tell.
    labels: list[str] = dataclasses.field(default_factory=list)  # Those that a layout declares.
    class_names: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)  # By column and number.
    headings: Sequence[str] = ()  # The names as the file spells them, where that differs.
    derived: int = 0  # How many of the last columns come from paths, and are not the file's own.

    def peek(self) -> list[Row]:
        """Returns the first rows, and leaves them in `rows`."""
        sample = first_rows(self.rows)
        self.rows = itertools.chain(sample, self.rows)
        return sample


def open_table(
    path: Path,
    form: str,
    text: TextFile | None,
    settings: TaskConfig,
    expected: Sequence[str],
    notes: Notes,
    verbatim: bool,
) -> Table:
    """Returns the table of a file in any format but JSON. See `open_file` for the arguments."""
    if form == "parquet":
        table = Table([], iter(()))
        table.rows = records.parquet_rows(path, table.names, table.class_names, notes, verbatim)
        return table
    if text is None:
        sheet = workbook.sheet_rows(path, settings, notes, verbatim)
        cells = itertools.islice(sheet, settings.skip_rows, None)
        return under_header(_blanks_kept(cells) if verbatim else not_empty(cells), settings, expected, notes)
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
    if text.marked and settings.quoting is None:  # As `predict` writes a CSV file.
        rows = ((number, [*map(unescape_csv, row)]) for number, row in rows)
    if verbatim:
        rows = _blanks_kept(rows)
    elif shown:
        rows = not_empty(rows)
    else:  # In a single column, `""` is how a CSV writer puts an empty text.
        rows = (row for row in rows if row[1])
    return dataclasses.replace(under_header(rows, settings, expected, notes), separator=separator)


def _blanks_kept(rows: Iterator[Row]) -> Iterator[Row]:
    """Yields each empty row as a row of no cells, except those at the end."""
    blanks = 0
    for number, row in rows:
        if "".join(row).strip() or (len(row) == 1 and row[0] is not records.NULL):
            yield from ((blank, ()) for blank in range(number - blanks, number))
            yield number, row
            blanks = 0
        else:
            blanks += 1


def first_rows(rows: Iterator[Row]) -> list[Row]:
    """Returns a sample from the start of the rows, which it consumes."""
    return bounded_sample(rows, 1000, lambda row: sum(map(len, row[1])) + len(row[1]))


def under_header(rows: Iterator[Row], settings: TaskConfig, expected: Sequence[str], notes: Notes) -> Table:
    """Returns the table that the rows hold, without any title and with its header as the names."""
    rows, ahead = itertools.tee(rows)
    sample = first_rows(row for row in ahead if row[1])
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
    guessed = settings.header is None
    if guessed and at is not None and not header.known_names(sample[at][1], {*map(name_key, expected)}):
        notes.remarks.append(
            f"took {listing(sample[at][1], 4)} as the header. If it is data, give --no-header "
            "(to train: --set tasks.NAME.header=false)."
        )
    (line, top), sample = sample[start], sample[start + (at is not None) :]
    first = line + 1 if at is not None else line if start else 0
    names = header.numbered_columns(sample) if at is None else header.column_names(top, sample)
    if len(names) > limits.MAX_COLUMNS:
        raise limits.too_many_columns(notes.path)
    body = _trimmed(itertools.dropwhile(lambda row: row[0] < first, rows), len(names), len(top))
    if at is None:
        return Table(names, body, named=False)
    numbered = header.used_width(top) == len(names) - 1 and names[0] == "1" and top[0].strip()  # By R.
    return Table(names, body, headings=(["", *top] if numbered else top)[: len(names)])


def not_empty(rows: Iterator[Row]) -> Iterator[Row]:
    for number, row in rows:
        if row and (row[0].strip() or "".join(row).strip()):
            yield number, row


def _trimmed(rows: Iterator[Row], width: int, padded: int) -> Iterator[Row]:
    """Yields the rows without the empty columns that pad the whole table."""
    for number, row in rows:
        yield number, row[:width] if len(row) == padded > width and not "".join(row[width:]).strip() else row


def check_unique(table: Table, used: Sequence[int], notes: Notes) -> None:
    """Raises a `UserError` if a used column shares its name with another."""
    for index in used:
        name = table.names[index]
        if sum(name_key(other) == name_key(name) for other in table.names) > 1:
            raise UserError(f"{notes.path} has several columns named {name!r}. Give each its own name.")
