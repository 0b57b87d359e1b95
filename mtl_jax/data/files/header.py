"""Finding where a table begins, and whether its first row names the columns."""

import collections
import re
from collections.abc import Iterable, Sequence

from mtl_jax.data.files import names
from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.labels import label_key
from mtl_jax.data.files.numbers import bare_number

MAX_TITLE_ROWS = 20


def find_header(rows: list[Row], expected: Iterable[str], forced: bool, at_top: bool) -> int | None:
    """Returns the header's index among the non-empty `rows`. `forced` says that there is one."""
    cells = [[cell.strip() for cell in row] for _, row in rows]
    keys = {names.name_key(name) for name in expected if not name.isdigit()}
    filled = [sum(map(bool, row)) for row in cells]
    # A title fills one cell where the table's rows fill more.
    first = next((index for index, count in enumerate(filled[: MAX_TITLE_ROWS + 1]) if count > 1), 0)
    if at_top or 2 * sum(count > 1 for count in filled[first:]) < len(filled[first:]):
        first = 0
    best, most = None, 0
    for index, row in enumerate(cells[: 1 if at_top else MAX_TITLE_ROWS + 1]):
        known = known_names(row, keys)
        if known <= most or index < first or (known == 1 and not _could_be_names(row)):
            continue
        wider = filled[index] > max(filled[:index], default=0)
        if known > 1 or ((index == first or wider) and _votes(row, cells[index + 1 :]) >= 0):
            best, most = index, known
            if known > 1:
                break
    if best is not None:
        return best
    if forced:
        return first
    for index in range(first, first + 1 if at_top else min(len(cells), MAX_TITLE_ROWS + 1)):
        wider = filled[index] > max(filled[:index], default=0)
        if wider and _could_be_names(cells[index]) and _votes(cells[index], cells[index + 1 :]) > 0:
            return index
    return None


def title_rows(rows: list[Row]) -> int:
    """Returns how many titles top a table without a header: lone cells unlike the column below."""
    for index, (_, row) in enumerate(rows[:MAX_TITLE_ROWS]):
        below = [other[0].strip() for _, other in rows[index + 1 :] if used_width(other) > 1]
        title = row[0].strip()
        if used_width(row) > 1 or len(below) < 3 or bare_number(title):
            return index
        recurring = len(set(below)) <= len(below) / 2 and label_key(title) not in map(label_key, set(below))
        if not (recurring or all(map(bare_number, below))):
            return index
    return 0


def known_names(row: Sequence[str], keys: Iterable[str] = ()) -> int:
    """Returns how many different cells are names that columns often have."""
    return sum(
        names.name_key(cell) in keys
        or (
            not re.search(r"[.!?,:]$", cell)
            and (names.names_text(cell) or names.names_label(cell) or names.names_identifier(cell))
        )
        for cell in set(row)
        if 0 < len(cell) < 60 and (len(cell.split()) <= 3 or names.name_key(cell) in keys)
    )


def _could_be_names(row: list[str]) -> bool:
    return not any(bare_number(cell) or len(cell) > 120 for cell in row)


def _votes(row: list[str], below: list[list[str]]) -> int:
    """Returns a score above zero if the row is unlike those below it, and below zero if it is alike."""
    votes = new_classes = 0
    wordy = any(len(cell.split()) > 4 or cell.endswith((".", "!")) for cell in row)
    if below.count(row) <= 1 + len(below) / 20:  # Files that were joined repeat their header now and then.
        below = [other for other in below if other != row]
    for index, cell in enumerate(row):
        column = [other[index] for other in below if index < len(other) and other[index]]
        if not cell or not column:
            continue
        counts = collections.Counter(label_key(value[:100]) for value in column)
        if label_key(cell) in counts:
            votes -= 2  # A column may be named for one of its classes, but that takes more signs.
        elif sum(bare_number(value) is not None for value in column) >= 0.9 * len(column):
            votes += cell.casefold() not in ("na", "n/a", "nan", "null")
        elif sum(count == 1 for count in counts.values()) <= 0.1 * len(column):
            new_classes += 1  # Every class recurs, and this cell is none of them.
        elif not wordy and " " not in cell and all(value.count(" ") >= 2 for value in column):
            votes += 1
    # Beside a sentence, one new class may be a rare one. Several make the sentence a survey's question.
    return votes if wordy and new_classes < 2 else votes + new_classes


def column_names(header: Sequence[str], body: list[Row]) -> list[str]:
    """Returns the header's names.

    A column without one goes by its number; unnamed ones at the end are dropped.
    """
    cells = [" ".join(cell.split()) for cell in header]
    cells = ["" if re.fullmatch(r"Unnamed: \d+", cell) else cell for cell in cells]
    width = used_width(cells)
    numbered = all(
        len(row) == len(cells) + 1 and row[0].strip() == str(number)
        for number, (_, row) in enumerate(body, 1)
    )
    if numbered and len(body) > 2 and not names.names_identifier(cells[0]):
        cells, width = ["", *cells], width + 1  # R writes no name above its row numbers.
    while width < len(cells) and body and all(used_width(row) > width for _, row in body):
        width += 1
    return [cell or str(number) for number, cell in enumerate(cells[:width], 1)]


def numbered_columns(rows: list[Row]) -> list[str]:
    """Returns names for a table with no header. Rows that are wider than most have a text that spills."""
    widths = collections.Counter(used_width(row) for _, row in rows)
    common = [width for width, count in widths.items() if count >= 0.1 * len(rows) and width > 1]
    lengths = {len(row) for _, row in rows}
    width = max(common, default=1) if len(lengths) == 1 else min(common, default=min(widths))
    return [str(number) for number in range(1, width + 1)]


def used_width(row: Sequence[str]) -> int:
    """Returns the number of cells up to the last filled one."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width
