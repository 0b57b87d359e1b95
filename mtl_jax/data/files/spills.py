"""Rows with more or fewer cells than the table has columns."""

from collections.abc import Sequence

from mtl_jax.data.files.header import used_width
from mtl_jax.data.files.labels import label_key
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.numbers import bare_number
from mtl_jax.data.files.profiles import Profile
from mtl_jax.data.files.records import NULL


class RowMender:
    """Fits odd rows to the table, judging by what the other columns hold in regular rows."""

    def __init__(
        self,
        columns: list[Profile],
        texts: list[int],
        regular: Sequence[Sequence[str]],
        separator: str | None,
        notes: Notes,
    ) -> None:
        self.width, self.text, self.separator, self.notes = len(columns), max(texts), separator, notes
        self.numeric = {column.index for column in columns if column.numeric}
        self.known = {
            c.index: {label_key(cell) for cell in {row[c.index] for row in regular}}
            for c in columns
            if c.index not in texts and c.label_shaped and not (c.numeric or c.lists)
        }
        self.sure = len(regular) >= 50  # Enough to have seen the usual labels.

    def mend(self, line: int, row: Sequence[str]) -> tuple[Sequence[str], str | None]:
        """Returns the row with one cell per column, and why it cannot be trusted for training, if so."""
        width, text = self.width, self.text
        if len(row) <= width:
            padded = [*row, *["" if self.separator else NULL] * (width - len(row))]
            broken = self.separator and len(row) <= text and self._misfits(padded)
            cause = "too few cells; a line break inside a text needs quotes around it"
            return padded, cause if broken else None
        least = max(used_width(row) - width, 0)
        readings = [self._joined(row, extra) for extra in range(least, min(len(row) - width, least + 20) + 1)]
        best = min(readings, key=self._misfits)
        if least and text < width - 1 and self._misfits(row[:width]) < self._misfits(best):
            self.notes.keep(line, "cells beyond the last column were left out")
            return row[:width], None
        if self._misfits(best) and self.sure and text < width - 1:
            return best, "too many cells, and no way to tell which is which"
        if best[text] != row[text]:
            self.notes.keep(line, "a text that spills over several cells was joined up again")
        return best, None

    def _joined(self, row: Sequence[str], extra: int) -> list[str]:
        end = self.text + extra + 1
        text = (self.separator or " ").join(row[self.text : end])
        return [*row[: self.text], text, *row[end : self.width + extra]]

    def _misfits(self, row: Sequence[str]) -> int:
        cells = [cell.strip() for cell in row]
        unknown = sum(bool(cells[i]) and label_key(cells[i]) not in known for i, known in self.known.items())
        return unknown + sum(bool(cells[i]) and not bare_number(cells[i]) for i in self.numeric)
