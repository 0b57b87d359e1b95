"""One file as one task's examples."""

import collections
import dataclasses
import statistics
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from mtl_jax.config import TaskConfig
from mtl_jax.data.examples import Examples
from mtl_jax.data.files.columns import Expected
from mtl_jax.data.files.labels import spell_as
from mtl_jax.data.files.notes import listing, option
from mtl_jax.data.files.reader import read_file
from mtl_jax.data.files.reading import WORD_KINDS, Reading, Target, read_as, relabel
from mtl_jax.errors import UserError
from mtl_jax.kinds import KINDS
from mtl_jax.tasks import Task

TREEBANK_VIEWS = {
    "pos": Expected((), False, (("upos", "tagging"),)),
    "parse": Expected((), False, (("deprel", "parsing"),)),
}


def read_examples(path: str | Path, settings: TaskConfig | None = None) -> Examples:
    """Returns the texts and the one label column of a file.

    Args:
        path: A file in any format that training reads.
        settings: Keys such as `label` or `separator`, which override what would be worked out.

    Example:
        read_examples("reviews.csv", TaskConfig(label="stars")).labels
    """
    return _one_task(read_file(path, settings or TaskConfig()))


def read_unlabelled(path: str | Path, settings: TaskConfig | None = None) -> Examples:
    """Returns the texts of every row, whether or not the file has labels."""
    settings = (settings or TaskConfig()).model_copy(update={"label": None})
    reading = read_file(path, settings, labelled=False)
    reading.notes.warn()
    return reading.examples(None)


def read_treebank(path: str | Path, column: Literal["pos", "parse"]) -> Examples:
    """Returns the universal POS tags, or the relations and heads, of a CoNLL-U or CoNLL-X file."""
    return _one_task(read_file(path, TaskConfig(), TREEBANK_VIEWS[column]))


def read_labelled(path: str | Path, task: Task, settings: TaskConfig | None = None) -> Examples:
    """Returns a file's examples for scoring a trained task, with the labels spelled as the task's."""
    return read_task_column(path, task, settings)[1]


def read_task_column(path: str | Path, task: Task, settings: TaskConfig | None) -> tuple[str, Examples]:
    """Returns the name of the label column that `read_labelled` takes, and its examples."""
    reading = read_file(path, settings or TaskConfig(), expected_for(task))
    for target in reading.targets:
        follow_training(target, task.labels)
    examples = respell(_one_task(reading), task.kind, task.labels)
    return reading.targets[0].column, examples


def follow_training(target: Target, known: Collection[str], names: Sequence[str] = ()) -> None:
    """Rewrites the target's classes as numbers or as names, whichever the training rows had.

    `known` are the training classes, and `names` the training file's class names by number.
    """
    if not (target.names or names) or label_set(target.labels, target.kind) <= set(known):
        return
    if not target.names:
        target.labels = relabel(target.labels, target.kind, {str(at): name for at, name in enumerate(names)})
    elif not names and all(map(str.isdigit, set(known) - {"-1"})):
        numbers = {name: str(at) for at, name in enumerate(target.names)}
        target.labels = relabel(target.labels, target.kind, numbers)


def expected_for(task: Task) -> Expected:
    """Returns the columns and classes that a trained task expects of a file."""
    return Expected(task.text_columns, task.pair, ((task.label_column, task.kind),), (task.labels,))


def label_set(labels: Iterable, kind: str) -> set[str]:
    """Returns the classes or tags among `labels`."""
    return set(_classes((label for label in labels if label is not None), kind))


def describe_labels(kind: str, examples: Examples) -> dict[str, Any]:
    """Returns how often each class occurs, or the range of the scores, for `inspect`."""
    labels = examples.labels or ()
    about: dict[str, Any] = {"rows": len(examples), "kind": kind, "labels": None}
    if read_as(kind) == "regression":
        mean = statistics.mean(labels) if max(map(abs, labels)) > 1e300 else statistics.fmean(labels)
        about["scores"] = {"min": min(labels), "mean": mean, "max": max(labels)}
    else:
        about["labels"] = dict(sorted(collections.Counter(_classes(labels, kind)).items()))
    if read_as(kind) == "multilabel":
        about["labels_per_row"] = dict(sorted(collections.Counter(map(len, labels)).items()))
    return about


def _classes(labels: Iterable, kind: str) -> Iterable[str]:
    if read_as(kind) in (*WORD_KINDS, "multilabel"):
        return (tag for tags in labels for tag in tags)
    if read_as(kind) is None:
        return KINDS[kind]().classes(labels)
    return labels if read_as(kind) == "classification" else ()


def respell(examples: Examples, kind: str, known: Iterable[str]) -> Examples:
    """Returns the examples, with labels that differ from known ones only in their spelling made the same."""
    labels = examples.labels or ()
    spelling = spell_as(label_set(labels, kind), known)
    if read_as(kind) is None or all(label == spelled for label, spelled in spelling.items()):
        return examples
    return dataclasses.replace(examples, labels=relabel(labels, kind, spelling))


def no_labels(reading: Reading) -> UserError:
    """Returns the error for a file that has no labels, with the likely cure."""
    notes = reading.notes
    columns = notes.decisions.get("columns")
    name_them = option("label")
    if blank := [r for r in notes.remarks if r.endswith("holds no labels.") or "no label, in" in r]:
        return UserError(f"{notes.path} is unlabelled: {blank[0]} Or name another column with {name_them}.")
    among = f" among its columns {listing(columns)}" if columns else ""
    message = f"{notes.path}: found no labels{among}. Name them with {name_them}."
    if columns and len(columns) == 1:
        message += (
            f" If it has several columns, give the {option('separator')}. If each line begins with its "
            f"label, give label-first to {option('format')}."
        )
    return UserError(message)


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
