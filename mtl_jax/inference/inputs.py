"""Checks the inputs that a program gives a model, and turns them into examples."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mtl_jax.config.tables import column, column_names, plain
from mtl_jax.data.examples import Examples
from mtl_jax.data.tokens.words import split_words
from mtl_jax.errors import UserError
from mtl_jax.kinds.ranking import joined_candidates
from mtl_jax.tasks import Task

# A text, a pair of texts, the words of a sentence to tag, or a question with its context or candidates.
Input = str | Sequence[Any] | Mapping[str, Any]
Checked = str | Sequence[str]  # An input in which a question and its context or candidates are a pair.


def each_input(inputs: Any, tasks: Sequence[Task]) -> Iterator[Checked]:
    """Yields the checked inputs of any iterable, or the texts in each row of a table in memory."""
    if isinstance(inputs, str):
        raise UserError("Inputs come as a list. Put a single text in a list.")
    if (names := column_names(inputs)) is not None:
        columns = [column(inputs, name) for name in _text_columns(names, tasks)]
        inputs = zip(*columns, strict=True) if columns[1:] else columns[0]
    elif not isinstance(inputs, Iterable) or getattr(inputs, "ndim", 1) == 0:
        raise UserError(f"Inputs come as a list of texts or as a table, not as {reprlib.repr(inputs)}.")
    for at, item in enumerate(map(plain, inputs)):
        item = _as_pair(item)
        is_sequence = isinstance(item, list | tuple | np.ndarray)
        if not isinstance(item, str) and not (is_sequence and all(isinstance(part, str) for part in item)):
            raise UserError(
                f"An input must be a text, a pair of texts or a list of words, not {reprlib.repr(item)}. "
                f"Mend the one at position {at}. A missing text can be given as ''."
            )
        yield item


def _as_pair(item: Any) -> Any:
    """Returns a text with its candidates, or a question with its context, as a pair of texts."""
    for keys in (("text", "candidates"), ("question", "context")):
        if isinstance(item, dict) and set(keys) <= item.keys():
            item = [item[key] for key in keys]
    is_pair = isinstance(item, list | tuple) and len(item) == 2
    if (
        is_pair
        and isinstance(listed := plain(item[1]), list | tuple)
        and all(isinstance(text, str) for text in listed)
    ):
        return item[0], joined_candidates(listed)
    return item


def _text_columns(names: list[Any], tasks: Sequence[Task]) -> list[Any]:
    """Returns a table's columns of texts: those that the tasks were trained on, or else all it has."""
    trained = {task.text_columns for task in tasks}
    if len(trained) == 1 and (columns := trained.pop()) and set(columns) <= set(names):
        return list(columns)
    if any(len(names) == 1 + task.pair for task in tasks):
        return names
    wanted = "two columns" if all(task.pair for task in tasks) else "column"
    raise UserError(
        f"The table has the columns {reprlib.repr(names)}. Give only the {wanted} with the texts."
    )


def chunks(inputs: Iterable[Checked], rows: int, characters: int) -> Iterator[list[Checked]]:
    """Yields lists of inputs, each of which ends at `rows` inputs or once it exceeds `characters`."""
    chunk: list[Checked] = []
    size = 0
    for item in inputs:
        chunk.append(item)
        size += len(item) if isinstance(item, str) else sum(map(len, item))
        if len(chunk) == rows or size > characters:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def as_examples(task: Task, inputs: list[Checked], beside_tagger: bool = False) -> Examples:
    """Returns inputs as a task's unlabelled examples.

    With `beside_tagger`, a task that labels whole texts also takes a tagger's lists of words.
    """
    if task.word_level:
        return Examples([split_words(item) if isinstance(item, str) else list(item) for item in inputs])
    if beside_tagger and not task.pair:
        return Examples([item.strip() if isinstance(item, str) else " ".join(item) for item in inputs])
    rows = [[item] if isinstance(item, str) else item for item in inputs]
    if any(len(row) != 1 + task.pair for row in rows):
        raise UserError(f"Task {task.name} takes {'two texts' if task.pair else 'one text'} per input.")
    return Examples([row[0] for row in rows], seconds=[row[1] for row in rows] if task.pair else None)
