"""Comparing the two sentences of a pair."""

import jax
import jax.numpy as jnp

from mtl_jax.layers.pooling import EXCLUDED


def align(states: jax.Array, mask: jax.Array) -> jax.Array:
    """Soft alignment, as in ESIM (Chen et al. 2017): `[a; ã; a - ã; a * ã]` for each word a.

    States [B, S, L, W] and mask [B, S, L] give [B, S, L, 4W]. With S = 1 a sentence aligns with itself.
    """
    others, real = states[:, ::-1], mask[:, ::-1, None, :]
    logits = jnp.einsum("bsiw,bsjw->bsij", states, others)
    attention = jax.nn.softmax(jnp.where(real, logits, EXCLUDED)) * real
    aligned = jnp.einsum("bsij,bsjw->bsiw", attention, others)
    return jnp.concatenate([states, aligned, states - aligned, states * aligned], axis=-1)


def compare(vectors: jax.Array) -> jax.Array:
    """`[a; b; |a - b|; a * b]`: [..., 2, W] gives [..., 4W]."""
    first, second = vectors[..., 0, :], vectors[..., 1, :]
    return jnp.concatenate([first, second, jnp.abs(first - second), first * second], axis=-1)
