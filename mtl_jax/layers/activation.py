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


@jax.custom_vjp
def adaptive_activation(hidden: jax.Array, alpha: jax.Array, beta: jax.Array) -> jax.Array:
    """F(h) = relu(h) + Σm α[m] · relu(β[m] - h), with α by task and position, and β by position.

    hidden [tasks, batch, length, width], alpha [tasks, length, basis], beta [length, basis] -> as hidden.
    At a kink the gradient is the slope to its right, so the identity has slope 1 at 0 too.
    """
    if hidden.ndim != 4 or alpha.shape != (hidden.shape[0], *beta.shape) or beta.shape[0] != hidden.shape[2]:
        raise ValueError(
            "adaptive_activation takes hidden [tasks, batch, length, width], alpha [tasks, length, basis] "
            f"and beta [length, basis], not {hidden.shape}, {alpha.shape} and {beta.shape}."
        )
    result = jnp.maximum(hidden, 0)
    for weight, knot in _basis(alpha, beta):
        result += weight * jnp.maximum(knot - hidden, 0)
    return result.astype(hidden.dtype)


def _basis(alpha: jax.Array, beta: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
    """α[m] and β[m], ready to broadcast. A Python loop over them fuses into one pass, with no basis axis."""
    return [(alpha[:, None, :, m, None], beta[None, None, :, m, None]) for m in range(beta.shape[-1])]


def _forward(hidden: jax.Array, alpha: jax.Array, beta: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    return adaptive_activation(hidden, alpha, beta), (hidden, alpha, beta)


def _backward(saved: tuple[jax.Array, ...], gradient: jax.Array) -> tuple[jax.Array, ...]:
    hidden, alpha, beta = saved
    slope = (hidden >= 0).astype(alpha.dtype)
    terms = []
    for weight, knot in _basis(alpha, beta):
        gap = knot - hidden
        slope -= jnp.where(gap > 0, weight, 0)
        passed = jnp.where(gap > 0, gradient.astype(gap.dtype), 0)
        terms += [passed * gap, passed]
    # One reduction of all terms reads the inputs once. With a sum for each, XLA writes each term to memory.
    zeros = [jnp.zeros((), term.dtype) for term in terms]
    sums = jax.lax.reduce(terms, zeros, lambda left, right: jax.tree.map(jnp.add, left, right), (1, 3))
    to_alpha = jnp.stack(sums[0::2], axis=-1)
    to_beta = jnp.sum(alpha * jnp.stack(sums[1::2], axis=-1), axis=0)
    return (gradient * slope).astype(hidden.dtype), to_alpha.astype(alpha.dtype), to_beta.astype(beta.dtype)


adaptive_activation.defvjp(_forward, _backward)
