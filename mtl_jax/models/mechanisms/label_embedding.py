"""C: label embedding (Eq. 18 and 19). One softmax over the labels of all sentence-level tasks."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.config import Config
from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.errors import UserError
from mtl_jax.models.heads import Head, Outputs, own_classes, weighted_sum
from mtl_jax.models.mechanisms.base import Mechanism
from mtl_jax.models.parts import Params, Part, example
from mtl_jax.tasks import Task

if TYPE_CHECKING:
    from mtl_jax.models.towers import TowerNetwork

ANCHORS = 6  # Stand in for the labels of a regression task.


@dataclasses.dataclass(frozen=True)
class LabelEmbedding(Mechanism):
    starts: tuple[int, ...]  # Each main task's first output, and lastly the number of outputs.
    ranges: tuple[tuple[float, float], ...]  # Each main task's lowest and highest standardised target.

    @classmethod
    def build(cls, config: Config, tasks: Sequence[Task]) -> Self:
        if sum(not task.word_level for task in tasks) < 2:
            raise UserError(
                "Mechanism C joins the labels of sentence-level tasks. Give it two or more, or leave C out."
            )
        sizes = [0 if task.word_level else len(task.labels) or ANCHORS for task in tasks]
        ranges = (((task.low - task.mean) / task.std, (task.high - task.mean) / task.std) for task in tasks)
        return cls((0, *itertools.accumulate(sizes)), tuple(ranges))

    def head(self, network: "TowerNetwork", usual: Head) -> Head:
        if usual.group.word_level:
            return usual
        readers = tuple(group for group in network.main_groups if not group.word_level)
        return JointHead(usual.group, usual.width, self, readers)


@dataclasses.dataclass(frozen=True)
class JointHead(Head):
    table: LabelEmbedding
    readers: tuple[Group, ...]

    @property
    def name(self) -> str:
        return "label_embedding"

    @property
    def part(self) -> Part:
        layer = nn.Dense(self.table.starts[-1], kernel_init=nn.initializers.normal(0.02))
        return Part(layer, (example(1, self.width),), self.readers)

    def loss(self, params: Params, inputs: jax.Array, batch: Batch) -> jax.Array:
        own = self._own_slice(jax.nn.log_softmax(self.part.apply(params[self.name], inputs)), batch)
        if self.group.kind == "regression":
            targets = split_between_anchors(batch.labels, self._anchors(batch))
        else:
            targets = jax.nn.one_hot(batch.labels, own.shape[-1])
        return weighted_sum(-(targets * own).sum(-1), batch)

    def predict(self, params: Params, inputs: jax.Array, batch: Batch) -> Outputs:
        logits = self._own_slice(self.part.apply(params[self.name], inputs), batch)
        if self.group.kind == "regression":
            return {"score": (jax.nn.softmax(logits) * self._anchors(batch)[:, None]).sum(-1)}
        return {"probabilities": jax.nn.softmax(own_classes(logits, self.group, batch))}

    def _own_slice(self, outputs: jax.Array, batch: Batch) -> jax.Array:
        """[K, B, all labels] gives [K, B, the group's most labels]."""
        starts = jnp.array(self.table.starts)[self.group.first + batch.task]
        places = starts[:, None] + jnp.arange(max(self.group.classes) or ANCHORS)[None]
        return jnp.take_along_axis(outputs, places[:, None], axis=-1, mode="clip")

    def _anchors(self, batch: Batch) -> jax.Array:
        """[K, ANCHORS]"""
        low, high = jnp.array(self.table.ranges)[self.group.first + batch.task].T
        return jnp.linspace(low, high, ANCHORS, axis=1)


def split_between_anchors(targets: jax.Array, anchors: jax.Array) -> jax.Array:
    """Targets [K, B] as distributions [K, B, A] on their two neighbours, with the target as their mean."""
    spacing = (anchors[:, 1] - anchors[:, 0])[:, None, None]
    return jax.nn.relu(1 - jnp.abs(targets[..., None] - anchors[:, None]) / spacing)
