"""For accelerators: recurrences whose state is so small that a position costs only its launches."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

Step = Callable[[Any, jax.Array, Any], jax.Array]  # (constants, state [..., S], one position's inputs)


def small_product(left: jax.Array, right: jax.Array) -> jax.Array:
    """Returns `left @ right` in full precision, as a sum that fuses with its neighbours, unlike a matmul."""
    return (left[..., :, :, None] * right[..., None, :, :]).sum(-2)


def with_parallel_derivative(step: Step, states: jax.Array, constants: Any, first: Any, inputs: Any) -> Any:
    """Returns `states` [L, ..., S] unchanged, with a derivative that takes about log L launches.

    They must be those of `state = step(constants, state, inputs[n])` from `first`. The derivative obeys a
    linear recurrence, whose S × S Jacobians are known at all positions at once, and so an associative scan
    solves it. The axes `...` must not interact.
    """
    return _known(step, jax.lax.stop_gradient(states), constants, first, inputs)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _known(step: Step, states: jax.Array, constants: Any, first: jax.Array, inputs: Any) -> jax.Array:
    return states


@_known.defjvp
def _derivative(step: Step, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    states = _known(step, *primals)

    def everywhere(constants: Any, first: jax.Array, inputs: Any, nudge: Any = 0) -> jax.Array:
        earlier = jnp.concatenate([first[None], states[:-1]]) + nudge
        return jax.vmap(step, (None, 0, 0))(constants, earlier, inputs)

    def column(direction: jax.Array) -> jax.Array:
        nudged = functools.partial(everywhere, *primals[1:])
        return jax.jvp(nudged, (jnp.zeros_like(states),), (jnp.broadcast_to(direction, states.shape),))[1]

    jacobians = jax.vmap(column, out_axes=-1)(jnp.eye(states.shape[-1], dtype=states.dtype))
    direct = jax.jvp(everywhere, primals[1:], tangents[1:])[1]
    return states, jax.lax.associative_scan(_then, (jacobians, direct))[1]


def _then(earlier: tuple[jax.Array, jax.Array], later: tuple[jax.Array, jax.Array]) -> Any:
    """Two maps x -> Jx + u, one after the other."""
    moved = (later[0] * earlier[1][..., None, :]).sum(-1)
    return small_product(later[0], earlier[0]), moved + later[1]
