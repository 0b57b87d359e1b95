"""Projecting conflicting gradients."""

import jax
import jax.numpy as jnp

from mtl_jax.training.balancers.base import Balancer, from_gradients


def pcgrad() -> Balancer:
    """Yu, Kumar, Gupta, Levine, Hausman and Finn 2020, "Gradient Surgery for Multi-Task Learning".

        p_i = g_i;  for each j ≠ i in a random order:  p_i -= min(p_i · g_j, 0) g_j / ‖g_j‖²

    The step follows Σ_i p_i. Each p_i is kept as coefficients of the g_t, so the Gram matrix is enough.
    """

    def combine(gram: jax.Array, active: jax.Array, key: jax.Array) -> jax.Array:
        tasks = jnp.arange(len(gram))
        squares = jnp.where(active, jnp.diag(gram), 1)

        def project(coefficients: jax.Array, others: jax.Array) -> tuple[jax.Array, None]:
            """coefficients [T, T], a row for each p_i; others int[T], the j that each meets now."""
            conflict = jnp.minimum((coefficients * gram[others]).sum(1), 0) * (others != tasks)
            return coefficients.at[tasks, others].add(-conflict / squares[others]), None

        orders = jnp.argsort(jax.random.uniform(key, gram.shape), axis=0)  # Column i is p_i's order.
        return jax.lax.scan(project, jnp.eye(len(gram), dtype=gram.dtype), orders)[0].sum(0)

    return from_gradients(combine)
