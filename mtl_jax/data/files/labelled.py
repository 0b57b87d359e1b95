"""One file as one task's examples."""

import collections
import dataclasses
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from mtl_jax.config import TaskConfig
from mtl_jax.data.examples import Examples
from mtl_jax.data.files.columns import Expected
from mtl_jax.data.files.labels import spell_as
from mtl_jax.data.files.notes import listing, option
from mtl_jax.data.files.reader import read_file
from mtl_jax.data.files.reading import WORD_KINDS, Reading, read_as
from mtl_jax.errors import UserError
from mtl_jax.kinds import KINDS
from mtl_jax.tasks import Task

TREEBANK_VIEWS = {
    "pos": Expected((), False, (("upos", "tagging"),)),
    "parse": Expected((), False, (("deprel", "parsing"),)),
}


def read_examples(path: str | Path, settings: TaskConfig | None = None) -> Examples:
    """The texts and the one label column of a file. `settings` override what would be worked out."""
    return _one_task(read_file(path, settings or TaskConfig()))


def read_unlabelled(path: str | Path, settings: TaskConfig | None = None) -> Examples:
    """The texts of every row, whether or not the file has labels."""
    settings = (settings or TaskConfig()).model_copy(update={"label": None})
    reading = read_file(path, settings, labelled=False)
    reading.notes.warn()
    return reading.examples(None)


def read_treebank(path: str | Path, column: Literal["pos", "parse"]) -> Examples:
    """The universal POS tags, or the relations and heads, of a CoNLL-U or CoNLL-X file."""
    return _one_task(read_file(path, TaskConfig(), TREEBANK_VIEWS[column]))


def read_labelled(path: str | Path, task: Task, settings: TaskConfig | None = None) -> Examples:
    """A file to score a trained task on, with its labels spelled as the task's."""
    examples = _one_task(read_file(path, settings or TaskConfig(), expected_for(task)))
    return respell(examples, task.kind, task.labels)


def expected_for(task: Task) -> Expected:
    return Expected(task.text_columns, task.pair, ((task.label_column, task.kind),))


def label_set(labels: Iterable, kind: str) -> set[str]:
    """The classes or tags among `labels`."""
    return set(_classes((label for label in labels if label is not None), kind))


def describe_labels(kind: str, examples: Examples) -> dict[str, Any]:
    """For `inspect`: how often each class occurs, or the range of the scores."""
    labels = examples.labels or ()
    about: dict[str, Any] = {"rows": len(examples), "kind": kind, "labels": None}
    if read_as(kind) == "regression":
        mean = statistics.mean(labels) if max(map(abs, labels)) > 1e300 else statistics.fmean(labels)
        about["scores"] = {"min": min(labels), "mean": mean, "max": max(labels)}
    else:
        about["labels"] = dict(sorted(collections.Counter(_classes(labels, kind)).items()))
    return about


def _classes(labels: Iterable, kind: str) -> Iterable[str]:
    if read_as(kind) in (*WORD_KINDS, "multilabel"):
        return (tag for tags in labels for tag in tags)
    if read_as(kind) is None:
        return KINDS[kind]().classes(labels)
    return () if read_as(kind) == "regression" else labels


def respell(examples: Examples, kind: str, known: Iterable[str]) -> Examples:
    """The examples, with labels that differ from known ones only in their spelling made the same."""
    labels = examples.labels or ()
    spelling = spell_as(label_set(labels, kind), known)
    if read_as(kind) is None or all(label == spelled for label, spelled in spelling.items()):
        return examples
    if read_as(kind) in WORD_KINDS:
        return dataclasses.replace(examples, labels=[[spelling[tag] for tag in tags] for tags in labels])
    if read_as(kind) == "multilabel":
        sets = [tuple(sorted({spelling[label] for label in row})) for row in labels]
        return dataclasses.replace(examples, labels=sets)
    return dataclasses.replace(examples, labels=[spelling[label] for label in labels])


def no_labels(reading: Reading) -> UserError:
    columns = reading.notes.decisions.get("columns")
    among = f" among its columns {listing(columns)}" if columns else ""
    one_column = (
        f" If it has several columns, give the {option('separator')}." if len(columns or "ab") < 2 else ""
    )
    return UserError(
        f"{reading.notes.path}: found no labels{among}. Name them with {option('label')}.{one_column}"
    )


def _one_task(reading: Reading) -> Examples:
    if not reading.targets:
        raise no_labels(reading)
    if len(reading.targets) > 1:
        raise UserError(
            f"{reading.notes.path} has several label columns: "
            f"{listing([target.column for target in reading.targets])}. Choose one with {option('label')}."
        )
    reading.notes.warn()
    return reading.examples(reading.targets[0])
