"""A run's two stages: the joint or meta stage, and then each task's fine-tuning from its best checkpoint."""

import dataclasses
import logging
from typing import Any

import optax

from mtl_jax.config import Config, override
from mtl_jax.errors import UserError
from mtl_jax.losses.perturbation import Perturbation
from mtl_jax.models.base import HEAD
from mtl_jax.models.stacking import Units, entry_of
from mtl_jax.runs.blueprint import Blueprint, Member
from mtl_jax.runs.folder import CHECKPOINTS, FINE_TUNED, Folder
from mtl_jax.training.algorithms import ALGORITHMS
from mtl_jax.training.algorithms.meta import MetaAlgorithm
from mtl_jax.training.meta_step import MetaTrainer
from mtl_jax.training.step import Trainer

logger = logging.getLogger(__name__)


def meta_algorithm(config: Config) -> MetaAlgorithm | None:
    """The config's algorithm, if it learns from episodes."""
    algorithm = ALGORITHMS.create(config.train.algorithm, config.options, config=config)
    return algorithm if isinstance(algorithm, MetaAlgorithm) else None


def check_stages(config: Config) -> None:
    train = config.train
    if config.sharing.independent and (train.fine_tune_epochs or train.source_tasks):
        key = "train.fine_tune_epochs" if train.fine_tune_epochs else "train.source_tasks"
        raise UserError(
            f"method {config.method} trains each task alone from the start, so it has no use for {key}. "
            f"Leave that out, or choose a method that shares, such as hard."
        )
    if meta_algorithm(config):
        if train.balancer != "fixed":
            raise UserError(f"train.algorithm={train.algorithm} takes no balancer. Set train.balancer=fixed.")
        if train.schedule not in ("auto", "sampled"):
            raise UserError(
                f"train.algorithm={train.algorithm} samples the tasks of each step, so it cannot follow "
                f"train.schedule={train.schedule}. Set train.schedule=sampled."
            )
    if train.source_tasks and train.balancer != "fixed":
        raise UserError(
            f"train.balancer={train.balancer} weighs all tasks, and train.source_tasks picks some. Leave "
            f"one of the two out."
        )


def fine_tuning_config(config: Config) -> Config:
    """The settings of the second stage, as those of a run of its own."""
    train = config.train
    changes: dict[str, Any] = {
        "epochs": train.fine_tune_epochs,
        "max_steps": None,
        "learning_rate": train.fine_tune_learning_rate or train.learning_rate,
        "algorithm": "joint" if meta_algorithm(config) else train.algorithm,
        "schedule": "sampled",
        "balancer": "fixed",
        "balancer_options": {},
    }
    return override(config, {f"train.{key}": value for key, value in changes.items()})


def trainer_of(
    member: Member, config: Config, transformation: optax.GradientTransformation | None = None
) -> Trainer:
    """`config` is that of the member's stage, which its feed holds."""
    trainer = (MetaTrainer if meta_algorithm(config) else Trainer).from_config(member, config, transformation)
    if not member.fine_tuned:
        return trainer
    kept = tuple((name, each) for name, each in trainer.regularisers if isinstance(each, Perturbation))
    return dataclasses.replace(trainer, regularisers=kept)


def fine_tuning_start(folder: Folder, blueprint: Blueprint) -> Units:
    """The first stage's best parameters without the heads, which are then drawn anew."""
    member = blueprint.members[0]
    _, (params,) = folder.checkpoints(blueprint, 0).best("params")
    units = member.stack.stack(params, member.layout.names)
    heads = {name for name in units if member.stack.group_of(name) and entry_of(name) == HEAD}
    return {name: unit for name, unit in units.items() if name not in heads}


def discard_fine_tuned(folder: Folder) -> None:
    """Called when the first stage goes on, since its best checkpoint may then change."""
    if (folder.store / CHECKPOINTS / FINE_TUNED).names():
        logger.warning("The first stage goes on, so the fine-tuned models are deleted and will be made anew.")
        folder.store.delete(f"{CHECKPOINTS}/{FINE_TUNED}")
