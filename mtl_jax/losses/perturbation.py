"""Adversarial training (Miyato et al. 2017): each text is shifted the way that raises its loss most."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mtl_jax.data.batches import Batch
from mtl_jax.losses.base import Clock, Regulariser
from mtl_jax.models import MultiTaskModel, Output

_RISE = 0.5  # A share of the steps.


@dataclasses.dataclass(frozen=True)
class Perturbation(Regulariser):
    """Trains on embeddings with an adversarial perturbation, whose relative norm rises to `size`."""

    size: float
    every: int = 1  # Only one step in so many takes the second pass.

    prepares_texts = True

    def size_at(self, progress: ArrayLike) -> jax.Array:
        """Returns the norm at this share of training.

        It rises from 0, since at full size from the start a new network learns to ignore its input.
        """
        return self.size * jnp.minimum(progress / _RISE, 1)

    def prepare(
        self, model: MultiTaskModel, forward: Callable[[Batch], Output], batch: Batch, clock: Clock
    ) -> Batch:
        def loss(shift: jax.Array) -> tuple[jax.Array | None, jax.Array]:
            output = forward(batch._replace(shift=shift))
            return output.loss, output.activations["vectors"]

        def steepest(zeros: jax.Array) -> jax.Array:
            gradient, vectors = jax.grad(loss, has_aux=True)(zeros)
            return steepest_shift(gradient, vectors, batch.mask, self.size_at(clock.progress))

        zeros = jnp.zeros((*batch.mask.shape, model.embedding_size))
        if self.every == 1:
            return batch._replace(shift=steepest(zeros))
        return batch._replace(
            shift=jax.lax.cond(clock.step % self.every == 0, steepest, lambda zeros: zeros, zeros)
        )


def steepest_shift(gradient: jax.Array, vectors: jax.Array, mask: jax.Array, size: ArrayLike) -> jax.Array:
    """Returns a shift along each row's gradient, from gradient and vectors [B, ..., D] and mask [B, ...].

    Its norm over the whole row is `size` times the root mean square length of the row's vectors, so one
    `size` suits tables of any scale and width.
    """
    real, row = mask[..., None], tuple(range(1, gradient.ndim))
    gradient = jnp.where(real, gradient, 0)
    # The square of a well-classified row's gradient would underflow.
    gradient /= jnp.maximum(jnp.abs(gradient).max(row, keepdims=True), 1e-30)
    norm = jnp.sqrt(jnp.square(gradient).sum(row, keepdims=True))
    squares = jnp.where(real, jnp.square(vectors), 0).sum(row, keepdims=True)
    length = jnp.sqrt(squares / jnp.maximum(real.sum(row, keepdims=True), 1))
    return gradient * (size * length / jnp.maximum(norm, 1))
