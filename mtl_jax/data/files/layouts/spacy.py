"""spaCy's training data: `[text, {"entities": ..., "cats": ...}]`, or objects with `cats`.

The categories of 0.5 or more are one task.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.records import Records


class _Pair(dict[str, Any]):
    """A record that was a pair."""


def unpaired(item: Any) -> Any:
    """Returns a pair of a text and its annotations as one object, and any other item as it is."""
    match item:
        case [str(text), dict(annotations)]:
            return _Pair({"text": text} | annotations)
    return item


def _categories(records: Iterable[dict[str, Any]]) -> set[str]:
    return {name for record in records if isinstance(record.get("cats"), dict) for name in record["cats"]}


def recognises(sample: list[dict[str, Any]]) -> bool:
    return isinstance(sample[0], _Pair) or bool(_categories(sample))


def rows(records: Records, labels: list[str], notes: Notes) -> Iterator[tuple[int, Any]]:
    """Yields the records with `cats` as a list. A lone category stays a column of 0 and 1."""
    numbered = list(records)
    several = len(_categories(record for _, record in numbered)) > 1
    for number, record in numbered:
        cats = record.get("cats")
        if several and isinstance(cats, dict):
            chosen = [name for name, value in cats.items() if isinstance(value, int | float) and value >= 0.5]
            # That one category does not apply says nothing of the others.
            record = record | {"cats": chosen if chosen or len(cats) > 1 else None}
        yield number, record
