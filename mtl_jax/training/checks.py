"""The checks of a config that need no data, and the settings that it leaves to be worked out."""

from pathlib import Path
from typing import Any

from mtl_jax.config import Config, override
from mtl_jax.config.loading import import_modules
from mtl_jax.data.sources import local_files
from mtl_jax.errors import UserError
from mtl_jax.models.mechanisms import mechanisms_for
from mtl_jax.training.balancers import get_balancer


def check_config(config: Config) -> None:
    """Touches no data set and no network. Imports the modules that the config names."""
    import_modules(config.modules)
    if not config.tasks:
        raise UserError("The config has no tasks. Add one with --task NAME=PATH.")
    mechanisms_for(config.sharing.letters)
    train = config.train
    balancer = get_balancer(train.balancer, train.balancer_options)
    if (balancer.needs_all_tasks or balancer.needs_gradients) and train.schedule not in ("auto", "all"):
        raise UserError(
            f"train.balancer={train.balancer} compares all tasks in each step, and under train.schedule="
            f"{train.schedule} a step holds one. Set train.schedule=all, or choose another balancer."
        )
    if train.balancer != "fixed" and config.sharing.independent:
        raise UserError(f"method {config.method} trains each task alone, so set train.balancer=fixed.")


def with_defaults(config: Config) -> Config:
    """Spells out what depends on other settings, and makes paths absolute, for the run folder."""
    model, train, pretrained = config.model, config.train, config.model.pretrained is not None
    balancer = get_balancer(train.balancer, train.balancer_options)
    attention = pretrained or (model.block == "attention" and config.sharing.family == "stack")
    rate = train.learning_rate or (5e-5 if pretrained else 2e-3 if attention else 5e-3)
    perturbation = 0.0 if attention else 0.15
    changes: dict[str, Any] = {
        "model.dropout": (0.1 if pretrained else 0.25) if model.dropout is None else model.dropout,
        "train.learning_rate": rate,
        "train.perturbation": perturbation if train.perturbation is None else train.perturbation,
        # The generators feed back on themselves, and at 2e-2 their α can grow until the next block saturates.
        "htan.learning_rate": config.htan.learning_rate or (1e-3 if pretrained else min(rate, 2e-3)),
    }
    if train.schedule == "auto":
        changes["train.schedule"] = (
            "all" if balancer.needs_all_tasks or balancer.needs_gradients else "sampled"
        )
    changes |= {key: str(path.absolute()) for key, path in local_files(config).items()}
    for key, source in (("model.vectors", model.vectors), ("model.pretrained", model.pretrained)):
        if source and source not in ("auto", "none") and Path(source).expanduser().exists():
            changes[key] = str(Path(source).expanduser().absolute())
    return override(config, changes)
