"""Multi-task learning for text, in JAX and Flax."""

import importlib
from typing import Any

__version__ = "0.2.0"

# Imported on first use, so that `mtl-jax --help` does not wait for JAX.
_HOMES = {
    "Callback": "mtl_jax.training.callbacks",
    "Config": "mtl_jax.config",
    "MultiTaskEstimator": "mtl_jax.estimator",
    "TaskConfig": "mtl_jax.config",
    "Task": "mtl_jax.tasks",
    "UserError": "mtl_jax.errors",
    "audit": "mtl_jax.labelling.auditing",
    "auto": "mtl_jax.search.run",
    "configure": "mtl_jax.system.runtime",
    "export": "mtl_jax.shipping.exporting",
    "group": "mtl_jax.grouping.run",
    "load": "mtl_jax.inference.loading",
    "load_config": "mtl_jax.config",
    "suggest": "mtl_jax.labelling.suggesting",
    "train": "mtl_jax.experiment.run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mtl_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
