"""The parts and heads of a model, once its mechanisms have added theirs."""

import dataclasses
import itertools
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.data.batches.groups import group_name
from mtl_jax.layers.lstm import BiLSTM
from mtl_jax.models.base import Params
from mtl_jax.models.label_embedding import LabelEmbedding
from mtl_jax.models.mechanisms.base import (
    Head,
    Part,
    example,
    weighted_sum,
)
from mtl_jax.models.mechanisms.groups import (
    Group,
    GroupBatch,
    lift,
    ungrouped,
)
from mtl_jax.models.shared_private import Tower
from mtl_jax.tasks import Task

if TYPE_CHECKING:
    from mtl_jax.models.mechanisms.adapter import WithMechanisms


class Network:
    """What a hook may ask of the model."""

    def __init__(self, model: "WithMechanisms") -> None:
        self.model, self.mechanisms, self.width = model.settings, model.users, model.width
        self.embedding_size, self.shared_layers = model.embedding_size, model.depth
        self.dropout_rate, self.dtype = model.dropout, jnp.dtype(model.dtype)
        self.groups: tuple[Group, ...] = ()
        for name, alike in itertools.groupby(model.tasks.values(), group_name):
            tasks = list(alike)
            first = list(model.tasks).index(tasks[0].name)
            task, classes = max(tasks, key=lambda t: len(t.labels)), tuple(len(t.labels) for t in tasks)
            self.groups += (
                Group(first, task.kind, task.pair, task.level, classes, name, task.word_level, task),
            )
        self.main_groups = tuple(group for group in self.groups if not group.level)
        self.main_tasks = len(model.main_tasks)
        joint = tuple(group for group in self.groups if model.in_label_embedding(group.widest))

        self.parts = self._usual_parts("B" in model.mechanisms)
        for mechanism in self.mechanisms:
            self.parts = self.parts | mechanism.parts(self, self.parts)
        self.heads: dict[Group, Head] = {}  # Those that a mechanism has changed.
        for group in self.groups:
            head = usual = Head(group, self.width * (1 if group.word_level else 2))
            if group in joint:
                head = usual = _JointHead(group, usual.width, model.label_embedding_layer(parent=None), joint)
            for mechanism in self.mechanisms:
                head = mechanism.head(self, head)
            if head is not usual:
                self.heads[group] = head
                self.parts |= head.parts()

    def group_of(self, task: Task) -> Group:
        return next(group for group in self.groups if group.name == group_name(task))

    def entry(self, name: str) -> str:
        """What an `own` part is called among a task's parameters."""
        suffix = f"_{self.parts[name].readers[0].name}"
        return name.removesuffix(suffix) if name in (f"tower{suffix}", f"pair{suffix}") else name

    def _usual_parts(self, gated: bool) -> dict[str, Part]:
        size, mask, parts = self.model.hidden_size, example(1, 1, 1, dtype=bool), {}
        for level in range(1, self.shared_layers + 1):
            inputs = example(1, 1, 1, self.embedding_size + (level - 1) * self.width)
            readers = tuple(group for group in self.groups if (group.level or level) >= level)
            parts[f"shared_{level}"] = Part(
                BiLSTM(size, dtype=self.dtype), (inputs, mask), readers, level=level
            )
        shared = [example(1, 1, 1, self.width)] * self.shared_layers
        for group in self.main_groups:
            if not gated:
                tower = _KeyedTower(size, group.pair, self.dropout_rate, self.dtype)
                examples = (example(1, 1, 1, self.embedding_size), shared, mask)
                parts[f"tower_{group.name}"] = Part.per_task(tower, examples, group)
            if group.pair:
                layer = nn.Dense(2 * self.width)
                parts[f"pair_{group.name}"] = Part.per_task(layer, (example(1, 8 * self.width),), group)
        return parts


@dataclasses.dataclass(frozen=True)
class _JointHead(Head):
    layer: LabelEmbedding
    readers: tuple[Group, ...]

    @property
    def name(self) -> str:
        return "label_embedding"

    @property
    def part(self) -> Part:
        """The label embedding's parameters are those of a `Dense` over all labels."""
        layer = nn.Dense(sum(map(len, self.layer.anchors)), kernel_init=nn.initializers.normal(0.02))
        return Part(layer, (example(1, self.width),), self.readers)

    def logits(self, params: Params, inputs: jax.Array, batch: GroupBatch) -> Any:
        return lift(self._apply(params, inputs, batch)[0])

    def loss(self, params: Params, inputs: jax.Array, batch: GroupBatch) -> jax.Array:
        return weighted_sum(self._apply(params, inputs, batch)[1][None], batch)

    def _apply(self, params: Params, inputs: jax.Array, batch: GroupBatch) -> Any:
        variables = {"params": params[self.name]}
        return self.layer.apply(
            variables, inputs[0], ungrouped(batch, self.group), self.group.widest, params["label_offset"]
        )


class _KeyedTower(Tower):
    """Takes its dropout key as an argument."""

    @nn.compact
    def __call__(self, embedded: Any, shared: Any, mask: Any, key: jax.Array | None = None) -> Any:
        tower = Tower(
            self.hidden_size, self.pair, 0.0 if key is None else self.dropout, self.dtype, parent=None
        )
        if self.is_initializing():
            return tower.clone(parent=self.scope)(embedded, shared, mask)
        return tower.apply(
            self.variables, embedded, shared, mask, rngs={} if key is None else {"dropout": key}
        )
