"""Distances between the tasks' activations (Yang, Eq. 4, 7 and 8)."""

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm


def gaussian_metric(beta: jax.Array, ridge: float = 1e-4) -> jax.Array:
    """Eq. 4: M[i, j] = E[relu(βi - x) · relu(βj - x)] for a standard normal x. [..., M] -> [..., M, M].

    With lo and hi the smaller and larger of βi and βj, this is (1 + βi·βj)·Φ(lo) + hi·φ(lo). Neighbouring
    basis functions are nearly collinear, so `ridge` is added to the diagonal.
    """
    row, column = beta[..., :, None], beta[..., None, :]
    row_is_lower = (1 + row * column) * norm.cdf(row) + column * norm.pdf(row)
    metric = jnp.where(row <= column, row_is_lower, row_is_lower.mT)
    return metric + jnp.broadcast_to(ridge * jnp.eye(beta.shape[-1], dtype=metric.dtype), metric.shape)


def task_distances(alpha: jax.Array, metric: jax.Array) -> jax.Array:
    """Returns D[i, j] = (αi - αj)ᵀ M (αi - αj), [..., T, T], of alpha [..., T, M] and metric [..., M, M]."""
    centred = _centre(alpha)
    products = jnp.einsum("...im,...mn,...jn->...ij", centred, metric, centred, precision="highest")
    squares = jnp.diagonal(products, axis1=-2, axis2=-1)
    distances = (squares[..., :, None] + squares[..., None, :]) - (products + products.mT)
    return jnp.where(distances < 0, 0, distances)  # Rounding alone can make one negative.


def mean_distance(alpha: jax.Array, metric: jax.Array, reach: jax.Array | None = None) -> jax.Array:
    """Returns Eq. 7's regulariser: the mean of D over the pairs i < j and all leading axes; 0 for one task.

    The sum over pairs is T times the sum of the tasks' distances from their mean, so the cost is linear in T.
    `reach` [positions] weighs the last leading axis in place of an even mean.
    """
    centred = _centre(alpha)
    spread = jnp.sum(jnp.matmul(centred, metric, precision="highest") * centred, axis=(-2, -1))
    return _over_positions(spread, reach) * (2 / max(alpha.shape[-2] - 1, 1))


def separation(distances: jax.Array, reach: jax.Array | None = None) -> jax.Array:
    """Returns Eq. 8, which the SPDNet maximises: how far each task's farthest task stands out from the rest.

    distances [..., T, T] -> the mean of D[i, k] - logsumexp over j ≠ k of D[i, j], k being the farthest
    from i. j = i counts, so two tasks are enough. One task gives 0. `reach` is as in `mean_distance`.
    """
    tasks = distances.shape[-1]
    if tasks == 1:
        return jnp.zeros((), distances.dtype)
    farthest = jax.nn.one_hot(jnp.argmax(distances, axis=-1), tasks, dtype=bool)
    others = jax.nn.logsumexp(jnp.where(farthest, -jnp.inf, distances), axis=-1)
    return _over_positions(jnp.mean(jnp.sum(distances, axis=-1, where=farthest) - others, axis=-1), reach)


def relative(distances: jax.Array) -> jax.Array:
    """Divides distances [..., T, T] by their mean between different tasks. Eq. 8 is flat at small ones.

    Two tasks are then always at distance 1, so Eq. 8 is a constant for them.
    """
    tasks = distances.shape[-1]
    return distances / (distances.sum((-2, -1), keepdims=True) / max(tasks * (tasks - 1), 1) + 1e-12)


def _over_positions(values: jax.Array, reach: jax.Array | None) -> jax.Array:
    return jnp.mean(values if reach is None else jnp.matmul(values, reach, precision="highest"))


def _centre(alpha: jax.Array) -> jax.Array:
    """Removes what the tasks share before any product, which would drown their differences in rounding."""
    relative = alpha - alpha[..., :1, :]  # Exactly 0 where all tasks agree; their mean may not be exact.
    return relative - jnp.mean(relative, axis=-2, keepdims=True)
