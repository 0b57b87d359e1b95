"""Pads rows into batches, and stacks and splits those for tasks and devices."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from mtl_jax.data.tokens.rows import Rows
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import LABELS
from mtl_jax.tasks import Task


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Bounds:
    """The buckets of which a compiled step's batch fits at least one. It is padded to the last."""

    lengths: tuple[int, ...]
    tokens: tuple[int, ...]  # The most real tokens in each.


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Window:
    """Says that a batch's rows are windows of this many positions, end to end, each padded on its right."""

    length: int


class Batch(NamedTuple):
    """B rows of one task, padded to L tokens. A pair whose texts are read apart has [B, 2, L] for [B, L].

    The weights are already divided by the totals of the whole step. So every loss is a plain sum, which may
    be split over devices and accumulation steps in any way. The types are those that a model sees; until a
    batch reaches a device, NumPy's arrays stand in.
    """

    task: jax.Array  # The task's index in the model's order.
    tokens: jax.Array  # [B, L]
    marks: jax.Array  # [B, L]: letter case, and the second text of a joined pair.
    mask: jax.Array  # [B, L]: real tokens.
    example_weights: jax.Array  # [B]: 1 / rows for real rows, 0 for padding.
    starts: jax.Array | None = None  # [B, L]: first tokens of words.
    targets: dict[str, jax.Array] | None = None  # `Kind.row_targets`: [B, ...], or [B, L, ...] for words.
    label_weights: jax.Array | None = None  # [B] or [B, L]: each label's weight in the loss.
    numbers: jax.Array | None = None  # [B]: each row's number among all of its task's in the step.
    shift: jax.Array | None = None  # [B, L, embedding size]: added to the tokens' vectors.
    shared: dict[str, Any] | None = None  # On joint rows: what `MultiTaskModel.once` keeps for all tasks.
    teacher: jax.Array | None = None  # [B, K]: a teacher's answers.
    teacher_weights: jax.Array | None = None  # [B]: each one's weight in the loss.
    temperature: jax.Array | None = None  # [B]: of distillation.
    buckets: Bounds | None = None  # Under `train.packing`.
    window: Window | None = None  # If the batch has room for long texts.

    @property
    def labels(self) -> jax.Array | None:
        """The targets that `Kind.targets` made, or None if the batch has none."""
        return None if self.targets is None else self.targets[LABELS]


class Located(NamedTuple):
    """Where the tokens of a batch's B rows lie among a task's, for S sequences of n windows each."""

    chosen: np.ndarray  # [B]: the rows, with 0 for a blank one.
    real: np.ndarray  # [B]
    offsets: np.ndarray  # [B, S, n]
    lengths: np.ndarray  # [B, S, n]
    window_length: int

    def token_indices(self) -> np.ndarray:
        """Returns the index in `Rows.tokens` of each real token, in the batch's order."""
        lengths = self.lengths.ravel()
        return (self.offsets.ravel() - (lengths.cumsum() - lengths)).repeat(lengths) + np.arange(
            lengths.sum()
        )

    def take(self, rows: np.ndarray) -> "Located":
        return Located(
            self.chosen[rows], self.real[rows], self.offsets[rows], self.lengths[rows], self.window_length
        )


def locate(
    rows: Rows, chosen: np.ndarray, size: int, length: int, windows: int | None = None, phase: float = 0.5
) -> Located:
    """Finds the tokens of the `chosen` rows, for a batch of `size` rows and `length` positions.

    Args:
        chosen: Indices of `rows`, where -1 gives a blank row.
        windows: Into how many the positions are divided. By default as many as fit.
        phase: From 0 to 1. Of a row with too many windows, it decides which evenly spaced ones are taken.
    """
    index = np.full(size, -1)
    index[: len(chosen)] = chosen
    real, index = index >= 0, np.maximum(index, 0)
    windows = windows or max(1, length // (rows.window_length or length))
    counts, slots = rows.window_counts[index, None], np.arange(windows)
    spaced = np.minimum(((slots + phase) * counts / windows).astype(int), counts - 1)
    taken = rows.first_windows[index, None] + np.where(counts > windows, spaced, slots % counts)
    filled = real[:, None] & (slots < counts)
    lengths = np.minimum(rows.lengths[taken] * filled[..., None], length // windows)
    return Located(index, real, rows.offsets[taken].swapaxes(1, 2), lengths.swapaxes(1, 2), length // windows)


def task_batch(
    task: Task,
    task_index: int,
    rows: Rows,
    chosen: np.ndarray,
    size: int,
    length: int,
    *,
    windows: int | None = None,
    phase: float = 0.5,
) -> Batch:
    """Returns the `chosen` rows as a batch of `size` rows and `length` positions. See `locate`."""
    return part_of_batch(
        task, task_index, rows, locate(rows, chosen, size, length, windows, phase), np.arange(size)
    )


def part_of_batch(task: Task, task_index: int, rows: Rows, whole: Located, numbers: np.ndarray) -> Batch:
    """Returns the rows with these `numbers` of the `whole` batch, weighted as they are in the whole."""
    part = whole.take(numbers)
    index, token_indices, (_, sequences, windows) = part.chosen, part.token_indices(), part.lengths.shape
    mask: Any = np.arange(part.window_length) < part.lengths[..., None]
    mask = mask.reshape(len(index), -1) if sequences == 1 else mask.reshape(len(index), sequences, -1)

    def padded(values: np.ndarray) -> Any:
        array = np.zeros((*mask.shape, *values.shape[1:]), values.dtype)
        array[mask] = values[token_indices]
        return array

    example_weights: Any = (part.real / max(whole.real.sum(), 1)).astype(np.float32)
    starts: Any = None if rows.starts is None else padded(rows.starts)
    batch = Batch(
        cast(Any, np.array(task_index, np.int32)),
        padded(rows.tokens),
        padded(rows.marks).astype(np.int32),  # One type for all rows, so one compiled step.
        mask,
        example_weights,
        starts,
        numbers=cast(Any, numbers.astype(np.int32)),
        window=Window(part.window_length) if windows > 1 else None,
    )
    if rows.targets is None:
        return batch
    targets = jax.tree.map(lambda values: values[index] if starts is None else padded(values), rows.targets)
    weights = example_weights
    if rows.starts is not None:
        weights = (starts / max(rows.starts[whole.token_indices()].sum(), 1)).astype(np.float32)
    if (class_weights := kind_of(task).weights(task, targets[LABELS])) is not None:
        weights = weights * class_weights
    if (soft := rows.soft_targets) is None:
        return batch._replace(targets=targets, label_weights=weights)
    return batch._replace(
        targets=targets,
        label_weights=weights * soft.label_weights[index],
        teacher=cast(Any, soft.targets[index]),
        teacher_weights=example_weights * soft.weights[index],
        temperature=cast(Any, np.full(len(index), soft.temperature, np.float32)),
    )


def join_tasks(batches: Sequence[Batch]) -> Batch:
    """Stacks the batches of K tasks of one group on a leading axis."""
    return jax.tree.map(lambda *arrays: np.stack(arrays), *batches)


def split_rows(batch: Batch, parts: tuple[int, ...]) -> Batch:
    """Splits a batch [K, B, ...] into [*parts, K, B / parts, ...], dealing rows in turn to spread padding."""

    def split(array: np.ndarray) -> np.ndarray:
        tasks, _, *rest = array.shape
        dealt = array.reshape(tasks, -1, *parts, *rest)
        return np.ascontiguousarray(np.moveaxis(dealt, (0, 1), (len(parts), len(parts) + 1)))

    task: Any = np.broadcast_to(batch.task, (*parts, len(batch.task)))
    return jax.tree.map(split, Batch._make((None, *batch[1:])))._replace(task=task)


def fits_bucket(batch: Batch, length: int, tokens: int) -> jax.Array:
    """Returns whether `in_bucket` can cut the batch to `length` positions and `tokens` real tokens."""
    if batch.window and length < 2 * batch.window.length:
        length = min(length, batch.window.length)
    return ~batch.mask[..., length:].any() & (batch.mask.sum() <= tokens)


def in_bucket(batch: Batch, length: int, tokens: int) -> Batch:
    """Returns a batch [K, B, ...] without the padding beyond one of its `buckets`."""
    fields: dict[str, Any] = {
        name: getattr(batch, name)[..., :length] for name in ("tokens", "marks", "mask")
    }
    if batch.starts is not None:
        of_words = {name: getattr(batch, name) for name in ("starts", "targets", "label_weights")}
        fields |= jax.tree.map(lambda array: array[:, :, :length], of_words)
    window = batch.window if batch.window and length >= 2 * batch.window.length else None
    return batch._replace(**fields, buckets=Bounds((length,), (tokens,)), window=window)
