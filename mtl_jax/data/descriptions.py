"""What the labels themselves say, as further training rows: their descriptions, or else their names."""

import collections
import dataclasses
import logging

import regex

from mtl_jax.config import TaskConfig
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.errors import UserError, suggest
from mtl_jax.kinds import kind_of
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

_WORD = regex.compile(r"\p{Lu}?[\p{Ll}\p{M}]+|\p{Lu}+(?!\p{Ll})|[\p{L}\p{M}]+")  # It parts camelCase too.


def with_descriptions(task: Task, data: TaskData, settings: TaskConfig) -> Task:
    """Returns `task` with the descriptions that its settings give. Those may name labels without rows."""
    kind, key = kind_of(task), f"tasks.{data.source or task.name}.descriptions"
    if not settings.descriptions:
        return task
    if not labels_single_texts(task):
        if data.source:  # They are for another column of the file.
            return task
        raise UserError(f"{key}: only the classes or label sets of single texts can be described.")
    if blank := [label for label, text in settings.descriptions.items() if not text.strip()]:
        raise UserError(f"{key}: the description of {blank[0]!r} is empty. Write one, or leave it out.")
    trained = set(kind.classes(data.splits["train"].labels or ()))
    described = settings.descriptions
    if data.source:  # Of several columns, each takes the labels that it has in some split.
        present = {label for split in data.splits.values() for label in kind.classes(split.labels or ())}
        described = {label: text for label, text in described.items() if label in present}
    for label in sorted(described.keys() - trained):
        logger.warning(
            f"{task.name}: {label!r} has no training rows, so it is learnt from its description alone. "
            f"{suggest(label, sorted(trained))}"
        )
    return dataclasses.replace(task, descriptions=tuple(described.items()))


def description_rows(task: Task) -> Examples:
    """Returns a labelled row for each label that the user described."""
    return _rows(task, dict(task.descriptions))


def name_rows(task: Task) -> Examples:
    """Returns a row for each other label whose name holds words, such as `card declined`.

    Names that differ only in a number, such as `c3` or `LABEL_1`, say nothing and give no row.
    """
    if not labels_single_texts(task):
        return _rows(task, {})
    texts = {label: " ".join(_WORD.findall(label)).lower() for label in task.labels}
    uses, described = collections.Counter(texts.values()), dict(task.descriptions)
    telling = {label: text for label, text in texts.items() if text and uses[text] == 1}
    return _rows(task, {label: text for label, text in telling.items() if label not in described})


def labels_single_texts(task: Task) -> bool:
    """Returns whether the task gives classes or label sets to texts that are not pairs."""
    return not task.pair and kind_of(task).label_of("") is not None


def _rows(task: Task, texts: dict[str, str]) -> Examples:
    return Examples(list(texts.values()), [kind_of(task).label_of(label) for label in texts])
