"""Prodigy's `db-out`: each line is a question that was put to a person, with their `answer`.

Accepted rows give the columns `spans` and `choices`. Each `label` gives a task with the classes `accept`
and `reject`. Answers on single spans, as from `ner.teach`, are refused.
"""

from collections.abc import Iterator
from typing import Any

from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.records import Records
from mtl_jax.errors import UserError

_ANSWERS = ("accept", "reject", "ignore")
_TOOL_KEYS = ("answer", "label", "accept", "options", "spans", "tokens", "config", "score", "priority")


def recognises(sample: list[dict[str, Any]]) -> bool:
    keys = {"_task_hash", "spans", "accept", "label"}
    return any(record.get("answer") in _ANSWERS and record.keys() & keys for record in sample)


def rows(records: Records, labels: list[str], notes: Notes) -> Iterator[tuple[int, Any]]:
    for number, record in records:
        if record.get("_view_id") == "ner":
            raise UserError(
                f"{notes.place(number)}: this answer is about one suggested span, as in Prodigy's ner.teach, "
                "and says nothing of the other words. Complete the texts with ner.silver-to-gold first."
            )
        row = {
            key: value for key, value in record.items() if key not in _TOOL_KEYS and not key.startswith("_")
        }
        if annotator := record.get("_annotator_id") or record.get("_session_id"):
            row["annotator"] = annotator
        answers = _answers(record)
        labels += [name for name in answers if name not in labels]
        yield number, row | answers


def _answers(record: dict[str, Any]) -> dict[str, Any]:
    """Returns the answers by column. Rejected spans or choices say nothing of the right ones."""
    answer, answers = record.get("answer", "accept"), {}
    if "label" in record and answer != "ignore":  # Does this label apply?
        answers[str(record["label"])] = answer
    if answer == "accept" and "accept" in record:
        answers["choices"] = record["accept"]
    view = record.get("_view_id", "classification" if "label" in record else None)
    highlights = view in ("classification", "choice")  # These views show spans, and let nobody edit them.
    if answer == "accept" and not highlights and ("spans" in record or "tokens" in record):
        answers["spans"] = record.get("spans") or []
    return answers
