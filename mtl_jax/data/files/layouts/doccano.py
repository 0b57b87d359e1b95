"""doccano's exports, and others like them: a text with a list of labels or of character spans.

A row looks like `{"text": ..., "label": [[0, 6, "ORG"]]}`, or has `entities`. Its other keys are ordinary
columns.
"""

from collections.abc import Iterator
from typing import Any

from mtl_jax.data.files.lists import as_span
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.records import Records


def recognises(sample: list[dict[str, Any]]) -> bool:
    return any(map(_is_doccano, sample))


def _is_doccano(record: dict[str, Any]) -> bool:
    lists = [record[key] for key in ("label", "labels", "entities") if isinstance(record.get(key), list)]
    spans = any(as_span(item) for items in lists for item in items)
    return isinstance(record.get("text"), str) and (spans or (bool(lists) and "Comments" in record))


def rows(records: Records, labels: list[str], notes: Notes) -> Iterator[tuple[int, Any]]:
    """Yields the records without doccano's bookkeeping. Any key may be a label, so it declares none."""
    for number, record in records:
        if "Comments" in record:
            notes.decisions["exported"] = True  # By doccano itself, whose habits then apply.
        if record.get("relations"):
            notes.keep(number, "relations between spans are not used")
        yield number, {key: value for key, value in record.items() if key not in ("Comments", "relations")}
