"""Tables as CSV, xlsx or Parquet files, written a row at a time. In each, a user's text stays text."""

import contextlib
import csv
import datetime
import functools
import itertools
import json
import math
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mtl_jax.data.files.escapes import XML_ESCAPE, escape_csv, escape_xlsx
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.records import TypedCell
from mtl_jax.data.files.text import SURROGATE, bounded_sample
from mtl_jax.data.files.workbook import LAST_ROW
from mtl_jax.errors import UserError

Row = Sequence[str | float | None]  # None is an answer that is missing.
Writer = Callable[[Path, list[str], Iterator[Row], Notes], None]

_LONGEST_CELL, _LARGEST_EXACT = 32_767, 10**15  # In Excel, which counts a cell in UTF-16 units.


def write_csv(path: Path, names: list[str], rows: Iterator[Row], notes: Notes, separator: str = ",") -> None:
    def cell(number: int, value: str | float | None) -> str | float | None:
        if isinstance(value, str) and (escaped := escape_csv(value)) != value:
            notes.keep(number, "a text that a spreadsheet would take for a formula got a leading apostrophe")
            return escaped
        return value

    # Without the byte order mark, Excel takes UTF-8 for the local code page.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        for number, row in enumerate(itertools.chain([names], rows), 1):
            writer.writerow([cell(number, value) for value in row])


def write_xlsx(path: Path, names: list[str], rows: Iterator[Row], notes: Notes) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")
    sheet.freeze_panes = "A2"

    def cell(number: int, value: str | float | None) -> Any:
        if isinstance(value, TypedCell) and _suits_a_sheet(typed := _as_python(value.value)):
            written = openpyxl.cell.WriteOnlyCell(sheet, float(typed) if isinstance(typed, float) else typed)
            if value.number_format != "General":
                written.number_format = value.number_format
            return written
        if not isinstance(value, str):
            return value
        text = escape_xlsx(_whole(value))
        if (fitting := _cut(text)) != text:
            notes.keep(number, f"a cell was cut to the {_LONGEST_CELL:,} characters that xlsx allows")
        written = openpyxl.cell.WriteOnlyCell(sheet, fitting)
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


def _cut(text: str) -> str:
    """Returns as much of an escaped text as fits a cell, without half of an emoji or of an escape."""
    end = len(text.encode("utf-16-le")[: 2 * _LONGEST_CELL].decode("utf-16-le", "ignore"))
    return text[: next((m.start() for m in XML_ESCAPE.finditer(text) if m.start() < end < m.end()), end)]


def json_value(cell: str) -> Any:
    """Returns the value that a cell stands for if JSON has such a type, and otherwise its text."""
    if isinstance(cell, TypedCell):
        with contextlib.suppress(TypeError, ValueError):
            json.dumps(value := _as_python(cell.value), allow_nan=False)
            return value if value is not None or not cell else str(cell)
    return str(cell)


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
    """Writes each column in the type of its values, or as text if they have no type in common.

    That is known only after the last row, so the batches wait in a temporary file.
    """
    import pyarrow
    import pyarrow.parquet

    with tempfile.TemporaryFile(dir=path.parent) as spool:
        count, types = 0, [set[Any]() for _ in names]
        while batch := bounded_sample(rows, 10_000, lambda row: sum(len(str(cell)) + 8 for cell in row)):
            columns = [_arrow_columns(cells) for cells in zip(*batch, strict=True)]
            for seen, (typed, _) in zip(types, columns, strict=True):
                seen.add(typed.type)
            pickle.dump(columns, spool)
            count += 1
        schema = pyarrow.schema(zip(names, map(_common_type, types), strict=True))
        spool.seek(0)
        with pyarrow.parquet.ParquetWriter(path, schema) as writer:
            for _ in range(count):
                arrays = [
                    typed.cast(wanted, safe=False) if wanted != "string" or typed.type == wanted else text
                    for (typed, text), wanted in zip(pickle.load(spool), schema.types, strict=True)
                ]
                writer.write_table(pyarrow.table(arrays, schema=schema))


def _arrow_columns(cells: Sequence[Any]) -> tuple[Any, Any]:
    """Returns the cells as an array of their values, and as an array of their texts."""
    import pyarrow

    values = [cell.value if isinstance(cell, TypedCell) else cell for cell in cells]
    texts = [None if value is None else _whole(str(cell)) for cell, value in zip(cells, values, strict=True)]
    text = pyarrow.array(texts, pyarrow.string())
    if isinstance(values[0], pyarrow.Scalar):
        if pyarrow.types.is_dictionary(values[0].type):  # Each batch would bring its own dictionary.
            return pyarrow.array([value.as_py() for value in values], values[0].type.value_type), text
        return pyarrow.array(values, values[0].type), text
    kinds = {
        float if isinstance(value, int | float) and not isinstance(value, bool) else type(value)
        for value in values
    }
    if len(kinds - {type(None)}) < 2:  # Arrow would make 1.0 of `true` beside 0.5.
        with contextlib.suppress(pyarrow.ArrowException, OverflowError, UnicodeError):
            typed = pyarrow.array(values)
            if "struct" not in str(typed.type):  # Arrow would give each object the keys of all.
                return typed, text
    return text, text


def _common_type(types: set[Any]) -> Any:
    import pyarrow

    try:
        schemas = [pyarrow.schema([("column", kind)]) for kind in types or [pyarrow.string()]]
        common = pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
    except pyarrow.ArrowException:
        return pyarrow.string()
    return pyarrow.float64() if pyarrow.types.is_null(common) else common


def _whole(text: str) -> str:
    """Returns the text with U+FFFD for lone surrogates, which a command's arguments may hold."""
    return str(text) if text.isascii() else SURROGATE.sub("\ufffd", text)


WRITERS: dict[str, Writer] = {
    ".csv": write_csv,
    ".tsv": functools.partial(write_csv, separator="\t"),
    ".xlsx": write_xlsx,
    ".parquet": write_parquet,
}
