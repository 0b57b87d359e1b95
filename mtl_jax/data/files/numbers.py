"""Scores as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Iterable

from mtl_jax.data.files.notes import Notes, option
from mtl_jax.errors import UserError

# Among numbers these mean "none". See `missing` for classes.
MISSING = frozenset(
    {"na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "nil", "-", "--", "–", "—", "?", "\\n"}
)
BINARY = dict.fromkeys(("1", "true", "yes", "x"), True) | dict.fromkeys(("0", "false", "no"), False)
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:[.,][0-9]{3})*(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?")
_EITHER_WAY = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # A fraction, or thousands?
_GROUPING = re.compile(r"(?<=[0-9])[ '’](?=[0-9]{3}(?![0-9]))")


def bare_number(cell: str) -> str | None:
    """Returns the cell without its unit and its spaces between thousands, if it is a number."""
    if len(cell) > 40:
        return None
    if _NUMBER.fullmatch(cell):
        return cell
    cell = unicodedata.normalize("NFKC", cell)
    bare = _GROUPING.sub("", re.sub("[$€£¥%]", "", cell).replace("−", "-").lstrip("'").strip())
    return bare if _NUMBER.fullmatch(bare) else None


def _decimal_mark(number: str) -> str | None:
    """Returns the mark that this number alone proves to be the decimal one."""
    marks = [character for character in number if character in ".,"]
    if not marks or _EITHER_WAY.fullmatch(number):
        return None
    if len(marks) > 1 and len(set(marks)) == 1:  # As in 1,234,567.
        return "." if marks[0] == "," else ","
    return marks[-1]


def parse_numbers(cells: Iterable[str], decimal: str | None, column: str, notes: Notes) -> dict[str, float]:
    """Returns the value of each distinct cell that is a finite number."""
    numbers = {cell: number for cell in cells if (number := bare_number(cell))}
    marks = {cell: _decimal_mark(number) for cell, number in numbers.items()}
    proven = set(marks.values()) - {None}
    unsure = [cell for cell, number in numbers.items() if _EITHER_WAY.fullmatch(number)]
    written = {"," if "," in cell else "." for cell in unsure}
    if decimal:
        usual = "," if decimal == "comma" else "."
    elif len(proven) == 1 and (proven == {"."} or "." not in written or _has_both(numbers.values())):
        usual = "," if proven == {","} else "."
    elif "," not in written and (not unsure or "," not in proven):
        usual = "."
    elif written == {","} and not proven and notes.decisions.get("separator") == ";":
        usual = ","
    else:
        raise UserError(
            f"{notes.path}: {unsure[0]!r} in column {column!r} may be a fraction or thousands. "
            f"Say point or comma with {option('decimal')}."
        )
    if usual == "," or "," in proven:
        notes.decisions["decimal"] = "comma"
    values = {}
    for cell, number in numbers.items():
        mark = marks[cell] or usual
        try:
            value = float(number.replace("," if mark == "." else ".", "").replace(",", "."))
        except ValueError:
            continue
        if math.isfinite(value):
            values[cell] = value
    return values


def _has_both(numbers: Iterable[str]) -> bool:
    return any("." in number and "," in number for number in numbers)
