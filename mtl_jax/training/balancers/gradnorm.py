"""GradNorm."""

import jax
import jax.numpy as jnp

from mtl_jax.training.balancers.adam import adam_direction, adam_init
from mtl_jax.training.balancers.base import TINY, Balancer, State, Weights, require

_FLOOR = 1e-3  # Keeps the weights positive.


def gradnorm(alpha: float = 1.5, learning_rate: float = 0.005) -> Balancer:
    """Chen, Badrinarayanan, Lee and Rabinovich 2018, "GradNorm".

        G_t = w_t ‖g_t‖,  r_t = (L_t / L_t(0)) / mean_i (L_i / L_i(0))
        minimise Σ_t |G_t - mean(G) r_t^alpha| over w, with the targets held constant

    w takes one Adam step in each training step, and is then scaled to a mean of 1. The norm covers all shared
    parameters, where the paper takes the last shared layer. L_t(0) is the first step's loss.
    """
    require(alpha >= 0, "alpha", "0 or more")
    require(learning_rate > 0, "learning_rate", "above 0")

    def init(num_tasks: int) -> State:
        return {
            "weights": jnp.ones(num_tasks, jnp.float32),
            "first": jnp.zeros(num_tasks, jnp.float32),
            "adam": adam_init(num_tasks),
        }

    def update(
        state: State, losses: jax.Array, present: jax.Array, gram: jax.Array | None, key: jax.Array
    ) -> tuple[Weights, State]:
        assert gram is not None
        weights, norms = state["weights"], jnp.sqrt(jnp.diag(gram))
        active = present & (losses > TINY) & (norms > 0)

        def mean(values: jax.Array) -> jax.Array:
            return jnp.where(active.any(), values.mean(where=active), 1)

        first = jnp.where(active & (state["first"] == 0), losses, state["first"])
        progress = losses / jnp.maximum(first, TINY)
        targets = mean(weights * norms) * (progress / mean(progress)) ** alpha
        direction, adam = adam_direction(state["adam"], jnp.sign(weights * norms - targets) * norms, active)
        moved = jnp.maximum(weights - learning_rate * direction, _FLOOR)
        moved = jnp.where(active, moved * mean(weights) / mean(moved), weights)
        return Weights(weights, weights), {"weights": moved, "first": first, "adam": adam}

    return Balancer(init, update, needs_gradients=True, needs_all_tasks=True)
