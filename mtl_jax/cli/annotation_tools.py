"""`predict`'s answers in the import formats of annotation tools, where they become pre-annotations."""

import dataclasses
import itertools
import json
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from mtl_jax.cli.answer_files import Answered, input_names
from mtl_jax.data.files.inputs import BlankRow, Inputs, Row
from mtl_jax.data.files.writing import json_value
from mtl_jax.errors import UserError
from mtl_jax.tasks import Task

_CLASSES = ("classification", "multilabel", "ordinal")


def with_texts(inputs: Inputs) -> Inputs:
    """Returns the inputs without blank rows, and with the texts as the columns `text` and `second_text`.

    A list of words becomes one text, since the tools mark spans of characters.
    """
    if len(inputs.views) > 1:
        raise UserError("These tasks read different columns, and a tool shows one text. Choose with --task.")

    def rows() -> Iterator[Row]:
        for (item,), cells in inputs.rows:
            if not isinstance(cells, BlankRow):
                given = " ".join(item) if isinstance(item, list) else item
                yield [given], [*([given] if isinstance(given, str) else given), *(cells[at] for at in kept)]

    texts = ["text", "second_text"][: 1 + inputs.views[0][0].pair]
    kept = [at for at in range(len(inputs.names)) if at not in inputs.texts]
    others = input_names([inputs.names[at] for at in kept], [*texts, "label", "cats", "entities"])
    return dataclasses.replace(inputs, names=[*texts, *others], rows=rows())


def label_studio_lines(names: list[str], tasks: list[Task], rows: Answered) -> Iterator[str]:
    """Yields the lines of a JSON array of tasks with `predictions`. Offsets count code points."""
    _require_kinds(tasks, (*_CLASSES, "tagging", "regression"), "Label Studio")
    yield "["
    for at, (cells, answers) in enumerate(rows):
        results = [
            {"from_name": task.name, "to_name": "text", "type": form, "value": value}
            for task in tasks
            for form, value in _studio_values(task, answers[task.name])
        ]
        prediction: dict[str, Any] = {"model_version": "mtl-jax", "result": results}
        if confidences := [a["confidence"] for a in answers.values() if a["confidence"] is not None]:
            prediction["score"] = statistics.mean(confidences)
        item = {"data": _fields(names, cells), "predictions": [prediction]}
        yield ("," if at else "") + json.dumps(item, ensure_ascii=False)
    yield "]"


def _studio_values(task: Task, answer: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    if task.kind == "regression":
        return [("number", {"number": answer["score"]})]
    if task.kind == "tagging":
        return [
            ("labels", {"start": s["start"], "end": s["end"], "text": s["text"], "labels": [s["label"]]})
            for s in answer["spans"]
        ]
    return [("choices", {"choices": _classes(answer)})] if _classes(answer) else []


def doccano_lines(names: list[str], tasks: list[Task], rows: Answered) -> Iterator[str]:
    """Yields JSON lines with `label`, or for an intent and slots with `cats` and `entities`."""
    _require_kinds(tasks, (*_CLASSES, "tagging"), "doccano")
    keys = ["entities" if task.kind == "tagging" else "cats" for task in tasks]
    if len(set(keys)) < len(keys) or tasks[0].pair:
        raise UserError("doccano takes single texts, with one task of classes and one of spans. Give --task.")
    for cells, answers in rows:
        item = _fields(names, cells)
        # doccano's editor counts as JavaScript does, an emoji as two.
        offsets = [0, *itertools.accumulate(2 if character > "\uffff" else 1 for character in cells[0])]
        for key, task in zip(keys if keys[1:] else ["label"], tasks, strict=True):
            answer = answers[task.name]
            spans = [[offsets[s["start"]], offsets[s["end"]], s["label"]] for s in answer.get("spans", ())]
            item[key] = spans if task.kind == "tagging" else _classes(answer)
        yield json.dumps(item)


def _classes(answer: dict[str, Any]) -> list[str]:
    return [answer["label"]] if "label" in answer else answer["labels"]


def _fields(names: list[str], cells: Sequence[str]) -> dict[str, Any]:
    return dict(zip(names, map(json_value, cells), strict=True))


def _require_kinds(tasks: list[Task], kinds: Sequence[str], tool: str) -> None:
    for task in tasks:
        if task.kind not in kinds:
            raise UserError(f"{tool} has no place for {task.name}, a {task.kind} task. Choose with --task.")


WRITERS = {"label-studio": label_studio_lines, "doccano": doccano_lines}
