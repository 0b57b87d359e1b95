"""Fast adaptive multitask optimisation."""

import jax
import jax.numpy as jnp

from mtl_jax.training.balancers.adam import adam_direction, adam_init
from mtl_jax.training.balancers.base import TINY, Balancer, State, from_losses, require


def famo(learning_rate: float = 0.025, decay: float = 0.001) -> Balancer:
    """Liu, Feng, Stone and Liu 2023, "FAMO: Fast Adaptive Multitask Optimization".

        z = softmax(ξ),  w_t ∝ z_t / L_t  with a mean of 1
        ξ takes an Adam step down  (∂z/∂ξ)ᵀ (log L_before - log L_after) + decay ξ

    The paper measures one batch before and after the step, with a second forward pass. Here the two are
    the losses of consecutive steps, and so of different batches, and w uses the previous step's losses.
    """
    require(learning_rate > 0, "learning_rate", "above 0")
    require(decay >= 0, "decay", "0 or more")

    def init(num_tasks: int) -> State:
        state = {name: jnp.zeros(num_tasks, jnp.float32) for name in ("logits", "last")}
        return state | {"adam": adam_init(num_tasks)}

    def weights(state: State) -> jax.Array:
        known = state["last"] > TINY  # A task with no loss keeps a weight of 1, and does not take all of it.
        shares = jax.nn.softmax(state["logits"] - jnp.log(jnp.maximum(state["last"], TINY)), where=known)
        return jnp.where(known, known.sum() * shares, 1)

    def advance(state: State, losses: jax.Array, present: jax.Array) -> State:
        active = present & (losses > TINY) & (state["last"] > TINY)
        gains = jnp.where(active, jnp.log(jnp.maximum(state["last"], TINY) / jnp.maximum(losses, TINY)), 0)
        shares = jax.nn.softmax(state["logits"], where=active)
        gradient = shares * (gains - (shares * gains).sum()) + decay * state["logits"]
        direction, adam = adam_direction(state["adam"], gradient, active)
        last = jnp.where(present, losses, state["last"])
        return {"logits": state["logits"] - learning_rate * direction, "last": last, "adam": adam}

    return from_losses(init, weights, advance, needs_all_tasks=True)
