"""Uncertainty weighting."""

import math

import jax
import jax.numpy as jnp

from mtl_jax.training.balancers.adam import adam_direction, adam_init
from mtl_jax.training.balancers.base import TINY, Balancer, State, from_losses, require

_BOUND = math.log(100)


def uncertainty(learning_rate: float = 0.005) -> Balancer:
    """Kendall, Gal and Cipolla 2018, "Multi-Task Learning Using Uncertainty to Weigh Losses".

        minimise Σ_t exp(-s_t) L_t + s_t,  so  w_t = exp(-s_t)

    s_t = log σ_t² starts at 0 and has an Adam of its own. This is twice the paper's regression form, for any
    kind of task. As w_t tends to 1 / L_t, it is kept within [0.01, 100], lest a memorised task take over.
    """
    require(learning_rate > 0, "learning_rate", "above 0")

    def init(num_tasks: int) -> State:
        return {"log_variance": jnp.zeros(num_tasks, jnp.float32), "adam": adam_init(num_tasks)}

    def weights(state: State) -> jax.Array:
        return jnp.exp(-state["log_variance"])

    def advance(state: State, losses: jax.Array, present: jax.Array) -> State:
        direction, adam = adam_direction(
            state["adam"], 1 - weights(state) * losses, present & (losses > TINY)
        )
        log_variance = jnp.clip(state["log_variance"] - learning_rate * direction, -_BOUND, _BOUND)
        return {"log_variance": log_variance, "adam": adam}

    return from_losses(init, weights, advance)
