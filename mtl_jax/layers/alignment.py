"""Comparing the two sentences of a pair."""

import jax
import jax.numpy as jnp

from mtl_jax.layers.pooling import EXCLUDED


def align(states: jax.Array, mask: jax.Array) -> jax.Array:
    """Returns `[a; ã; a - ã; a * ã]` for each word a, with ã its soft alignment (ESIM, Chen et al. 2017).

    A pair's states [B, 2, L, W] and mask [B, 2, L] give [B, 2, L, 4W]. A single text aligns with itself.
    """
    others, real = (states[:, ::-1], mask[:, ::-1]) if mask.ndim == 3 else (states, mask)
    logits = jnp.einsum("...iw,...jw->...ij", states, others)
    attention = jax.nn.softmax(jnp.where(real[..., None, :], logits, EXCLUDED)) * real[..., None, :]
    aligned = jnp.einsum("...ij,...jw->...iw", attention, others)
    return jnp.concatenate([states, aligned, states - aligned, states * aligned], axis=-1)


def compare(vectors: jax.Array) -> jax.Array:
    """Returns `[a; b; |a - b|; a * b]`, [..., 4W], from a pair's vectors [..., 2, W]."""
    first, second = vectors[..., 0, :], vectors[..., 1, :]
    return jnp.concatenate([first, second, jnp.abs(first - second), first * second], axis=-1)
