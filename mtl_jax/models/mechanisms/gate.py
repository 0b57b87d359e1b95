"""B: the gate (Eq. 14 to 17). A task's input runs through every tower, and gates let the others' in."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.config import Config
from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.errors import UserError
from mtl_jax.layers.dropout import fold
from mtl_jax.layers.pooling import mean_max_pool
from mtl_jax.models.mechanisms.base import Extracted, Mechanism, TowerInputs
from mtl_jax.models.parts import Params, Part, Term, example, over_tasks
from mtl_jax.tasks import Task

if TYPE_CHECKING:
    from mtl_jax.models.towers import TowerNetwork


class Gate(Mechanism):
    @classmethod
    def build(cls, config: Config, tasks: Sequence[Task]) -> Self:
        if len(tasks) < 2:
            raise UserError("Mechanism B gates the other tasks' towers. Add a second task, or leave B out.")
        return cls()

    def parts(self, network: "TowerNetwork", existing: Mapping[str, Part]) -> dict[str, Part]:
        everyone, tasks = network.main_groups, network.main_tasks
        towers = (f"tower_{group.name}" for group in everyone)
        parts = {name: dataclasses.replace(existing[name], readers=everyone, own=False) for name in towers}

        def gates(width: int, readers: tuple[Group, ...]) -> Part:
            return Part(nn.Dense(width, dtype=network.dtype), (example(1, width),), readers, copies=tasks)

        parts["word_gate"] = gates(network.width, everyone)
        if pooling := tuple(group for group in everyone if not group.word_level):
            parts["pooled_gate"] = gates(2 * network.width, pooling)
        return parts

    def extract(
        self, network: "TowerNetwork", params: Params, group: Group, batch: Batch, inputs: TowerInputs
    ) -> Extracted:
        private, states = _all_towers(network, params, batch, inputs)  # [T, K, B, S, L, W]
        own = group.first + batch.task

        def gated(name: str, values: jax.Array) -> tuple[jax.Array, jax.Array]:
            gates = jax.nn.sigmoid(network.parts[name].apply_each(params[name], values).astype(values.dtype))
            return others_sum(gates * values, own), gates

        borrowed, gates = gated("word_gate", states)
        words = _own(states, own) + borrowed
        figures = {"gate": Term(_openness(gates, own, batch))}
        pooled = None
        if not group.word_level:
            borrowed, _ = gated("pooled_gate", mean_max_pool(states, batch.mask[None]))
            pooled = mean_max_pool(words, batch.mask) + borrowed
        return Extracted(_own(private, own), words, pooled, figures)


def others_sum(values: jax.Array, own: jax.Array) -> jax.Array:
    """Σ over n ≠ m: values [T, K, ...] and each batch's own task m, [K], give [K, ...]."""
    others = jnp.expand_dims(jnp.arange(len(values))[:, None] != own[None], range(2, values.ndim))
    return jnp.where(others, values, 0).sum(0)


def _own(values: jax.Array, own: jax.Array) -> jax.Array:
    return values[own, jnp.arange(len(own))]


def _openness(gates: jax.Array, own: jax.Array, batch: Batch) -> jax.Array:
    """[K, T]: the first gate's mean over units and real words. A task's own tower counts as fully open."""
    real = batch.mask / jnp.maximum(batch.mask.sum((2, 3), keepdims=True), 1)
    means = jnp.einsum("tkbsl,kbsl,kb->kt", gates.mean(-1), real, batch.share)
    return jnp.where(own[:, None] == jnp.arange(len(gates))[None], batch.share.sum(1, keepdims=True), means)


def _all_towers(
    network: "TowerNetwork", params: Params, batch: Batch, inputs: TowerInputs
) -> tuple[jax.Array, jax.Array]:
    """p and p̂ of every tower on every row. The towers of one group run as one batched computation."""
    merge = functools.partial(jax.lax.collapse, start_dimension=0, stop_dimension=2)
    rows = jax.tree.map(merge, (inputs.embedded, inputs.shared, batch.mask))  # [K * B, S, L, ...]
    outputs = []
    for group in network.main_groups:
        name, key = f"tower_{group.name}", fold(inputs.key, group.first)
        keys = None if key is None else jax.random.split(key, group.size)
        tower = network.parts[name]
        outputs.append(
            over_tasks(lambda own, key, tower=tower: tower.apply(own, *rows, key), params[name], keys)
        )
    private, states = (
        jnp.concatenate(column).reshape(network.main_tasks, *batch.mask.shape, network.width)
        for column in zip(*outputs, strict=True)
    )
    return private, states
