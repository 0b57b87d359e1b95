"""Mechanism B, the gate (Li et al., Eq. 14 to 17), which mixes the states of all T tasks' towers."""

import jax
import jax.numpy as jnp

from mtl_jax.data.batches import Batch


def select_task(values: jax.Array, task: jax.Array) -> jax.Array:
    """Returns `values[task]`, as a masked sum.

    Under `vmap` the gradient of indexing is a scatter, which can abort XLA's GPU compiler.
    """
    selected = jnp.expand_dims(jnp.arange(len(values)) == task, range(1, values.ndim))
    return jnp.where(selected, values, 0).sum(0)


def gated_sum(gates: jax.Array, values: jax.Array, task: jax.Array) -> jax.Array:
    """Returns the sum of gates[n] * values[n] over n ≠ task. Both are [T, ...], and the sum is [...]."""
    others = jnp.expand_dims(jnp.arange(len(values)) != task, range(1, values.ndim))
    return jnp.where(others, gates * values, 0).sum(0)


def openness(gates: jax.Array, batch: Batch) -> jax.Array:
    """Returns the means [T] of gates [T, B, L, W] over units and real tokens. The task itself has 1."""
    within_row = tuple(range(1, batch.mask.ndim))
    real = batch.mask / jnp.maximum(batch.mask.sum(within_row, keepdims=True), 1)
    means = (gates.mean(-1) * real[None]).sum([1 + axis for axis in within_row]) @ batch.example_weights
    return jnp.where(jnp.arange(len(gates)) == batch.task, batch.example_weights.sum(), means)
