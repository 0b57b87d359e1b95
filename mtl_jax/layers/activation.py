"""The task-adaptive activation (Yang, Eq. 2)."""

import jax
import jax.numpy as jnp


def identity_coefficients(basis: int) -> tuple[jax.Array, jax.Array]:
    """α and β, each [basis], for which the activation is exactly the identity: relu(h) - relu(-h)."""
    steps = jnp.arange(basis) - basis // 2
    return jnp.where(steps == 0, -1.0, 0.0), steps * (2 / basis)


def at_positions(table: jax.Array, length: int) -> jax.Array:
    """[positions, ...] -> [length, ...]. Positions past the table's end reuse its last row."""
    missing = length - table.shape[0]
    if missing <= 0:
        return table[:length]
    return jnp.concatenate([table, jnp.broadcast_to(table[-1:], (missing, *table.shape[1:]))])


def adaptive_activation(hidden: jax.Array, alpha: jax.Array, beta: jax.Array) -> jax.Array:
    """F(h) = relu(h) + Σm α[m] · relu(β[m] - h), with α by task and position, and β by position.

    hidden [tasks, batch, length, width], alpha [tasks, length, basis], beta [length, basis] -> as hidden.
    """
    result = jnp.where(hidden >= 0, hidden, 0)
    for index in range(beta.shape[-1]):
        gap = beta[None, None, :, index, None] - hidden
        result += alpha[:, None, :, index, None] * jnp.where(gap > 0, gap, 0)
    return result
