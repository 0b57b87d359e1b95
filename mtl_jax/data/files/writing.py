"""Tables as CSV, xlsx or Parquet files, written a row at a time. In each, a user's text stays text."""

import csv
import datetime
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.records import TypedCell
from mtl_jax.data.files.text import SURROGATE, bounded_sample
from mtl_jax.data.files.workbook import LAST_ROW
from mtl_jax.errors import UserError

Row = Sequence[str | float | None]  # None is a number that is missing.
Writer = Callable[[Path, list[str], Iterator[Row], Notes], None]

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-][0-9]*[.,]?[0-9]+(?:[eE][+-]?[0-9]+)?")
# What XML cannot hold, and what would pass for the escape that stands for it.
_UNFIT_FOR_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_LONGEST_CELL, _LARGEST_EXACT = 32_767, 10**15  # In Excel.


def like_a_formula(text: str) -> bool:
    return bool(_FORMULA.match(text))


def write_csv(path: Path, names: list[str], rows: Iterator[Row], notes: Notes, separator: str = ",") -> None:
    def cell(number: int, value: str | float | None) -> str | float | None:
        if isinstance(value, str) and like_a_formula(value) and not _NUMBER.fullmatch(value):
            notes.keep(number, "a text that a spreadsheet would take for a formula got a leading apostrophe")
            return "'" + value
        return value

    # Without the byte order mark, Excel takes UTF-8 for the local code page.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        for number, row in enumerate(itertools.chain([names], rows), 1):
            writer.writerow([cell(number, value) for value in row])


def write_tsv(path: Path, names: list[str], rows: Iterator[Row], notes: Notes) -> None:
    write_csv(path, names, rows, notes, "\t")


def write_xlsx(path: Path, names: list[str], rows: Iterator[Row], notes: Notes) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")
    sheet.freeze_panes = "A2"

    def cell(number: int, value: str | float | None) -> Any:
        if isinstance(value, TypedCell) and _suits_a_sheet(own := _as_python(value.value)):
            return own
        if not isinstance(value, str):
            return value
        text = _UNFIT_FOR_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", _whole(value))
        if len(text) > _LONGEST_CELL:
            notes.keep(number, f"a cell was cut to the {_LONGEST_CELL:,} characters that xlsx allows")
        written = openpyxl.cell.WriteOnlyCell(sheet, text[:_LONGEST_CELL])
        written.data_type = "s"  # Or `=1+1` would be a formula, and `#N/A` an error.
        return written if text else None

    try:
        for number, row in enumerate(itertools.chain([names], rows), 1):
            if number > LAST_ROW:
                raise UserError(f"A sheet holds {LAST_ROW:,} rows. Give --out a .csv or .parquet file.")
            sheet.append([cell(number, value) for value in row])
    finally:
        sheet.close()  # Left open, it complains when it is collected.
    book.save(path)


def _as_python(value: Any) -> Any:
    try:
        return value.as_py() if hasattr(value, "as_py") else value
    except ValueError:  # Such as a time in nanoseconds.
        return None


def _suits_a_sheet(value: Any) -> bool:
    if isinstance(value, datetime.date):
        return value.year >= 1900 and getattr(value, "tzinfo", None) is None
    if isinstance(value, int):
        return abs(value) < _LARGEST_EXACT
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, datetime.time)


def write_parquet(path: Path, names: list[str], rows: Iterator[Row], notes: Notes) -> None:
    import pyarrow
    import pyarrow.parquet

    def is_arrow(value: Any) -> bool:
        return isinstance(value, TypedCell) and isinstance(value.value, pyarrow.Scalar)

    def array(cells: Sequence[Any]) -> Any:
        if is_arrow(cells[0]):  # As a plain column, since each batch would bring its own dictionary.
            own = cells[0].value.type
            if pyarrow.types.is_dictionary(own):
                return pyarrow.array([cell.value.as_py() for cell in cells], own.value_type)
            return pyarrow.array([cell.value for cell in cells], own)
        if isinstance(cells[0], str):
            return pyarrow.array([_whole(cell) for cell in cells], pyarrow.string())
        return pyarrow.array(cells, pyarrow.float64())

    def tables() -> Iterator[Any]:
        while batch := bounded_sample(rows, 10_000, lambda row: sum(len(str(cell)) + 8 for cell in row)):
            yield pyarrow.table([array(cells) for cells in zip(*batch, strict=True)], names)

    parts = tables()
    first = next(parts, pyarrow.table([pyarrow.array([], pyarrow.string())] * len(names), names))
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        for table in itertools.chain([first], parts):
            writer.write_table(table)


def _whole(text: str) -> str:
    """A command's arguments may hold bytes that are not Unicode."""
    return str(text) if text.isascii() else SURROGATE.sub("\ufffd", text)


WRITERS: dict[str, Writer] = {
    ".csv": write_csv,
    ".tsv": write_tsv,
    ".xlsx": write_xlsx,
    ".parquet": write_parquet,
}
