"""The small convex problem that MGDA and CAGrad both solve in every step."""

import jax
import jax.numpy as jnp

_MOST_MOVES = 1000
_TOLERANCE = 1e-5


def dots(gram: jax.Array, weights: jax.Array) -> jax.Array:
    """g_t · Σ_i weights[i] g_i for each t. Not a matmul, which accelerators would round to fewer bits."""
    return (gram * weights[None, :]).sum(1)


def minimise_on_simplex(gram: jax.Array, linear: jax.Array, active: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The w ≥ 0 over `active`, with Σ w = 1, that minimises linear · w + ‖Σ_t w_t g_t‖; and that norm.

    gram: f32[T, T]; linear: f32[T]; active: bool[T]. Each move shifts weight between two tasks, by the best
    amount (pairwise Frank-Wolfe with exact line search). The norm is rounded off near 0, where it has a kink.
    """
    squares = jnp.diag(gram)
    shortest = jnp.where(active, squares, jnp.maximum(squares.max(), 1)).min()

    def square_norm(weights: jax.Array) -> jax.Array:
        return jnp.maximum((weights * dots(gram, weights)).sum(), 0) + 1e-5 * shortest

    def move(carry: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
        weights, moves, _ = carry
        along, square = dots(gram, weights), square_norm(weights)
        slopes = linear + along / jnp.sqrt(square)
        giver = jnp.where(weights > 0, slopes, -jnp.inf).argmax()
        # Moving x to each task changes the objective to: x tilt + sqrt(square + 2 x cross + x² distance).
        tilt, cross = linear - linear[giver], along - along[giver]
        distance = jnp.maximum(squares + squares[giver] - 2 * gram[giver], 1e-7 * squares[giver])
        gap = slopes[giver] - slopes
        taker = jnp.where(active.at[giver].set(False), gap / jnp.sqrt(distance), -jnp.inf).argmax()
        tilt, cross, distance = tilt[taker], cross[taker], distance[taker]
        height = jnp.maximum(square * distance - cross**2, 0)
        room = distance - tilt**2  # Without room the objective falls all the way to the edge.
        best = (-tilt * jnp.sqrt(height / jnp.where(room > 0, room, 1)) - cross) / distance
        downhill = active[taker] & (taker != giver) & (gap[taker] > 0)
        amount = jnp.where(downhill, jnp.where(room > 0, best, 1), 0).clip(0, weights[giver])
        settled = (amount <= _TOLERANCE * jnp.sqrt(square / distance)) & (amount < weights[giver])
        return weights.at[giver].add(-amount).at[taker].add(amount), moves + 1, settled | ~downhill

    start = active / jnp.maximum(active.sum(), 1)
    weights, _, _ = jax.lax.while_loop(
        lambda carry: (carry[1] < _MOST_MOVES) & ~carry[2], move, (start, jnp.int32(0), jnp.bool_(False))
    )
    return weights, jnp.sqrt(square_norm(weights))
