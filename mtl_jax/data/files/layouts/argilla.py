"""Argilla's records, flat or nested. Each question gives a column of its submitted responses.

It has columns such as `label.responses`, or `fields` and `responses`. Drafts, discarded responses and
suggestions are not used.
"""

import re
from collections.abc import Iterator
from typing import Any

from mtl_jax.data.files.annotators import votes_cell
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.records import Records

_BOOKKEEPING = re.compile(r"status|_server_id|(?:inserted|updated)_at|.*\.(?:responses|suggestion)(?:\..*)?")


def recognises(sample: list[dict[str, Any]]) -> bool:
    return any(
        _is_nested(record) or any(key.endswith(".responses.users") for key in record) for record in sample
    )


def _is_nested(record: dict[str, Any]) -> bool:
    return isinstance(record.get("fields"), dict) and isinstance(record.get("responses"), dict)


def rows(records: Records, labels: list[str], notes: Notes) -> Iterator[tuple[int, Any]]:
    for number, record in records:
        try:
            fields, questions = _nested(record) if _is_nested(record) else _flat(record)
        except (AttributeError, TypeError, ValueError):
            notes.skip(number, "its responses are not in Argilla's form")
            continue
        labels += [name for name in questions if name not in labels]
        for name, responses in questions.items():
            fields[name] = votes_cell(
                value for value, status in responses if status not in ("draft", "discarded")
            )
        yield number, fields


def _nested(record: dict[str, Any]) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    questions = {
        name: [(r.get("value"), r.get("status")) for r in responses]
        for name, responses in record["responses"].items()
    }
    return {"id": record.get("id"), **record["fields"], "metadata": record.get("metadata")}, questions


def _flat(record: dict[str, Any]) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    questions = {
        key.removesuffix(".responses"): [
            *zip(values, record.get(f"{key}.status") or [None] * len(values), strict=True)
        ]
        for key, values in record.items()
        if key.endswith(".responses") and values
    }
    return {key: value for key, value in record.items() if not _BOOKKEEPING.fullmatch(key)}, questions
