"""A task's labels, metrics and weights, from its training rows and its settings."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Iterable

import numpy as np

from mtl_jax.config import TaskConfig
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.errors import UserError, suggest
from mtl_jax.metrics import default_metrics
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)


def describe_task(name: str, data: TaskData, settings: TaskConfig) -> Task:
    task = Task(
        name,
        data.kind,
        data.pair,
        weight=settings.weight,
        text_columns=data.text_columns,
        label_column=data.label_column,
    )
    train = data.splits["train"]
    if task.kind == "regression":
        if settings.class_weights:
            raise UserError(f"{name} is a regression task. Remove tasks.{name}.class_weights.")
        task = _with_range(task, np.asarray(train.labels, float))
    else:
        task = _with_labels(task, collections.Counter(all_labels(task, train)), settings)
        for split, examples in data.splits.items():
            if split != "train":
                warn_of_unseen_labels(task, examples, split)

    metrics = tuple(dict.fromkeys([*data.metrics, *default_metrics(task.kind, task.labels)]))
    deciding = settings.metric or metrics[0]
    if deciding not in metrics:
        raise UserError(f"tasks.{name}.metric: {deciding!r} does not apply. {suggest(deciding, metrics)}")
    return dataclasses.replace(task, metrics=tuple(dict.fromkeys([deciding, *metrics])))


def all_labels(task: Task, examples: Examples) -> Iterable:
    """One per example, or per word."""
    return itertools.chain.from_iterable(examples.labels or ()) if task.word_level else examples.labels or ()


def unseen_labels(task: Task, examples: Examples) -> list[str]:
    return sorted(set(all_labels(task, examples)) - set(task.labels)) if task.labels else []


def warn_of_unseen_labels(task: Task, examples: Examples, where: str) -> None:
    if unseen := unseen_labels(task, examples):
        shown = ", ".join(map(repr, unseen[:5])) + ", ..." * (len(unseen) > 5)
        logger.warning(
            f"{task.name}: {where} has labels that training lacks ({shown}). They count as errors."
        )


def _with_range(task: Task, targets: np.ndarray) -> Task:
    low, high = float(targets.min()), float(targets.max())
    if low == high:
        raise UserError(f"{task.name}: every training score is {low:g}. Check tasks.{task.name}.label.")
    return dataclasses.replace(task, mean=float(targets.mean()), std=float(targets.std()), low=low, high=high)


def _with_labels(task: Task, counts: collections.Counter[str], settings: TaskConfig) -> Task:
    labels, key = tuple(sorted(counts)), f"tasks.{task.name}"
    if len(labels) < 2:
        raise UserError(f"{task.name}: every training label is {labels[0]!r}. Check {key}.label.")
    given = settings.class_weights
    for label in [settings.positive, *(given if isinstance(given, dict) else ())]:
        if label is not None and label not in labels:
            raise UserError(f"{key}: {label!r} is not a training label. {suggest(label, labels)}")
    weights: tuple[float, ...] = ()
    if given == "balanced":
        weights = tuple(counts.total() / len(labels) / counts[label] for label in labels)
    elif isinstance(given, dict):
        weights = tuple(given.get(label, 1.0) for label in labels)
    positive = settings.positive or (labels[-1] if len(labels) == 2 else None)
    return dataclasses.replace(task, labels=labels, class_weights=weights, positive=positive)
