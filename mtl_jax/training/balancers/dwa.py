"""Dynamic weight averaging."""

import jax
import jax.numpy as jnp

from mtl_jax.training.balancers.base import TINY, Balancer, State, from_losses, require


def dwa(temperature: float = 2.0, window: float = 50) -> Balancer:
    """Liu, Johns and Davison 2019, "End-to-End Multi-Task Learning with Attention".

        r_t = L_t(k - 1) / L_t(k - 2),  w = T softmax(r / temperature)

    L_t(k) is the mean loss over task t's k-th `window` of steps, counting those that hold the task; the paper
    averages over epochs. r_t is 1 until two windows are complete.
    """
    require(temperature > 0, "temperature", "above 0")
    require(1 <= window <= 1e7 and window == int(window), "window", "a whole number from 1 to 10,000,000")

    def init(num_tasks: int) -> State:
        state = {name: jnp.zeros(num_tasks, jnp.float32) for name in ("total", "count", "last")}
        return state | {"ratio": jnp.ones(num_tasks, jnp.float32)}

    def weights(state: State) -> jax.Array:
        return len(state["ratio"]) * jax.nn.softmax(state["ratio"] / temperature)

    def advance(state: State, losses: jax.Array, present: jax.Array) -> State:
        total, count = state["total"] + jnp.where(present, losses, 0), state["count"] + present
        full, mean = count >= window, total / window
        ratio = jnp.where(state["last"] > TINY, mean / jnp.maximum(state["last"], TINY), 1)
        return {
            "total": jnp.where(full, 0, total),
            "count": jnp.where(full, 0, count),
            "last": jnp.where(full, mean, state["last"]),
            "ratio": jnp.where(full, ratio, state["ratio"]),
        }

    return from_losses(init, weights, advance)
