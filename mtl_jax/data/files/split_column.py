"""The column that names each row's split."""

import sys
from collections.abc import Collection, Sequence

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import names
from mtl_jax.data.files.columns import require
from mtl_jax.data.files.notes import Choice, Notes, ask, listing, option
from mtl_jax.data.files.paths import step
from mtl_jax.data.files.profiles import Profile

_NAMES = {"split", "partition"}


def find_split(
    columns: list[Profile], settings: TaskConfig, taken: Collection[str], notes: Notes
) -> Profile | None:
    """Returns the column that the settings name, or whose name or values show that it is the split.

    `taken` are the names of columns that are known to be texts or labels.
    """
    all_names = [column.name for column in columns]
    if settings.split is not None:
        return columns[require(all_names, settings.split, option("split"), notes)] if settings.split else None
    used = {names.find_column(all_names, name) for name in (*taken, *names.THE_LABEL)}
    for column in columns:
        splits = {names.split_of(value) for value in column.values}
        named = bool(_NAMES & set(names.name_words(column.name)))
        by_values = None not in splits and "train" in (splits if named else column.values)
        by_name = named and not column.label_named
        if column.index not in used and 1 < len(column.values) <= 10 and (by_values or by_name):
            return column
    return None


def read_splits(
    column: Profile, rows: Sequence[Sequence[str]], lines: Sequence[int], notes: Notes
) -> list[str]:
    """Returns `train`, `dev` or `test` for each row."""
    cells = [sys.intern(row[column.index].strip()) for row in rows]
    splits = {cell: names.split_of(cell or "train") for cell in set(cells)}
    if unknown := sorted(cell for cell, split in splits.items() if split is None):
        readings: dict[str, Choice] = {"no split column, and carved splits": {"split": ""}}
        name = step(column.name)
        if len(unknown) == 1 and unknown[0].isalnum():
            for split in names.SPLIT_WORDS:
                if split not in splits.values():
                    path = f"{name} == '{unknown[0]}' && '{split}' || {name}"
                    readings[f"{unknown[0]!r} as {split}"] = {"split": path}
        raise ask(
            notes, f"column {column.name!r} has {listing(unknown, 5)}, not train, dev or test.", readings
        )
    for line in (line for line, cell in zip(lines, cells, strict=True) if not cell):
        notes.keep(line, f"a row with no {column.name!r} was taken for training")
    notes.decisions["split"] = column.name
    return [str(splits[cell]) for cell in cells]
