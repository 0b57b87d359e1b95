"""Prodigy's `db-out`: each line is a question that was put to a person, with their `answer`."""

from collections.abc import Iterator
from typing import Any

from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.records import Records

_ANSWERS = ("accept", "reject", "ignore")
_OWN = ("answer", "label", "accept", "options", "tokens", "config", "score", "priority")


def recognises(record: dict[str, Any]) -> bool:
    return record.get("answer") in _ANSWERS and bool(
        record.keys() & {"_task_hash", "spans", "accept", "label"}
    )


def rows(records: Records, labels: list[str], notes: Notes) -> Iterator[tuple[int, Any]]:
    for number, record in records:
        row = {key: value for key, value in record.items() if key not in _OWN and not key.startswith("_")}
        row.pop("spans", None)
        answers = _answers(record)
        labels += [name for name in answers if name not in labels]
        yield number, row | answers


def _answers(record: dict[str, Any]) -> dict[str, Any]:
    """By column. Rejected spans or choices say nothing of the right ones, so such a row has no label."""
    answer, answers = record.get("answer", "accept"), {}
    if "label" in record and answer != "ignore":  # Does this label apply?
        answers[str(record["label"])] = answer
    if answer == "accept" and "accept" in record:
        answers["choices"] = record["accept"]
    if answer == "accept" and ("spans" in record or "tokens" in record):
        answers["spans"] = record.get("spans") or []
    return answers
