"""Rows as padded arrays."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mtl_jax.data.tokens.rows import Rows
from mtl_jax.kinds import kind_of
from mtl_jax.tasks import Task


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Bounds:
    """What a compiled step may count on: its batch fits one of these buckets. The last is as it is padded."""

    lengths: tuple[int, ...]
    tokens: tuple[int, ...]  # The most real ones.


class Batch(NamedTuple):
    """B rows of one task, padded to L tokens. A pair whose texts are read apart has [B, 2, L] for [B, L].

    The weights are already divided by the totals of the whole step. So every loss is a plain sum, which may
    be split over devices and accumulation steps in any way.
    """

    task: Any  # The task's place in the model's order. In a compiled step it is traced.
    tokens: Any  # [B, L]
    marks: Any  # [B, L]: letter case, and the second text of a joined pair.
    mask: Any  # [B, L]: real tokens.
    example_weights: Any  # [B]: 1 / rows for real rows, 0 for padding.
    starts: Any = None  # [B, L]: first tokens of words.
    labels: Any = None  # [B, ...], or [B, L] for word-level tasks.
    label_weights: Any = None  # [B] or [B, L]: each label's weight in the loss.
    heads: Any = None  # [B, L]
    numbers: Any = None  # [B]: each row's number among all of its task's in the step.
    shift: Any = None  # [B, L, embedding size]: added to the tokens' vectors.
    shared: Any = None  # Of joint rows: a dict, in which `MultiTaskModel.once` keeps what all tasks reuse.
    teacher: Any = None  # [B, K]: a teacher's answers.
    teacher_weights: Any = None  # [B]: each one's weight in the loss.
    temperature: Any = None  # [B]: of distillation.
    buckets: Any = None  # `Bounds`, under `train.packing`.


def task_batch(task: Task, place: int, rows: Rows, chosen: np.ndarray, size: int, length: int) -> Batch:
    """The `chosen` rows, padded to `size` rows. A row of -1 is blank. `place` is the task's in the model."""
    index = np.full(size, -1)
    index[: len(chosen)] = chosen
    real, index = index >= 0, np.maximum(index, 0)
    mask = np.arange(length) < (rows.lengths[index] * real[:, None])[..., None]  # [B, texts, L]
    places = (rows.offsets[index][..., None] + np.arange(length))[mask]
    mask = mask[:, 0] if mask.shape[1] == 1 else mask

    def padded(values: np.ndarray) -> np.ndarray:
        array = np.zeros(mask.shape, values.dtype)
        array[mask] = values[places]
        return array

    example_weights = (real / max(real.sum(), 1)).astype(np.float32)
    starts = None if rows.starts is None else padded(rows.starts)
    heads = None if rows.heads is None else padded(rows.heads)
    labels = weights = None
    if rows.labels is not None:
        labels = rows.labels[index] if starts is None else padded(rows.labels)
        weights = example_weights if starts is None else (starts / max(starts.sum(), 1)).astype(np.float32)
        if (of_classes := kind_of(task).weights(task, labels)) is not None:
            weights = weights * of_classes
    inputs = (padded(rows.tokens), padded(rows.marks), mask)
    numbers = np.arange(size, dtype=np.int32)
    batch = Batch(
        np.array(place, np.int32), *inputs, example_weights, starts, labels, weights, heads, numbers
    )
    if rows.lessons is None:
        return batch
    return batch._replace(
        label_weights=weights * rows.lessons.label_weights[index],
        teacher=rows.lessons.targets[index],
        teacher_weights=example_weights * rows.lessons.weights[index],
        temperature=np.full(size, rows.lessons.temperature, np.float32),
    )


def join_tasks(batches: Sequence[Batch]) -> Batch:
    """The batches of K tasks of one group, on a leading axis."""
    return Batch(*(None if column[0] is None else np.stack(column) for column in zip(*batches, strict=True)))


def split_rows(batch: Batch, parts: tuple[int, ...]) -> Batch:
    """[K, B, ...] becomes [*parts, K, B / parts, ...]. Rows are dealt in turn, to spread the padding."""

    def split(array: np.ndarray) -> np.ndarray:
        tasks, _, *rest = array.shape
        dealt = array.reshape(tasks, -1, *parts, *rest)
        return np.ascontiguousarray(np.moveaxis(dealt, (0, 1), (len(parts), len(parts) + 1)))

    task = np.broadcast_to(batch.task, (*parts, len(batch.task)))
    return Batch(task, *(None if array is None else split(array) for array in batch[1:]))


def in_bucket(batch: Batch, bucket: int) -> Batch:
    """A batch [K, B, ...] that fits this one of its `buckets`, with no more padding than that has."""
    length, tokens = batch.buckets.lengths[bucket], batch.buckets.tokens[bucket]
    cut = {name: getattr(batch, name)[..., :length] for name in ("tokens", "marks", "mask")}
    if batch.starts is not None:
        of_words = {name: getattr(batch, name) for name in ("starts", "labels", "label_weights", "heads")}
        cut |= jax.tree.map(lambda array: array[:, :, :length], of_words)
    return batch._replace(**cut, buckets=Bounds((length,), (tokens,)))
