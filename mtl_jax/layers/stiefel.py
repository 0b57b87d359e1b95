"""Gradient descent that keeps matrices orthogonal."""

import jax
import jax.numpy as jnp
import optax


def stiefel_sgd(learning_rate: optax.ScalarOrSchedule) -> optax.GradientTransformation:
    """Riemannian gradient descent on matrices [..., rows, columns] with orthonormal columns.

    The step S = -rate · gradient is projected on the tangent space at W, and the result is pulled back to
    the manifold: W ← qr(W + S - W sym(WᵀS)). `update` needs the parameters, and must come last in a chain.

    >>> optimiser = stiefel_sgd(0.1)
    >>> rotation = jnp.eye(3)
    >>> updates, _ = optimiser.update(jnp.tri(3), optimiser.init(rotation), rotation)
    >>> rotation = optax.apply_updates(rotation, updates)
    >>> bool(jnp.allclose(rotation.T @ rotation, jnp.eye(3), atol=1e-5))
    True
    """
    return optax.chain(optax.scale_by_learning_rate(learning_rate), optax.stateless_with_tree_map(_retract))


def _retract(step: jax.Array, point: jax.Array | None) -> jax.Array:
    if point is None:
        raise ValueError("stiefel_sgd needs the parameters: call `update(gradients, state, params)`.")
    if point.ndim < 2 or point.shape[-2] < point.shape[-1]:
        raise ValueError(f"stiefel_sgd needs matrices with no more columns than rows, not {point.shape}.")
    with jax.default_matmul_precision("highest"):
        overlap = point.mT @ step
        moved, triangle = jnp.linalg.qr(point + step - point @ (overlap + overlap.mT) / 2)
    # QR leaves each column's sign open. A positive diagonal picks the one near the old point.
    flipped = jnp.diagonal(triangle, axis1=-2, axis2=-1)[..., None, :] < 0
    return jnp.where(flipped, -moved, moved) - point
