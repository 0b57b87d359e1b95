"""B: the gate (Li et al., Eq. 14 to 17), over the T towers' states of one task's batch."""

import jax
import jax.numpy as jnp

from mtl_jax.data.batches import Batch


def own_row(values: jax.Array, task: jax.Array) -> jax.Array:
    """`values[task]`. Under `vmap` the gradient of that is a scatter, which can abort XLA's GPU compiler."""
    own = jnp.expand_dims(jnp.arange(len(values)) == task, range(1, values.ndim))
    return jnp.where(own, values, 0).sum(0)


def gated_sum(gates: jax.Array, values: jax.Array, task: jax.Array) -> jax.Array:
    """Σ over n ≠ task of gates[n] * values[n]. Both are [T, ...], and the sum is [...]."""
    others = jnp.expand_dims(jnp.arange(len(values)) != task, range(1, values.ndim))
    return jnp.where(others, gates * values, 0).sum(0)


def openness(gates: jax.Array, batch: Batch) -> jax.Array:
    """Gates [T, B, L, W] give their means over units and real words, [T]. The task's own tower is open."""
    within_row = tuple(range(1, batch.mask.ndim))
    real = batch.mask / jnp.maximum(batch.mask.sum(within_row, keepdims=True), 1)
    means = (gates.mean(-1) * real[None]).sum([1 + axis for axis in within_row]) @ batch.example_weights
    return jnp.where(jnp.arange(len(gates)) == batch.task, batch.example_weights.sum(), means)
