"""Orange's tables, whose header has two more rows: each column's type, and then its role."""

import dataclasses
import itertools
import re

from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.table import Table

_TYPES = {"c", "continuous", "d", "discrete", "s", "string", "t", "time"}
_FLAG = re.compile(r"[cimw]|class|ignore|meta|weight|\w+=\S*")


def table(source: Table, notes: Notes) -> Table:
    """Returns the table without those rows if it has them, and with the text and labels that they declare."""
    top = [cells for _, cells in source.peek()[:2]]
    types = {cell.strip() for cell in top[0]} if source.named and top[1:] else set()
    if len(types) < 2 or not types <= _TYPES or not types & {"s", "string"}:
        return source
    flags = {name: cell.split() for name, cell in zip(source.names, top[1], strict=False)}
    if not all(_FLAG.fullmatch(flag) for words in flags.values() for flag in words):
        flags = {}  # The row of roles was empty, and is gone already.
    notes.remarks.append("took the column types and roles under the header as Orange's, and not as examples.")
    return dataclasses.replace(
        source,
        rows=itertools.islice(source.rows, 2 if flags else 1, None),
        text=next((name for name, words in flags.items() if "include=True" in words), None),
        labels=[name for name, words in flags.items() if {"c", "class"} & {*words}],
    )
