"""Adam for one number per task. Unlike Optax's it counts steps by task, so a task can sit one out."""

import jax
import jax.numpy as jnp

from mtl_jax.training.balancers.base import State


def adam_init(num_tasks: int) -> State:
    return {name: jnp.zeros(num_tasks, jnp.float32) for name in ("count", "mean", "square")}


def adam_direction(state: State, gradient: jax.Array, moving: jax.Array) -> tuple[jax.Array, State]:
    """Returns Adam's step [T] at a learning rate of 1, and the next state. Only `moving` tasks take it."""
    count = state["count"] + 1
    mean = 0.9 * state["mean"] + 0.1 * gradient
    square = 0.999 * state["square"] + 0.001 * gradient**2
    direction = mean / (1 - 0.9**count) / (jnp.sqrt(square / (1 - 0.999**count)) + 1e-8)
    moved = {"count": count, "mean": mean, "square": square}
    kept = {name: jnp.where(moving, moved[name], state[name]) for name in moved}
    return jnp.where(moving, direction, 0), kept
