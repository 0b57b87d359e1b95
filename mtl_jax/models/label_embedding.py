"""Mechanism C, the label embedding (Li et al., Eq. 18 and 19): one softmax over the labels of all tasks."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mtl_jax.data.batches import Batch
from mtl_jax.errors import UserError
from mtl_jax.kinds import kind_of
from mtl_jax.layers.pooling import EXCLUDED
from mtl_jax.models.base import MultiTaskModel
from mtl_jax.models.hard_sharing import HardSharing
from mtl_jax.tasks import Task

_TASK_ODDS = 99  # With an offset, a task's own labels start with 99% of the probability.


class LabelEmbedding(nn.Module):
    """An output layer in which all tasks' labels lie side by side and are never merged by name."""

    anchors: tuple[tuple[float, ...], ...]  # By task: the evenly spaced targets that its labels stand for.
    # How many towers the states are summed over. They are then so large that a few steps on the matrix would
    # undo the offsets. So it starts as a usual head does, and moves that many times more slowly.
    towers: int | None = None

    @nn.compact
    def __call__(
        self, pooled: jax.Array, batch: Batch, task: Task, offset: jax.Array | None = None
    ) -> tuple[Any, jax.Array | None]:
        """Returns the task's outputs from pooled states [B, 2W], and its losses [B] or None without labels.

        A classification's outputs are its own slice of the log-probabilities, which a softmax renormalises.
        `offset` [all labels] is the task's learned one, which starts at 0. None gives Eq. 18 as printed.
        """
        kind, sizes = kind_of(task), np.array([len(targets) for targets in self.anchors])
        spread = self.towers / pooled.shape[-1] ** 0.5 if self.towers else 0.02
        kernel = self.param("kernel", nn.initializers.normal(spread), (pooled.shape[-1], int(sizes.sum())))
        kernel = kernel / (self.towers or 1)
        bias = self.param("bias", nn.initializers.zeros, (int(sizes.sum()),))
        if offset is not None:
            # Without it the states must first tell the softmax their task, and saturate to do so.
            head_start = np.log(_TASK_ODDS * (sizes.sum() - sizes) / np.maximum(sizes, 1))
            owners = np.repeat(np.arange(len(sizes)), sizes)
            bias += offset + jnp.where(owners == batch.task, head_start[owners], 0)
        log_probs = jax.nn.log_softmax(pooled @ kernel + bias[None])

        # Tasks that share a compiled step have slices as wide as the widest of them.
        steps = jnp.arange(len(kind.anchors(task)))
        start, size = jnp.array([sizes.cumsum() - sizes, sizes])[:, batch.task]
        task_log_probs = jnp.where(
            (steps < size)[None], jnp.take(log_probs, start + steps, axis=1, mode="clip"), EXCLUDED
        )
        first, second = jnp.array([targets[:2] or (0, 1) for targets in self.anchors])[batch.task]
        anchors = first + (second - first) * steps
        outputs = kind.from_anchors(task_log_probs, anchors)
        if batch.labels is None:
            return outputs, None
        return outputs, -(split_between_anchors(batch.labels, anchors) * task_log_probs).sum(-1)


def joined_labels(model: MultiTaskModel) -> list[dict[str, float]]:
    """Returns each main task's labels in the joint softmax. See `Kind.anchors`."""
    return [kind_of(task).anchors(task) for task in model.main_tasks]


def require_two_tasks(model: MultiTaskModel) -> None:
    if sum(map(bool, joined_labels(model))) < 2:
        raise UserError(
            "Mechanism C joins the labels of sentence-level tasks. Give it two or more, or leave C out."
        )


def embedded_head(
    model: MultiTaskModel,
    features: jax.Array,
    batch: Batch,
    task: Task,
    offsets: bool,
    towers: int | None = None,
) -> tuple[Any, jax.Array | None]:
    """Does what `MultiTaskModel.head` does, by the label embedding if the task has labels in it."""
    if task.auxiliary or not kind_of(task).anchors(task):
        return MultiTaskModel.head(model, features, batch, task)
    anchors, offset = tuple(tuple(labels.values()) for labels in joined_labels(model)), None
    layer = LabelEmbedding(anchors, towers, name="label_embedding")
    if offsets:
        offset = model.own_param(task, "label_offset", nn.initializers.zeros, (sum(map(len, anchors)),))
    return layer(features, batch, task, offset)


class EmbeddedLabels(HardSharing):
    """One shared encoder under the label embedding, as its originators have it (Augenstein et al. 2018).

    Attributes:
        label_offsets: Whether the joint softmax is told which task it serves.
    """

    label_offsets: bool = True

    reuses_passes = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_two_tasks(self)

    def head(self, features: jax.Array, batch: Batch, task: Task) -> tuple[Any, jax.Array | None]:
        if task.pretrained_head:
            return super().head(features, batch, task)
        return embedded_head(self, features, batch, task, self.label_offsets)


def label_vectors(model: MultiTaskModel, params: Any) -> tuple[list[str], np.ndarray]:
    """Returns the names of all tasks' labels, and their embeddings [labels, width]."""
    pairs = zip(model.main_tasks, joined_labels(model), strict=True)
    names = [f"{task.name}: {label}" for task, labels in pairs for label in labels]
    return names, params["label_embedding"]["kernel"].T


def split_between_anchors(targets: jax.Array, anchors: jax.Array) -> jax.Array:
    """Returns distributions [B, A] on each target's two nearest anchors, whose means are the targets [B]."""
    return jax.nn.relu(1 - jnp.abs(targets[:, None] - anchors[None]) / (anchors[1] - anchors[0]))
