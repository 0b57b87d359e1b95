"""Excel workbooks."""

import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mtl_jax.data.files import limits
from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.header import known_names
from mtl_jax.data.files.names import find_column
from mtl_jax.data.files.notes import Notes, listing, option
from mtl_jax.data.files.records import TypedCell, cell_text, open_seekable
from mtl_jax.errors import UserError

LAST_ROW = 1_048_576  # Of a sheet in Excel.


def sheet_rows(path: Path, wanted: str | None, notes: Notes) -> Iterator[Row]:
    import openpyxl

    notes.unit = "row"
    with open_seekable(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                limits.check_unpacked(path, sum(member.file_size for member in archive.infolist()))
                if "[Content_Types].xml" not in archive.namelist():
                    raise UserError(
                        f"{path} is a zip archive but no xlsx workbook. Unpack it, or save as xlsx."
                    )
            with warnings.catch_warnings(action="ignore"):  # About styles, which we do not read.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheet = _choose_sheet(book.worksheets, wanted, notes)
            notes.decisions["sheet"] = sheet.title
            yield from _rows(sheet, notes)
        except UserError:
            raise
        except Exception as error:  # openpyxl has no error type of its own for a damaged workbook.
            raise UserError(f"{path} cannot be read as xlsx ({error!r}). Save it again, or as CSV.") from None


def _choose_sheet(sheets: list[Any], wanted: str | None, notes: Notes) -> Any:
    titles = [sheet.title for sheet in sheets]
    if wanted is not None:
        if (index := find_column(titles, wanted)) is None:
            raise UserError(f"{notes.path} has no sheet {wanted!r}. Its sheets are {listing(titles)}.")
        return sheets[index]
    tops = {
        sheet: [row for _, row in itertools.islice(_rows(sheet, notes), 50) if any(row)]
        for sheet in sheets
        if sheet.sheet_state == "visible"
    }
    filled = [sheet for sheet, rows in tops.items() if rows]
    tables = [sheet for sheet in filled if sum(sum(map(bool, row)) > 1 for row in tops[sheet]) > 1] or filled
    tables = [sheet for sheet in tables if any(known_names(row) for row in tops[sheet][:20])] or tables
    if len(tables) > 1:
        raise UserError(
            f"{notes.path} has tables on several sheets: {listing([sheet.title for sheet in tables])}. "
            f"Choose one with {option('sheet')}."
        )
    if tables and len(filled) > 1:
        notes.remarks.append(f"read sheet {tables[0].title!r} only. Choose another with {option('sheet')}.")
    return (tables or sheets)[0]


def _rows(sheet: Any, notes: Notes) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs state a wrong size, which would cut the table short.
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > LAST_ROW:
            raise UserError(f"{notes.path} has rows past the last that a sheet can hold. Save it as CSV.")
        if any(values[limits.MAX_COLUMNS :]):
            raise limits.too_many_columns(notes.place(number))
        row = [_cell(value) for value in values[: limits.MAX_COLUMNS]]
        if sum(map(len, row)) > limits.MAX_ROW_CHARACTERS:
            raise limits.row_too_long(notes.place(number))
        yield number, row


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return TypedCell.of(f"{value:.15g}", value)  # Excel's own precision.
    if not isinstance(value, str | None):
        return TypedCell.of(cell_text(value), value)
    return re.sub(r"(?:_x000D_|\r)\n?", "\n", cell_text(value))
