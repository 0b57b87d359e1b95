"""Fixed weights."""

import jax.numpy as jnp

from mtl_jax.training.balancers.base import Balancer, from_losses


def fixed() -> Balancer:
    """w_t = 1: the plain sum of the losses, each already multiplied by `tasks.NAME.weight`."""
    return from_losses(
        init=lambda num_tasks: {"weights": jnp.ones(num_tasks, jnp.float32)},
        weights=lambda state: state["weights"],
        advance=lambda state, losses, present: state,
    )
