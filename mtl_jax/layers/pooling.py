"""Reductions over the real positions of padded rows."""

import jax
import jax.numpy as jnp

from mtl_jax.system.kernels import current_kernels

EXCLUDED = -1e9  # A logit with no probability. Minus infinity would make empty rows NaN.


def mean_max_pool(states: jax.Array, mask: jax.Array) -> jax.Array:
    """States [..., L, W] and mask [..., L] give [mean; max], [..., 2W]. An empty row gives zeros."""
    real = mask[..., None]
    count = real.sum(-2)
    mean = jnp.where(real, states, 0).sum(-2) / jnp.maximum(count, 1)
    if current_kernels().portable:
        return jnp.concatenate([mean, jnp.where(real, states, EXCLUDED).max(-2) * (count > 0)], axis=-1)
    # The gradient of `max` looks for its result among the states. XLA may compute those twice with different
    # rounding, and then it is not there; a position is always found.
    position = jnp.where(real, states, EXCLUDED).argmax(-2, keepdims=True)
    chosen = jax.lax.broadcasted_iota(position.dtype, states.shape, states.ndim - 2) == position
    largest = jnp.where(chosen, states, 0).sum(-2)
    return jnp.concatenate([mean, jnp.where(count > 0, largest, 0)], axis=-1)


def last_state(states: jax.Array, mask: jax.Array) -> jax.Array:
    """States [B, L, W] and mask [B, L] give each row's last real one, [B, W]. An empty row gives zeros."""
    last = jnp.arange(mask.shape[1])[None] == mask.sum(1, keepdims=True) - 1
    return jnp.where(last[..., None], states, 0).sum(1)
