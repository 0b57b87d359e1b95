"""The small change of a text's vectors that raises its loss most."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

_ROW = (-3, -2, -1)


def steepest_shift(gradient: jax.Array, vectors: jax.Array, mask: jax.Array, size: ArrayLike) -> jax.Array:
    """Gradient and vectors [..., S, L, D] and mask [..., S, L] give a shift along each row's gradient.

    Its norm over the whole row is `size` times the root mean square length of the row's vectors, so one
    `size` suits tables of any scale and width.
    """
    real = mask[..., None]
    gradient = jnp.where(real, gradient, 0)
    # The square of a well-classified row's gradient would underflow.
    gradient /= jnp.maximum(jnp.abs(gradient).max(_ROW, keepdims=True), 1e-30)
    norm = jnp.sqrt(jnp.square(gradient).sum(_ROW, keepdims=True))
    squares = jnp.where(real, jnp.square(vectors), 0).sum(_ROW, keepdims=True)
    length = jnp.sqrt(squares / jnp.maximum(real.sum(_ROW, keepdims=True), 1))
    return gradient * (size * length / jnp.maximum(norm, 1))
