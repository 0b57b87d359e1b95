"""Derives a task's labels, metrics and weights from its training rows and its settings."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from typing import Any

from mtl_jax.config import Config, TaskConfig
from mtl_jax.data.descriptions import with_descriptions
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.data.shared_heads import SharedHead
from mtl_jax.data.tokens.words import usual_length
from mtl_jax.errors import UserError, suggest
from mtl_jax.kinds import KINDS, has_other_heads, kind_of
from mtl_jax.kinds.tags import marks_spans
from mtl_jax.metrics import is_registered
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)


def describe_task(
    name: str,
    data: TaskData,
    settings: TaskConfig,
    config: Config | None = None,
    head: SharedHead | None = None,
) -> Task:
    """Returns the `Task` that describes `data`, under its `settings` and those of the whole config."""
    config, labels = config or Config(), head.labels if head else data.splits["train"].labels or ()
    if settings.head == "crf" and not has_other_heads(data.kind) and data.source is None:
        raise UserError(f"{name} is a {data.kind} task, and a CRF is for tagging. Remove tasks.{name}.head.")
    task = Task(
        name,
        data.kind,
        data.pair,
        weight=settings.weight,
        rate=settings.rate,
        shared_head=head.name if head else None,
        text_columns=data.text_columns,
        label_column=data.label_column,
        options=tuple(KINDS.options(data.kind, config.options).items()),
    )
    task = with_head(task, labels, settings.head, config.model.valid_tags)
    kind = kind_of(task)
    task = with_descriptions(task, data, settings)
    task = kind.describe(task, [*labels, *(kind.label_of(label) for label, _ in task.descriptions)], settings)
    if kind.word_level and config.data.long_texts == "windows":
        task = dataclasses.replace(task, usual_words=usual_length(data.splits["train"].texts))
    for split, examples in data.splits.items():
        if split != "train":
            warn_of_unseen_labels(task, examples, split)

    metrics = tuple(dict.fromkeys([*data.metrics, *kind.metrics(task.labels)]))
    deciding = settings.metric or metrics[0]
    if deciding not in metrics and not is_registered(deciding):
        raise UserError(f"tasks.{name}.metric: {deciding!r} does not apply. {suggest(deciding, metrics)}")
    return dataclasses.replace(task, metrics=tuple(dict.fromkeys([deciding, *metrics])))


def with_head(task: Task, labels: Sequence[Any], head: str, valid_tags: bool) -> Task:
    """Returns a tagger with the option `head`, which a softmax that decodes each word alone goes without."""
    if not has_other_heads(task.kind):
        return task
    spans = marks_spans(set(itertools.chain.from_iterable(labels)))
    options = tuple(option for option in task.options if option[0] != "head")
    if head == "crf" or (head == "auto" and spans):
        options += (("head", "crf"),)
    elif spans and valid_tags:
        options += (("head", "softmax"),)
    return dataclasses.replace(task, options=options)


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
