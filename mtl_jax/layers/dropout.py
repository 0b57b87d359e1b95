"""Dropout whose mask costs a few integer operations per element."""

import jax
import jax.numpy as jnp

from mtl_jax.layers.hashed_keys import random_bits


def keep_mask(key: jax.Array, rate: float, shape: tuple[int, ...], skipped: int | jax.Array = 0) -> jax.Array:
    """Returns a mask that is true with probability 1 - rate.

    Any kind of key draws two seeds only, which a hash then spreads.
    """
    bits = random_bits(jax.random.bits(key, (2,), jnp.uint32), 32, shape, skipped)
    return bits >= jnp.uint32(rate * 2**32)


def dropout(
    values: jax.Array,
    rate: float,
    key: jax.Array | None,
    shared_axes: tuple[int, ...] = (),
    skipped: int | jax.Array = 0,
) -> jax.Array:
    """Returns `values` with dropout, or unchanged if `key` is None.

    Along `shared_axes` one draw serves all elements. If `values` are a piece of a larger array, `skipped` of
    its elements come before them.
    """
    if key is None or rate == 0:
        return values
    shared = {axis % values.ndim for axis in shared_axes}
    shape = tuple(1 if axis in shared else size for axis, size in enumerate(values.shape))
    return jnp.where(keep_mask(key, rate, shape, skipped), values * (1 / (1 - rate)), 0)


def fold(key: jax.Array | None, index: int | jax.Array) -> jax.Array | None:
    """Returns `jax.random.fold_in(key, index)`, or None if `key` is None."""
    return None if key is None else jax.random.fold_in(key, index)
