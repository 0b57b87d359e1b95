"""The multiple-gradient descent algorithm."""

import jax
import jax.numpy as jnp

from mtl_jax.training.balancers.base import Balancer, from_gradients
from mtl_jax.training.balancers.simplex import minimise_on_simplex


def mgda() -> Balancer:
    """Sener and Koltun 2018, "Multi-Task Learning as Multi-Objective Optimization".

        w = T argmin_α ‖Σ_t α_t g_t‖  over the simplex

    The factor T gives the scale of a plain sum. The gradients are the true ones, not the paper's upper bound,
    and are not normalised.
    """

    def combine(gram: jax.Array, active: jax.Array, key: jax.Array) -> jax.Array:
        return active.sum() * minimise_on_simplex(gram, jnp.zeros(len(gram), gram.dtype), active)[0]

    return from_gradients(combine)
