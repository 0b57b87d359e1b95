"""From features to a loss and to predictions, for each kind of task. See `parts.py` for the shapes."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.layers.biaffine import Biaffine
from mtl_jax.layers.pooling import EXCLUDED
from mtl_jax.models.parts import Params, Part, example

Outputs = dict[str, jax.Array]


@dataclasses.dataclass(frozen=True)
class Head:
    """`inputs` are pooled vectors [K, B, width], or word states [K, B, L, width] for word-level tasks."""

    group: Group
    width: int

    @property
    def name(self) -> str:
        return f"head_{self.group.name}"

    def parts(self) -> dict[str, Part]:
        return {self.name: self.part}

    @property
    def part(self) -> Part:
        layer = nn.Dense(max(1, *self.group.classes), kernel_init=nn.initializers.normal(0.02))
        return Part.per_task(layer, (example(1, self.width),), self.group)

    def loss(self, params: Params, inputs: jax.Array, batch: Batch) -> jax.Array:
        """[K]"""
        raise NotImplementedError

    def predict(self, params: Params, inputs: jax.Array, batch: Batch) -> Outputs:
        raise NotImplementedError


def weighted_sum(losses: jax.Array, batch: Batch) -> jax.Array:
    return (losses * batch.weights).reshape(len(losses), -1).sum(1)


def own_classes(logits: jax.Array, group: Group, batch: Batch) -> jax.Array:
    """A group's outputs [K, ..., C] are as wide as its largest task; the others' spare ones are excluded."""
    real = jnp.arange(logits.shape[-1])[None] < jnp.array(group.classes)[batch.task][:, None]
    return jnp.where(jnp.expand_dims(real, range(1, logits.ndim - 1)), logits, EXCLUDED)


class Softmax(Head):
    """Classification and tagging."""

    def logits(self, params: Params, inputs: jax.Array, batch: Batch) -> jax.Array:
        return own_classes(self.part.apply_each(params[self.name], inputs), self.group, batch)

    def loss(self, params: Params, inputs: jax.Array, batch: Batch) -> jax.Array:
        logits = self.logits(params, inputs, batch)
        return weighted_sum(optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels), batch)

    def predict(self, params: Params, inputs: jax.Array, batch: Batch) -> Outputs:
        logits = self.logits(params, inputs, batch)
        if self.group.word_level:
            return {"tags": logits.argmax(-1)}
        return {"probabilities": jax.nn.softmax(logits)}


class Regression(Head):
    """Squared error on standardised targets."""

    def loss(self, params: Params, inputs: jax.Array, batch: Batch) -> jax.Array:
        return weighted_sum((self.predict(params, inputs, batch)["score"] - batch.labels) ** 2, batch)

    def predict(self, params: Params, inputs: jax.Array, batch: Batch) -> Outputs:
        return {"score": self.part.apply_each(params[self.name], inputs)[..., 0]}


class Parser(Head):
    """Each word picks its head among the root and the other words, then the relation of that arc."""

    @property
    def part(self) -> Part:
        inputs = (example(1, 1, self.width), example(1, 1, dtype=jnp.int32))
        return Part.per_task(Biaffine(max(self.group.classes)), inputs, self.group)

    def loss(self, params: Params, inputs: jax.Array, batch: Batch) -> jax.Array:
        arcs, relations = self.part.apply_each(params[self.name], inputs, batch.heads)
        entropy = optax.softmax_cross_entropy_with_integer_labels
        arc_losses = entropy(_possible_arcs(arcs, batch), batch.heads)
        return weighted_sum(arc_losses + entropy(relations, batch.labels), batch)

    def predict(self, params: Params, inputs: jax.Array, batch: Batch) -> Outputs:
        arcs, relations = self.part.apply_each(params[self.name], inputs)
        return {"arcs": jax.nn.log_softmax(_possible_arcs(arcs, batch)), "relations": relations}


def _possible_arcs(arcs: jax.Array, batch: Batch) -> jax.Array:
    length = arcs.shape[2]
    candidates = jnp.pad(batch.starts, ((0, 0), (0, 0), (1, 0)), constant_values=True)  # [K, B, L + 1]
    itself = jnp.arange(length)[:, None] + 1 == jnp.arange(length + 1)[None]
    return jnp.where(candidates[:, :, None] & ~itself[None, None], arcs, EXCLUDED)


HEADS: dict[str, type[Head]] = {
    "classification": Softmax,
    "regression": Regression,
    "tagging": Softmax,
    "parsing": Parser,
}
