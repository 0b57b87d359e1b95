"""Derives a task's labels, metrics and weights from its training rows and its settings."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from mtl_jax.config import TaskConfig
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.errors import UserError, suggest
from mtl_jax.kinds import KINDS, has_other_heads, kind_of
from mtl_jax.metrics import is_registered
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)


def describe_task(
    name: str, data: TaskData, settings: TaskConfig, options: Mapping[str, Any] | None = None
) -> Task:
    """Returns the `Task` that describes `data`. `options` is `config.options`."""
    task = Task(
        name,
        data.kind,
        data.pair,
        weight=settings.weight,
        text_columns=data.text_columns,
        label_column=data.label_column,
        options=(*KINDS.options(data.kind, options or {}).items(), *_head(name, data, settings)),
    )
    kind = kind_of(task)
    task = kind.describe(task, data.splits["train"].labels or (), settings)
    for split, examples in data.splits.items():
        if split != "train":
            warn_of_unseen_labels(task, examples, split)

    metrics = tuple(dict.fromkeys([*data.metrics, *kind.metrics(task.labels)]))
    deciding = settings.metric or metrics[0]
    if deciding not in metrics and not is_registered(deciding):
        raise UserError(f"tasks.{name}.metric: {deciding!r} does not apply. {suggest(deciding, metrics)}")
    return dataclasses.replace(task, metrics=tuple(dict.fromkeys([deciding, *metrics])))


def _head(name: str, data: TaskData, settings: TaskConfig) -> list[tuple[str, str]]:
    """Returns the task's `head` option. Of an entry's several tasks, only those that can take it get it."""
    if settings.head == "softmax":
        return []
    if has_other_heads(data.kind):
        return [("head", settings.head)]
    if data.source is None:
        raise UserError(f"{name} is a {data.kind} task, and a CRF is for tagging. Remove tasks.{name}.head.")
    return []


def unseen_labels(task: Task, examples: Examples) -> list[str]:
    """Returns the labels of `examples` that the task's training rows lack, sorted."""
    return sorted(set(kind_of(task).classes(examples.labels or ())) - set(task.labels))


def warn_of_unseen_labels(task: Task, examples: Examples, where: str) -> None:
    """Logs a warning if `examples` have labels that training lacks. `where` names their split or file."""
    if unseen := unseen_labels(task, examples):
        shown = ", ".join(map(repr, unseen[:5]))
        if len(unseen) > 5:
            shown += ", ..."
        logger.warning(
            f"{task.name}: {where} has labels that training lacks ({shown}). They count as errors."
        )
