"""Regularisers, which add terms to the tasks' losses. `base.Regulariser` is the interface."""

from mtl_jax.losses.base import STATISTIC, Clock, Regulariser, Statistics, Term
from mtl_jax.registry import Registry

__all__ = ["STATISTIC", "Clock", "Regulariser", "Statistics", "Term", "register_regulariser"]

# A factory that has an argument named `config` gets the run's.
REGULARISERS: Registry[Regulariser] = Registry(
    "regulariser",
    {
        "orthogonality": "mtl_jax.losses.orthogonality:from_config",
        "adversarial": "mtl_jax.losses.adversarial:from_config",
        "gaussian-distance": "mtl_jax.losses.distance:gaussian_from_config",
        "spd-distance": "mtl_jax.losses.distance:learned_from_config",
    },
)
register_regulariser = REGULARISERS.register
