"""Cells that hold a list: of words, of their tags, of labels or of character spans."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.records import ListCell, cell_text

SPAN_TAG = re.compile(r"O|[BIESLU]-\S+")
_SPACED_TAGS = re.compile(rf"\s*(?:(?:{SPAN_TAG.pattern})(?:\s+|$))+")
_ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?[0-9][0-9.]*+"""
_WITHOUT_COMMAS = re.compile(rf"\[\s*(?:(?:{_ITEM})\s*)++\]")  # As NumPy prints an array.


def parse_list(cell: str) -> list[Any] | None:
    """The list that a cell holds as JSON, as Python writes one, or as BIO tags between spaces."""
    if not (cell := cell.strip()).startswith("["):
        return cell.split() if _SPACED_TAGS.fullmatch(cell) else None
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
    return items if isinstance(items, list) else None


def list_items(cell: str) -> list[str] | None:
    items = parse_list(cell) if isinstance(cell, ListCell) else None
    return None if items is None else [cell_text(item) for item in items]


def mark_lists(rows: Iterator[Row], sample: list[Row]) -> Iterator[Row]:
    """The rows, with a `ListCell` where a format that has no lists spells one out."""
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
    """`[start, end, label]`, or an object with such keys, once for each of its labels. Otherwise nothing."""
    if isinstance(item, dict):
        start, end = (item.get(key, item.get(f"{key}_offset")) for key in ("start", "end"))
        label = next((item[key] for key in ("label", "labels", "entity", "type", "tag") if key in item), None)
    elif isinstance(item, list | tuple) and len(item) == 3:
        start, end, label = item
    else:
        return []
    if not all(re.fullmatch(r"-?[0-9]{1,9}(?:\.0)?", str(offset)) for offset in (start, end)):
        return []
    labels = [cell_text(own).strip() for own in (label if isinstance(label, list) else [label])]
    return [(int(float(str(start))), int(float(str(end))), own) for own in labels if own]
