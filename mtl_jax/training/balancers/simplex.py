"""The small convex problem that MGDA and CAGrad both solve in every step."""

import jax
import jax.numpy as jnp

_MOST_MOVES = 1000
_TOLERANCE = 1e-10


def dots(gram: jax.Array, weights: jax.Array) -> jax.Array:
    """Returns g_t · Σ_i weights[i] g_i for each t. It avoids a matmul, which accelerators would round."""
    return (gram * weights[None, :]).sum(1)


def minimise_on_simplex(gram: jax.Array, linear: jax.Array, active: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the w ≥ 0 over `active`, Σ w = 1, that minimises linear · w + ‖Σ_t w_t g_t‖, and that norm.

    gram: f32[T, T]; linear: f32[T]; active: bool[T]. Each move shifts weight between the two tasks where that
    gains most (pairwise Frank-Wolfe with exact line search). The norm is rounded off at its kink at 0.
    """
    squares = jnp.diag(gram)
    lengths = jnp.where(active, squares, jnp.maximum(squares.max(), 1))
    # Like all the matrices below, by the task that gives weight and the task that takes it.
    sums = squares[:, None] + squares[None, :]
    distance = jnp.maximum(sums - 2 * gram, 1e-7 * sums + 1e-30)
    tilt = linear[None, :] - linear[:, None]
    room = distance - tilt**2  # Without room the objective falls all the way to the edge.
    allowed = active[None, :] & ~jnp.eye(len(gram), dtype=bool)

    def square_norm(weights: jax.Array) -> jax.Array:
        return jnp.maximum((weights * dots(gram, weights)).sum(), 0) + 1e-5 * lengths.min()

    def move(carry: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
        weights, moves, _ = carry
        along, square = dots(gram, weights), square_norm(weights)
        # Moving x makes the objective: x tilt + sqrt(square + 2 x cross + x² distance).
        cross = along[None, :] - along[:, None]
        height = jnp.maximum(square * distance - cross**2, 0)
        best = (-tilt * jnp.sqrt(height / jnp.where(room > 0, room, 1)) - cross) / distance
        amounts = jnp.clip(jnp.where(room > 0, best, 1), 0, weights[:, None])
        gains = jnp.where(allowed, -amounts * (tilt + cross / jnp.sqrt(square)), 0)
        giver, taker = jnp.divmod(gains.argmax(), len(gram))
        settled = gains.max() <= _TOLERANCE * jnp.sqrt(square)
        amount = jnp.where(settled, 0, amounts[giver, taker])
        return weights.at[giver].add(-amount).at[taker].add(amount), moves + 1, settled

    # Long gradients end with little weight, and are slow to lose it if they start with much.
    start = jnp.where(active, lengths.min() / lengths, 0)
    start = start / jnp.maximum(start.sum(), 1)
    weights, _, _ = jax.lax.while_loop(
        lambda carry: (carry[1] < _MOST_MOVES) & ~carry[2], move, (start, jnp.int32(0), jnp.bool_(False))
    )
    return weights, jnp.sqrt(square_norm(weights))
