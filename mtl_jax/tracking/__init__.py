"""Sends a run's config, curves and scores to experiment trackers. TensorBoard's files are in `runs.logs`."""

import importlib.util
from collections.abc import Iterable

from mtl_jax.errors import UserError
from mtl_jax.registry import Registry
from mtl_jax.tracking.base import Tracker

# Each has the name of its library, and of the extra that installs it.
TRACKERS: Registry[Tracker] = Registry(
    "tracker",
    {"mlflow": "mtl_jax.tracking.mlflow:MlflowTracker", "wandb": "mtl_jax.tracking.wandb:WandbTracker"},
)


def check_trackers(names: Iterable[str]) -> None:
    """Refuses a tracker whose library is not installed."""
    for name in names:
        if name in TRACKERS and importlib.util.find_spec(name) is None:
            raise UserError(
                f'train.trackers: {name} is not installed. In a clone, run: pip install ".[{name}]"'
            )
