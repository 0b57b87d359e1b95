"""Cells that hold a list: of words, of their tags, of labels or of character spans."""

import ast
import functools
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.names import name_key
from mtl_jax.data.files.records import ListCell, cell_text

SPAN_TAG = re.compile(r"O|[BIESLU]-\S+")
_SPACED_TAGS = re.compile(rf"\s*(?:(?:{SPAN_TAG.pattern})(?:\s+|$))+")
_ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?[0-9][0-9.]*+"""
_WITHOUT_COMMAS = re.compile(rf"\[\s*(?:(?:{_ITEM})\s*)++\]")  # As NumPy prints an array.
_OFFSET = re.compile(r"-?[0-9]{1,9}(?:\.0)?")
_BOTH_ENDS = ("span", "offsets", "offset", "pos", "position", "indices", "range")
_LABEL_KEYS = ("label", "labels", "entitytype", "entity", "type", "tag", "category", "entitygroup", "slot")


def parse_list(cell: str) -> list[Any] | None:
    """Returns the list that a cell holds as JSON, as Python writes one, or as BIO tags between spaces."""
    if not cell.lstrip().startswith("["):
        return cell.split() if _SPACED_TAGS.fullmatch(cell) else None
    return items if isinstance(items := parse_nested(cell), list) else None


def parse_nested(cell: str) -> Any:
    """Returns the list or object that a cell holds as JSON or as Python writes one, or else None."""
    if not (cell := cell.strip()).startswith(("[", "{")):
        return None
    try:
        try:
            items = json.loads(cell)
        except ValueError:
            if _WITHOUT_COMMAS.fullmatch(cell):  # Python would join its strings into one.
                cell = f"[{','.join(re.findall(_ITEM, cell))}]"
            with warnings.catch_warnings(action="ignore"):
                items = ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return items if isinstance(items, list | dict) else None


def list_items(cell: str) -> list[str] | None:
    items = parse_list(cell) if isinstance(cell, ListCell) else None
    return None if items is None else [cell_text(item) for item in items]


def mark_lists(rows: Iterator[Row], sample: list[Row]) -> Iterator[Row]:
    """Returns the rows, with a `ListCell` where a format that has no lists spells one out."""
    marked = set()
    for at in range(max((len(row) for _, row in sample), default=0)):
        cells = [row[at] for _, row in sample if at < len(row) and row[at].strip()]
        cells = [cell for cell in cells if not isinstance(cell, ListCell)]
        # A class may be named `O` or `E-mail`, so tags count only if some cell has several.
        spelled = any(cell.lstrip().startswith("[") or " " in cell.strip() for cell in cells)
        if spelled and all(parse_list(cell) is not None for cell in cells):
            marked.add(at)
    if not marked:
        return rows
    return (
        (line, [ListCell(c) if at in marked and parse_list(c) is not None else c for at, c in enumerate(row)])
        for line, row in rows
    )


def as_span(item: Any) -> list[tuple[int, int, str]]:
    """Returns `(start, end, label)` for each label of a span, or nothing if the item is none.

    A span is a list such as `[start, end, label]`, or an object with such keys.
    """
    if isinstance(item, dict):
        fields = {_span_key(str(key)): value for key, value in item.items()}
        pair: list[Any] = next((fields[key] for key in _BOTH_ENDS if isinstance(fields.get(key), list)), [])
        ends = fields.get("start", fields.get("begin")), fields.get("end", fields.get("stop"))
        start, end = pair if len(pair) == 2 else ends
        label = next((fields[key] for key in _LABEL_KEYS if key in fields), None)
    elif isinstance(item, list | tuple) and len(item) == 3:
        start, end, label = item if _OFFSET.fullmatch(str(item[0])) else (*item[1:], item[0])
    else:
        return []
    if not (_OFFSET.fullmatch(str(start)) and _OFFSET.fullmatch(str(end))):
        return []
    labels = [cell_text(name).strip() for name in (label if isinstance(label, list) else [label])]
    return [(int(float(str(start))), int(float(str(end))), name) for name in labels if name]


@functools.lru_cache(maxsize=256)
def _span_key(key: str) -> str:
    """Returns a span's key without its affixes: `start_offset` and `char_start` give `start`."""
    return re.sub("^char|(?<=.)(?:offset|char|pos|position|index|idx)$", "", name_key(key))
