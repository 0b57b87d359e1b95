"""Tables in memory: dicts of lists, and those of pandas, Arrow, Polars and Hugging Face's `datasets`.

They are told by what they offer, so none of those libraries is imported.
"""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mtl_jax.errors import UserError


def column_names(table: Any) -> list[Any] | None:
    """None for what is no table."""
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
    return values(table[name], f"Column {name!r}")


def values(cells: Any, what: str) -> list[Any]:
    if isinstance(cells, str | bytes | Mapping) or not isinstance(cells, Iterable):
        raise UserError(
            f"{what} must have a value for each row, as a list has, and is a {type(cells).__name__}."
        )
    return [plain(value) for value in cells]


def plain(value: Any) -> Any:
    """One of Python's own types, and None for any mark of a missing value."""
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
