"""Several labels a row: in a list, joined in one cell, or as columns of 0 and 1."""

import collections
import re
from collections.abc import Collection, Mapping, Sequence

from mtl_jax.data.files.labels import label_key, unify
from mtl_jax.data.files.lists import list_items
from mtl_jax.data.files.notes import Notes, option
from mtl_jax.data.files.numbers import BINARY, MISSING, bare_number
from mtl_jax.errors import UserError

Sets = list[tuple[str, ...] | None]  # By row.
SEPARATORS = "|;,#+"  # The later ones are commoner inside a label.
JOINED_COLUMNS = " | "  # Between the names of 0/1 columns, in the name of their one task's column.
_IDS = re.compile(r"(?:0|[1-9][0-9]*)(?:, ?(?:0|[1-9][0-9]*))*")


def _parts(cell: str, separator: str | None) -> list[str]:
    parts = cell.split(separator if separator != " " else None) if separator else [cell]
    return [part.strip() for part in parts if part.strip()]


def find_separator(cells: Collection[str], known: Collection[str] = ()) -> str | None:
    """Returns the character that joins labels, if any. A `known` label is whole, whatever it holds."""
    cells = [cell for cell in cells if cell not in known]
    for separator in SEPARATORS:
        joined = [cell for cell in cells if separator in cell]
        in_a_name = separator in "#+" and any("" in cell.split(separator) for cell in joined)  # C#, C++
        if joined and not in_a_name:
            return separator
    alone = {cell for cell in cells if " " not in cell} | set(known)
    words = {word for cell in cells if " " in cell for word in cell.split()}
    return " " if words and (words <= alone or all(map(str.isdigit, words))) else None


def seems_joined(counts: Mapping[str, int], column: str, notes: Notes) -> bool:
    """Returns whether cells hold several labels. That is sure only if the parts also occur alone."""
    separator = find_separator(counts)
    joined = {cell: parts for cell in counts if len(parts := _parts(cell, separator)) > 1}
    if not joined or separator == " ":  # `very good` beside `very` and `good` is a class.
        return False
    keys = {label_key(part) for parts in joined.values() for part in parts}
    singles = {label_key(cell.strip(SEPARATORS[:3])) for cell in counts if cell not in joined}
    alone = len(keys & singles) / len(keys)
    share = sum(counts[cell] for cell in joined) / sum(counts.values())
    example = next(iter(joined))
    if any(map(bare_number, joined)) or all(map(_IDS.fullmatch, joined)):
        sure, plausible = _ids(joined, alone, share, notes)
        other = "a number with a decimal comma"
    else:
        places = {(label_key(part), bool(at)) for parts in joined.values() for at, part in enumerate(parts)}
        both_ways = len(places) >= 1.3 * len(keys)  # Levels of a hierarchy keep their places.
        common = share >= 0.01 and sum(counts[cell] for cell in joined) > 1
        sure, plausible = common and alone >= 0.9, common and (both_ways or (alone >= 0.5 and len(keys) > 2))
        other = "one class"
        if not common and alone >= 0.9:
            notes.remarks.append(
                f"in column {column!r}, {example[:40]!r} is taken as one class. "
                f"If it is several labels, give multilabel to {option('kind')}."
            )
    if plausible and not sure:
        raise UserError(
            f"{notes.path}: {example[:40]!r} in column {column!r} may be several labels, or {other}. "
            f"Say multilabel, classification or regression with {option('kind')}."
        )
    return sure


def _ids(joined: dict[str, list[str]], alone: float, share: float, notes: Notes) -> tuple[bool, bool]:
    """Returns whether cells such as `4,27` are surely lists of ids, and whether they may be."""
    if not all(map(_IDS.fullmatch, joined)) or any(len(set(parts)) < len(parts) for parts in joined.values()):
        return False, False
    if not all(map(bare_number, joined)):  # As in 1,2,3.
        return True, True
    after = {parts[1] for parts in joined.values()}
    if after <= {"0", "5", "25", "50", "75"} or all(len(part) == 3 for part in after):  # Halves; thousands.
        return False, False
    rising = all(int(parts[0]) < int(parts[1]) for parts in joined.values())
    if notes.decisions.get("separator") == ";":  # Spreadsheets use it where the comma is the decimal mark.
        return False, rising and alone >= 0.9
    return rising and alone >= 0.9 and len(after) > 1, alone >= 0.9 or (rising and share <= 0.5)


def read_joined(
    cells: Sequence[str | None], separator: str | None, known: Collection[str], column: str, notes: Notes
) -> Sets:
    """Returns each cell's labels. An empty cell has none, and None is a row that nobody labelled."""
    distinct = {cell for cell in cells if cell is not None}
    separator = separator or find_separator(distinct, known)
    if separator:
        notes.decisions["label_separator"] = separator
    parts = {cell: [cell] if cell in known else _parts(cell, separator) for cell in distinct}
    return as_sets([None if cell is None else parts[cell] for cell in cells], column, notes)


def read_lists(cells: Sequence[str]) -> list[list[str] | None]:
    """Returns each cell's list of labels. Equally long lists of 0 and 1 give the places of their ones."""
    rows = [items if (items := list_items(cell)) is not None else [cell] if cell else None for cell in cells]
    given = [row for row in rows if row is not None]
    flags = {item: BINARY.get(label_key(item)) for item in {item for row in given for item in row}}
    if None not in flags.values() and len({len(row) for row in given}) == 1 and len(given[0]) > 1:
        return [row and [str(at) for at, item in enumerate(row) if flags[item]] for row in rows]
    return [row and [item for item in row if item.strip()] for row in rows]


def as_sets(rows: Sequence[Sequence[str] | None], column: str, notes: Notes) -> Sets:
    """Returns each row's labels, sorted, without repeats and in their usual spelling."""
    usual = unify(collections.Counter(label for row in rows for label in row or ()), column, notes)
    return [None if row is None else tuple(sorted({usual[label] for label in row})) for row in rows]


def read_flags(columns: Mapping[str, Sequence[str]], lines: Sequence[int], notes: Notes) -> Sets:
    """Returns the names of the columns that are 1 in each row. If none ever says 0, empty means 0."""
    meaning = {cell: BINARY.get(label_key(cell)) for cells in columns.values() for cell in set(cells)}
    for name, cells in columns.items():
        for cell in set(cells):
            if meaning[cell] is None and label_key(cell) not in {*MISSING, "", "-1"}:
                raise UserError(
                    f"{notes.place(lines[cells.index(cell)])}: {cell[:40]!r} in column {name!r} is not 0 "
                    f"or 1. Mend it, or choose the task's columns with {option('label')}."
                )
    if False not in meaning.values():
        meaning[""] = False
    sets: Sets = []
    for line, row in zip(lines, zip(*columns.values(), strict=True), strict=True):
        flags = [meaning[cell] for cell in row]
        if None in flags:
            notes.skip(line, "no label" if set(flags) == {None} else "some of its labels are neither 0 nor 1")
        sets.append(
            None if None in flags else tuple(sorted(n for n, on in zip(columns, flags, strict=True) if on))
        )
    return sets
