"""Conflict-averse gradient descent."""

import jax
import jax.numpy as jnp

from mtl_jax.training.balancers.base import Balancer, from_gradients, require
from mtl_jax.training.balancers.simplex import dots, minimise_on_simplex


def cagrad(radius: float = 0.4) -> Balancer:
    """Liu, Liu, Jin, Stone and Liu 2021, "Conflict-Averse Gradient Descent for Multi-task Learning".

        d = argmax min_t g_t · d  within  ‖d - g_0‖ ≤ c ‖g_0‖
          = g_0 + c ‖g_0‖ g_α / ‖g_α‖
        g_α = Σ_t α_t g_t, with the α on the simplex that minimises g_α · g_0 + c ‖g_0‖ ‖g_α‖

    g_0 is the mean gradient and c the radius. The step follows T d / (1 + c): the plain sum if all g_t agree.
    """
    require(0 < radius < 1, "radius", "between 0 and 1")

    def combine(gram: jax.Array, active: jax.Array, key: jax.Array) -> jax.Array:
        even = active / jnp.maximum(active.sum(), 1)
        along_mean = dots(gram, even)
        length = radius * jnp.sqrt(jnp.maximum((even * along_mean).sum(), 1e-12))
        worst, norm = minimise_on_simplex(gram, along_mean / length, active)
        return active.sum() * (even + length * worst / norm) / (1 + radius)

    return from_gradients(combine)
