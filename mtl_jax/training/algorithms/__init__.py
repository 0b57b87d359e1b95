"""Training algorithms: how a step finds the gradient that the optimiser descends."""

from mtl_jax.registry import Registry
from mtl_jax.training.algorithms.base import Algorithm

__all__ = ["Algorithm", "register_algorithm"]

# By `train.algorithm`. A factory that has an argument named `config` gets the run's.
ALGORITHMS: Registry[Algorithm] = Registry(
    "algorithm",
    {
        "joint": "mtl_jax.training.algorithms.base:Algorithm",
        "maml": "mtl_jax.training.algorithms.meta:MAML",
        "fomaml": "mtl_jax.training.algorithms.meta:FOMAML",
        "reptile": "mtl_jax.training.algorithms.meta:Reptile",
    },
)
register_algorithm = ALGORITHMS.register
