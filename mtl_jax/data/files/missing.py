"""Marks that stand where a row has no label."""

from collections.abc import Collection, Mapping

from mtl_jax.data.files import names
from mtl_jax.data.files.labels import label_key
from mtl_jax.data.files.notes import Notes, listing, option
from mtl_jax.data.files.numbers import MISSING, bare_number

_NO_WORDS = {"#n/a", "\\n"}  # A spreadsheet's and a database's.


def missing_marks(
    counts: Mapping[str, int], column: str, known: Collection[str], among_flags: bool, notes: Notes
) -> set[str]:
    """Returns the cells of a column of classes that stand for no label.

    Args:
        known: The classes of the training rows, if this is another file.
        among_flags: Whether the table has several tasks of 0 and 1, where -1 commonly masks one.
    """
    keys = {cell: label_key(cell) for cell in counts}
    trained = {label_key(label) for label in known}
    classes = (set(keys.values()) | trained) - MISSING - {"-1"}
    marks = {key for key in MISSING if key in _NO_WORDS or not any(map(str.isalpha, key))}
    if any(not any(map(str.isalnum, key)) and key.isascii() for key in classes):  # `-` beside `+` is a class.
        marks = set(_NO_WORDS)
    if all(bare_number(key) or key in ("true", "false") for key in classes):
        marks |= MISSING  # Among words, `NA` may be North America.
    share = sum(count for cell, count in counts.items() if keys[cell] == "-1") / max(sum(counts.values()), 1)
    if share and (known or _minus_one_is_missing(classes, share, column, among_flags, notes)):
        marks.add("-1")
    missing = {cell for cell, key in keys.items() if key in marks - trained}
    if missing:
        notes.remarks.append(
            f"in column {column!r}, took {listing(sorted(missing))} to mean no label, in "
            f"{sum(counts[cell] for cell in missing):,} rows. "
            f"If that is a class, give '' to {option('missing')}."
        )
    return missing


def _minus_one_is_missing(
    classes: set[str], share: float, column: str, among_flags: bool, notes: Notes
) -> bool:
    """Returns whether -1 marks no label, as beside classes numbered from 0 that make no scale."""
    if not classes:
        return True
    if "0" not in classes or len(classes) < 2 or not all(map(str.isdigit, classes)):
        return False
    if set(names.name_words(column)) & names.SCALES:
        return False
    if classes != {"0", "1"} or share < 0.05 or (among_flags and not names.names_label(column)):
        return True
    notes.remarks.append(
        f"in column {column!r}, -1 is a class. If it means no label, give it to {option('missing')}."
    )
    return False
