"""Tables in memory: dicts of lists, and those of pandas, Arrow, Polars and Hugging Face's `datasets`.

They are told by what they offer, so none of those libraries is imported.
"""

import contextlib
import hashlib
import json
import reprlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mtl_jax.errors import UserError
from mtl_jax.system.cache import make_once
from mtl_jax.system.places import cache_folder

_ROW_NAMES = {2: ("text", "label"), 3: ("text", "second_text", "label")}


def column_names(table: Any) -> list[Any] | None:
    """Returns the names of a table's columns, or None if it is no table."""
    if isinstance(table, Mapping):
        return list(table)
    for attribute in ("column_names", "columns"):
        if hasattr(type(table), attribute):  # Of the type, since pandas offers its labels as attributes.
            names = list(getattr(table, attribute))
            if len(set(names)) < len(names):
                raise UserError(f"The table has several columns named {max(names, key=names.count)!r}.")
            return names
    return None


def column(table: Any, name: Any) -> list[Any]:
    """Returns the cells of one column as Python values."""
    return values(table[name], f"Column {name!r}")


def values(cells: Any, what: str) -> list[Any]:
    """Returns a list, array or series as Python values. `what` names it in an error."""
    if isinstance(cells, str | bytes | Mapping) or not isinstance(cells, Iterable):
        raise UserError(
            f"{what} must have a value for each row, as a list has, and is a {type(cells).__name__}."
        )
    return [plain(value) for value in cells]


def plain(value: Any) -> Any:
    """Returns a cell in one of Python's own types, or None for any mark of a missing value."""
    if type(value) is str:
        return value
    if hasattr(value, "as_py"):
        value = value.as_py()
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif hasattr(value, "to_list"):
        value = value.to_list()
    pandas = sys.modules.get("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    return None if isinstance(value, float) and value != value else value


def as_file(table: Any, folder: Path | None = None) -> Path:
    """Writes the table as JSON Lines, named by its content, and returns the path. Row n is line n.

    It is then read, checked and resumed from exactly as a user's file is. `folder` is by default in the
    cache, where later commands on the run find it.
    """
    content = "".join(json.dumps(row, default=_for_json) + "\n" for row in _records(table)).encode()
    if not content:
        raise UserError("The table has no rows.")
    target = (folder or cache_folder() / "tables") / f"{hashlib.sha256(content).hexdigest()[:16]}.jsonl"
    return make_once(target, lambda draft: draft.write_bytes(content))


def _for_json(value: Any) -> Any:
    """Converts a value that JSON has no type for."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return str(value) if (converted := plain(value)) is value else converted


def _records(table: Any) -> Iterator[dict[str, Any]]:
    """Yields the rows of a table, or of a list of dicts or tuples, as dicts."""
    if (names := column_names(table)) is not None:
        columns = {str(name): _with_names(column(table, name), _class_names(table, name)) for name in names}
        if len(sizes := {len(cells) for cells in columns.values()}) > 1:
            raise UserError(f"The table's columns differ in length: from {min(sizes):,} to {max(sizes):,}.")
        yield from (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return
    for at, row in enumerate(values(table, "A task's data, if it is not a path or a table,")):
        if isinstance(row, Mapping):
            yield {str(name): plain(value) for name, value in row.items()}
        elif isinstance(row, list | tuple) and len(row) in _ROW_NAMES:
            yield dict(zip(_ROW_NAMES[len(row)], map(plain, row), strict=True))
        else:
            raise UserError(
                f"The row at position {at} is {reprlib.repr(row)}. A row must be a dict of its columns, "
                "(text, label), or (text, second text, label)."
            )


def class_names(metadata: bytes) -> dict[str, tuple[str, ...]]:
    """Returns each `ClassLabel` column's names, which Hugging Face keeps in an Arrow schema's metadata."""
    names = {}
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError, IndexError):
        for name, feature in json.loads(metadata)["info"]["features"].items():
            inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
                names[name] = tuple(map(str, inner["names"]))
    return names


def _class_names(table: Any, name: Any) -> Sequence[str]:
    """Returns the names of a column's classes if it is a Hugging Face `ClassLabel`, and else nothing."""
    arrow = table.data if hasattr(type(table), "features") and hasattr(type(table), "data") else table
    metadata = getattr(arrow.schema, "metadata", None) if hasattr(type(arrow), "schema") else None
    return class_names((metadata or {}).get(b"huggingface", b"{}")).get(name, ())


def _with_names(cells: list[Any], names: Sequence[str]) -> list[Any]:
    """Returns the cells with names for class numbers. Any other number, such as -1, is a missing label."""
    if not names:
        return cells
    known = dict(enumerate(names))
    return [_with_names(cell, names) if isinstance(cell, list) else known.get(cell) for cell in cells]
