"""Dropout whose mask costs a few integer operations per element."""

import math

import jax
import jax.numpy as jnp


def keep_mask(key: jax.Array, rate: float, shape: tuple[int, ...]) -> jax.Array:
    """True with probability 1 - rate.

    Threefry takes about a hundred operations per draw, which on a CPU rivals the matrix products. So it
    draws two seeds only, and MurmurHash3's finaliser mixes them with each element's index.
    """
    seeds = jax.random.bits(key, (2,), jnp.uint32)
    bits = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape) + seeds[0]
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B) + seeds[1]
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return (bits ^ (bits >> 16)) >= jnp.uint32(rate * 2**32)


def dropout(
    values: jax.Array, rate: float, key: jax.Array | None, shared_axes: tuple[int, ...] = ()
) -> jax.Array:
    """The identity if `key` is None. Along `shared_axes` one draw serves all elements."""
    if key is None or rate == 0:
        return values
    shared = {axis % values.ndim for axis in shared_axes}
    shape = tuple(1 if axis in shared else size for axis, size in enumerate(values.shape))
    return jnp.where(keep_mask(key, rate, shape), values * (1 / (1 - rate)), 0)


def fold(key: jax.Array | None, index: int | jax.Array) -> jax.Array | None:
    """A key for one more use, or None where there is no randomness."""
    return None if key is None else jax.random.fold_in(key, index)
