"""The task-adaptive activation (Yang, Eq. 2)."""

import functools

import jax
import jax.numpy as jnp
import optax


def identity_coefficients(basis: int) -> tuple[jax.Array, jax.Array]:
    """Returns the α and β, each [basis], that make the activation the identity: relu(h) - relu(-h)."""
    steps = jnp.arange(basis) - basis // 2
    return jnp.where(steps == 0, -1.0, 0.0), steps * (2 / basis)


def at_positions(table: jax.Array, length: int) -> jax.Array:
    """Returns a table [positions, ...] as [length, ...]. Positions past its end reuse its last row."""
    if jax.export.is_symbolic_dim(length):
        return table[jnp.minimum(jnp.arange(length), table.shape[0] - 1)]
    missing = length - table.shape[0]
    if missing <= 0:
        return table[:length]
    return jnp.concatenate([table, jnp.broadcast_to(table[-1:], (missing, *table.shape[1:]))])


@jax.custom_vjp
def adaptive_activation(hidden: jax.Array, alpha: jax.Array, beta: jax.Array) -> jax.Array:
    """Returns F(h) = relu(h) + Σm α[m] · relu(β[m] - h), with α by task and position, and β by position.

    hidden [tasks, batch, length, width], alpha [tasks, length, basis], beta [length, basis] -> as hidden.
    At a kink the gradient is the slope to its right, so the identity has slope 1 at 0 too.
    """
    return _activate(hidden, alpha, beta)


def _activate(hidden: jax.Array, alpha: jax.Array, beta: jax.Array) -> jax.Array:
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
    """A second derivative goes forward through this, which it could not through `adaptive_activation`."""
    return _activate(hidden, alpha, beta), (hidden, alpha, beta)


def _backward(saved: tuple[jax.Array, ...], gradient: jax.Array) -> tuple[jax.Array, ...]:
    hidden, alpha, beta = saved
    slope = (hidden >= 0).astype(alpha.dtype)
    for weight, knot in _basis(alpha, beta):
        slope -= jnp.where(knot > hidden, weight, 0)
    sums = jax.lax.platform_dependent(hidden, gradient, beta, cpu=_sum_by_rows, default=_sum_at_once)
    to_alpha, to_knots = (jnp.moveaxis(total, 0, -1) for total in sums)
    to_beta = jnp.sum(alpha * to_knots, axis=0)
    return (gradient * slope).astype(hidden.dtype), to_alpha.astype(alpha.dtype), to_beta.astype(beta.dtype)


def _terms(hidden: jax.Array, gradient: jax.Array, beta: jax.Array) -> tuple[jax.Array, jax.Array]:
    """What the gradients of α and β sum over the batch and the width. Both get a leading axis of bases."""
    gap = beta.T[:, None, None, :, None] - hidden[None]
    passed = jnp.where(gap > 0, gradient[None].astype(gap.dtype), 0)
    return passed * gap, passed


def _sum_at_once(hidden: jax.Array, gradient: jax.Array, beta: jax.Array) -> list[jax.Array]:
    return [term.sum((2, 4)) for term in _terms(hidden, gradient, beta)]


def _sum_by_rows(hidden: jax.Array, gradient: jax.Array, beta: jax.Array) -> list[jax.Array]:
    """Accelerators fuse the terms into their sums. A CPU would write them all to memory first."""

    def of_row(row: int | jax.Array) -> tuple[jax.Array, jax.Array]:
        take = functools.partial(jax.lax.dynamic_index_in_dim, index=row, axis=1)
        return _terms(take(hidden), take(gradient), beta)

    zeros = optax.tree.zeros_like(jax.eval_shape(of_row, 0))
    sums = jax.lax.fori_loop(0, hidden.shape[1], lambda row, sums: optax.tree.add(sums, of_row(row)), zeros)
    return [total.sum((2, 4)) for total in sums]


adaptive_activation.defvjp(_forward, _backward)
