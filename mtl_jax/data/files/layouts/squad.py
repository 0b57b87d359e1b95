"""SQuAD's JSON: articles, whose paragraphs have a context and questions on it."""

from collections.abc import Iterator
from typing import Any

from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.records import Records
from mtl_jax.errors import UserError


def recognises(sample: list[dict[str, Any]]) -> bool:
    paragraphs = sample[0].get("paragraphs", sample)
    return isinstance(paragraphs, list) and any(
        isinstance(each, dict) and "qas" in each for each in paragraphs
    )


def rows(records: Records, labels: list[str], notes: Notes) -> Iterator[tuple[int, Any]]:
    """Yields each question as Hugging Face's copies of such sets have it."""
    notes.unit, number = "question", 0
    try:
        for paragraph in (each for _, record in records for each in record.get("paragraphs", [record])):
            for asked in paragraph["qas"]:
                number += 1
                row = {"id": asked.get("id"), "question": asked["question"], "context": paragraph["context"]}
                if (given := [] if asked.get("is_impossible") else asked.get("answers")) is not None:
                    row["answers"] = {
                        key: [answer[key] for answer in given] for key in ("text", "answer_start")
                    }
                yield number, row
    except (AttributeError, KeyError, TypeError) as error:
        raise UserError(
            f"{notes.place(max(number, 1))} is not as SQuAD has it: "
            + (f"it has no {error}. Add that key." if isinstance(error, KeyError) else f"{error}. Mend it.")
        ) from None
