"""Excel workbooks."""

import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import limits
from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.escapes import unescape_xlsx
from mtl_jax.data.files.header import known_names
from mtl_jax.data.files.names import find_column
from mtl_jax.data.files.notes import Notes, listing, option
from mtl_jax.data.files.records import NULL, TypedCell, cell_text, open_seekable
from mtl_jax.errors import UserError

LAST_ROW = 1_048_576  # Of a sheet in Excel.


def sheet_rows(path: Path, settings: TaskConfig, notes: Notes, verbatim: bool) -> Iterator[Row]:
    """Yields the rows of the sheet with the table. With `verbatim`, cells keep their values and formats."""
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
            sheet = _choose_sheet(book.worksheets, settings.sheet, notes)
            notes.decisions["sheet"] = sheet.title
            read = _verbatim if verbatim else _text if settings.quoting is None else _escaped_text
            yield from _rows(sheet, read, notes)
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
        sheet: [row for _, row in itertools.islice(_rows(sheet, _text, notes), 50) if any(row)]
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


def _rows(sheet: Any, read: Callable[[Any], str], notes: Notes) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs state a wrong size, which would cut the table short.
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > LAST_ROW:
            raise UserError(f"{notes.path} has rows past the last that a sheet can hold. Save it as CSV.")
        if any(cell.value for cell in cells[limits.MAX_COLUMNS :]):
            raise limits.too_many_columns(notes.place(number))
        row = [read(cell) for cell in cells[: limits.MAX_COLUMNS]]
        if sum(map(len, row)) > limits.MAX_ROW_CHARACTERS:
            raise limits.row_too_long(notes.place(number))
        yield number, row


def _escaped_text(cell: Any) -> str:
    if isinstance(cell.value, float):
        return f"{cell.value:.15g}"  # Excel's own precision.
    return re.sub(r"(?:_x000D_|\r)\n?", "\n", cell_text(cell.value))


def _text(cell: Any) -> str:
    if isinstance(cell.value, str):
        return unescape_xlsx(cell.value).replace("\r\n", "\n")
    return _escaped_text(cell)


def _verbatim(cell: Any) -> str:
    """Returns a cell to write back. A number that is shown as a code, such as `00501`, becomes that text."""
    value = cell.value
    if value is None:
        return NULL
    if isinstance(value, str):
        return unescape_xlsx(value)
    pattern = cell.number_format.replace("\\", "")
    if type(value) is int and value >= 0 and re.fullmatch("0[0 -]*0", pattern):
        digits = list(str(value).zfill(pattern.count("0")))
        shown = [digits.pop() if mark == "0" else mark for mark in reversed(pattern)]
        return "".join([*digits, *reversed(shown)])
    typed = TypedCell.of(_text(cell), value)
    typed.number_format = cell.number_format
    return typed
