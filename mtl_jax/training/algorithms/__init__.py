"""Training algorithms: how a step finds the gradient that the optimiser descends."""

from mtl_jax.config import Config
from mtl_jax.registry import Registry
from mtl_jax.training.algorithms.meta import MetaAlgorithm
from mtl_jax.training.gradients import Algorithm

__all__ = ["Algorithm", "register_algorithm"]

# By `train.algorithm`. A factory that has an argument named `config` gets the run's.
ALGORITHMS: Registry[Algorithm] = Registry(
    "algorithm",
    {
        "joint": "mtl_jax.training.gradients:Algorithm",
        "maml": "mtl_jax.training.algorithms.meta:MAML",
        "fomaml": "mtl_jax.training.algorithms.meta:FOMAML",
        "reptile": "mtl_jax.training.algorithms.meta:Reptile",
    },
)
register_algorithm = ALGORITHMS.register


def meta_algorithm(config: Config) -> MetaAlgorithm | None:
    """Returns the config's algorithm, if it learns from episodes."""
    algorithm = ALGORITHMS.create(config.train.algorithm, config.options, config=config)
    return algorithm if isinstance(algorithm, MetaAlgorithm) else None
