"""Padded arrays for the tasks of one group."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mtl_jax.data.tokens.rows import Rows
from mtl_jax.tasks import Task


class Batch(NamedTuple):
    """K tasks of one group, each with B rows of S sentences padded to L tokens.

    `share` and `weights` are already divided by the totals of the whole step. So every loss is a plain
    sum, which may be split over devices and accumulation steps in any way.
    """

    task: Any  # [K]: rows in the group's parameters.
    tokens: Any  # [K, B, S, L]
    marks: Any  # [K, B, S, L]
    mask: Any  # [K, B, S, L]: real tokens.
    share: Any  # [K, B]: 1 / rows for real rows, 0 for padding.
    starts: Any = None  # [K, B, L]: first tokens of words.
    labels: Any = None  # [K, B], or [K, B, L] for word-level tasks.
    weights: Any = None  # As `labels`: each one's weight in the loss.
    heads: Any = None  # [K, B, L]


def task_batch(task: Task, place: int, rows: Rows, chosen: np.ndarray, size: int, length: int) -> Batch:
    """The `chosen` rows of one task (K = 1), padded to `size` rows. `place` is its row in its group."""
    real = np.arange(size) < len(chosen)
    index = np.zeros(size, np.int64)
    index[: len(chosen)] = chosen
    mask = np.arange(length) < (rows.lengths[index] * real[:, None])[..., None]  # [B, S, L]
    places = (rows.offsets[index][..., None] + np.arange(length))[mask]

    def padded(values: np.ndarray) -> np.ndarray:
        array = np.zeros(mask.shape, values.dtype)
        array[mask] = values[places]
        return array

    share = (real / len(chosen)).astype(np.float32)
    starts = None if rows.starts is None else padded(rows.starts)[:, 0]
    heads = None if rows.heads is None else padded(rows.heads)[:, 0]
    labels = weights = None
    if rows.labels is not None:
        labels = rows.labels[index] if starts is None else padded(rows.labels)[:, 0]
        weights = share if starts is None else (starts / max(starts.sum(), 1)).astype(np.float32)
        if task.class_weights:
            weights = weights * np.array(task.class_weights, np.float32)[labels]
    fields = (np.array(place, np.int32), padded(rows.tokens), padded(rows.marks), mask, share)
    return Batch(*(None if f is None else f[None] for f in (*fields, starts, labels, weights, heads)))


def join_tasks(batches: Sequence[Batch]) -> Batch:
    columns = zip(*batches, strict=True)
    return Batch(*(None if column[0] is None else np.concatenate(column) for column in columns))


def split_rows(batch: Batch, parts: tuple[int, ...]) -> Batch:
    """[K, B, ...] becomes [*parts, K, B / parts, ...]. Rows are dealt in turn, to spread the padding."""

    def split(array: np.ndarray) -> np.ndarray:
        tasks, _, *rest = array.shape
        dealt = array.reshape(tasks, -1, *parts, *rest)
        return np.ascontiguousarray(np.moveaxis(dealt, (0, 1), (len(parts), len(parts) + 1)))

    task = np.broadcast_to(batch.task, (*parts, len(batch.task)))
    return Batch(task, *(None if array is None else split(array) for array in batch[1:]))
