"""Paths into nested files, in JMESPath: to the list of rows, and to the columns within a row."""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jmespath

from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.lists import parse_nested
from mtl_jax.data.files.names import find_column, names_label, names_text, split_of
from mtl_jax.data.files.notes import Choice, Notes, ask, listing, option
from mtl_jax.data.files.records import json_cell
from mtl_jax.data.files.table import Table
from mtl_jax.errors import UserError

# A path of plain steps, cut where it first goes through each item of a list, or each value of an object.
_FIRST_PROJECTION = re.compile(
    r"""(?P<head>(?:"(?:[^"\\]|\\.)*+"|[\w.])*+)(?:(?P<each>\[(?:\*|\?[^]]*)?])\.|\*\.?)(?P<rest>[^|{(,]*)"""
)
# jmespath lets Python's own errors through, as when it compares a number with a text.
_ERRORS = (ValueError, TypeError, RecursionError, OverflowError)


def step(key: str) -> str:
    """Returns a key as JMESPath spells it."""
    return key if key.isidentifier() and key.isascii() else json.dumps(key, ensure_ascii=False)


def select_rows(document: Any, path: str, notes: Notes) -> list[Any]:
    """Returns the rows at a JMESPath, each with the plain fields of the objects above it."""
    try:
        return list(_select(document, path, {}))
    except _ERRORS as error:
        raise UserError(f"{notes.path}: cannot follow the path {path!r}. {error}") from None


def _select(value: Any, path: str, inherited: dict[str, Any]) -> Iterator[Any]:
    """Yields the rows at a path. JMESPath cannot look upwards, so each takes the plain fields above it."""
    match = _FIRST_PROJECTION.fullmatch(path)
    if match and match["each"]:
        parents = jmespath.search(match["head"] + match["each"], value)
        for parent in parents if isinstance(parents, list) else [value]:
            fields = parent.items() if isinstance(parent, dict) else ()
            plain = {key: field for key, field in fields if not isinstance(field, list | dict)}
            yield from _select(parent, match["rest"], inherited | plain)
    elif match:
        groups = jmespath.search(match["head"].rstrip(".") or "@", value)
        for key, group in groups.items() if isinstance(groups, dict) else ():
            yield from _select(group, match["rest"] or "@", inherited | {"group": key})
    elif (items := jmespath.search(path, value)) is not None:
        for item in items if isinstance(items, list) else [items]:
            if isinstance(item, str):
                item = {"text": item}
            elif inherited and isinstance(item, list):
                item = {str(number): cell for number, cell in enumerate(item, 1)}
            yield inherited | item if inherited and isinstance(item, dict) else item


def find_rows(document: Any, key: str | None, notes: Notes) -> list[Any]:
    """Returns the rows of a document that has one list of them, or one for each split.

    `key` chooses among several. The paths of the other splits go to the notes' decisions.
    """
    if columns := _columns(document):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*columns, strict=True)]
    single = not isinstance(document, dict) or isinstance(document.get("text"), str)
    paths = {} if single else dict(_lists_of_rows(document, ""))
    if not paths:
        return select_rows(document, "@", notes)
    names = list(paths)
    splits = {split: name for name in names if (split := split_of(name.rpartition(".")[2]))}
    with_texts = [name for name in names if _has_text(select_rows(document, paths[name], notes)[:20])]
    if key is not None:
        if (index := find_column(names, key)) is None:
            raise UserError(f"{notes.path} has no rows under {key!r}. They are under {listing(names)}.")
        name = names[index]
    elif len(names) > 1 and "train" not in splits and len(with_texts) != 1:
        readings: dict[str, Choice] = {
            f"the rows under {n!r}": {"sheet": n} for n in (with_texts or names)[:8]
        }
        if len(parents := {path.rpartition(".")[0] for path in paths.values()}) == 1:
            readings["all, with their key as a column"] = {"rows": f"{parents.pop()}.*".lstrip(".")}
        raise ask(notes, f"it has rows under {listing(names)}.", readings)
    else:
        name = splits["train"] if "train" in splits else (with_texts or names)[0]
        splits = {split: other for split, other in splits.items() if other != name and "train" in splits}
        if splits:
            notes.decisions["splits"] = {split: paths[other] for split, other in splits.items()}
        if unused := [other for other in names if other not in (name, *splits.values())]:
            notes.remarks.append(f"the rows under {listing(unused)} are not used. See {option('rows')}.")
    notes.decisions["rows_path"] = paths[name]
    return select_rows(document, paths[name], notes)


def _has_text(rows: list[Any]) -> bool:
    """Returns whether any of the rows has a field named like a text, or one of several words."""
    texts = [(path, value) for row in rows for path, value in leaves(row, "") if isinstance(value, str)]
    return any(names_text(path.rpartition(".")[2]) or text.count(" ") > 1 for path, text in texts)


def _columns(document: Any) -> list[list[Any]]:
    """Returns the columns of a table that is stored column by column, as pandas stores it."""
    if not isinstance(document, dict) or not any(map(names_text, document)) or any(map(split_of, document)):
        return []
    values = list(document.values())
    if all(isinstance(column, dict) and column.keys() == values[0].keys() for column in values):
        numbered = all(map(str.isdigit, values[0]))
        return [[column[row] for row in values[0]] for column in values] if numbered else []
    alike = all(isinstance(column, list) and len(column) == len(values[0]) for column in values)
    return values if alike and ("text" in document or any(map(names_label, document))) else []


def _lists_of_rows(value: dict[str, Any], path: str) -> Iterator[tuple[str, str]]:
    """Yields the dotted name and the path of each list of rows, of rows by id, or of texts by class."""
    children = list(value.values())
    by_id = all(isinstance(row, dict) and row.keys() & children[0].keys() for row in children)
    by_class = all(isinstance(texts, list) and texts and isinstance(texts[0], str) for texts in children)
    if len(children) > 1 and (by_id or by_class):
        yield f"{path}*", f"{path}*"
        return
    for key, child in value.items():
        if child and isinstance(child, list) and isinstance(child[0], list | dict):
            yield path + key, path + step(key)
        elif isinstance(child, dict):
            yield from _lists_of_rows(child, f"{path}{step(key)}.")


def as_record(names: Sequence[str], row: Sequence[str]) -> dict[str, Any]:
    """Returns a row's filled cells by name, with the lists and objects in them parsed."""
    cells = {name: cell for name, cell in zip(names, row, strict=False) if cell}
    return {name: cell if (value := parse_nested(cell)) is None else value for name, cell in cells.items()}


def _search(path: str, names: Sequence[str], row: Sequence[str]) -> Any:
    record = as_record(names, row)
    for name in [name for name in record if "." in name]:  # As the reader of JSON names an inner field.
        outer, _, inner = name.partition(".")
        if isinstance(parent := record.setdefault(outer, {}), dict):
            parent[inner] = record[name]
    try:
        return jmespath.search(path, record)
    except _ERRORS:  # It is no path, or this row lacks what it needs.
        return None


def leads_somewhere(path: str, names: Sequence[str], sample: list[Row]) -> bool:
    """Returns whether the path gives a value in any of the rows."""
    return not re.fullmatch(r"[\w ]*", path) and any(
        _search(path, names, row) is not None for _, row in sample
    )


def with_columns(table: Table, paths: Mapping[str, str], notes: Notes) -> Table:
    """Returns the table with a further column for each of `paths`, which are by the columns' names."""
    names, width = list(table.names), len(table.names)

    def rows() -> Iterator[Row]:
        for line, row in table.rows:
            added = [json_cell(_search(path, names, row), line, notes) for path in paths.values()]
            yield line, row and [*row[:width], *[""] * (width - len(row)), *added, *row[width:]]

    return dataclasses.replace(table, names=[*names, *paths], rows=rows(), derived=table.derived + len(paths))


def leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yields each plain value within `value`, with the path to all of its like."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from leaves(child, f"{path}.{step(str(key))}")
    elif isinstance(value, list | tuple):
        mixed = len({type(child) for child in value}) > 1  # As in `[start, end, label]`.
        for at, child in enumerate(value):
            yield from leaves(child, f"{path}[{at}]" if mixed else f"{path}[]")
    elif value is not None:
        yield path, value
