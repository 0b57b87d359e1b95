"""The checks that refuse a config before anything is downloaded or compiled."""

from typing import Any

from mtl_jax.config import Config
from mtl_jax.config.loading import import_modules
from mtl_jax.encoders import ENCODERS
from mtl_jax.errors import UserError, suggest
from mtl_jax.kinds import KINDS
from mtl_jax.losses import REGULARISERS
from mtl_jax.methods import METHODS, method_name, method_of
from mtl_jax.registry import Registry
from mtl_jax.runs.spec import build_regularisers, untrained_models
from mtl_jax.runs.stage_tasks import check_stage_tasks
from mtl_jax.tasks import Task
from mtl_jax.tracking import check_trackers
from mtl_jax.training.algorithms import ALGORITHMS, meta_algorithm
from mtl_jax.training.balancers import get_balancer
from mtl_jax.training.optimizers import CUSTOM, check_optimizer

_REGISTRIES: tuple[Registry[Any], ...] = (METHODS, ENCODERS, KINDS, REGULARISERS, ALGORITHMS)


def check_config(config: Config) -> None:
    """Refuses keys that do not fit together. It imports the config's modules, and touches no data."""
    import_modules(config.modules)
    if not config.tasks:
        raise UserError("The config has no tasks. Add one with --task NAME=PATH.")
    if config.options:  # Those of a method that this run does not use are allowed, for a study's sake.
        known = [
            f"{name}.{key}" for registry in _REGISTRIES for name in registry for key in registry.keys(name)
        ]
        if unknown := sorted(config.options.keys() - known):
            raise UserError(f"options.{unknown[0]} is not a config key. {suggest(unknown[0], known)}")
    options_in_use(config)
    method_of(config).check(config)
    if not config.init_from and (config.earlier_tasks or config.init_keep != "all"):
        raise UserError("init_keep and earlier_tasks are about an earlier run. Name it with --from RUN.")
    _check_training(config)
    _check_mixture(config)
    if config.train.optimizer != CUSTOM:
        check_optimizer(config.train)
    check_trackers(config.train.trackers)


def check_tasks(config: Config, tasks: dict[str, Task]) -> None:
    """Refuses a method, a regulariser or a choice of stages that cannot work on these tasks."""
    check_stage_tasks(config, tasks)
    method_of(config).check_tasks(config, tasks)
    for model in untrained_models(config, tasks):
        build_regularisers(config, model)


def options_in_use(config: Config) -> dict[str, Any]:
    """Returns the value of each key under `options` that the run reads, with the defaults spelled out."""
    method = method_name(config)
    names = (
        [method] if method in METHODS else [],
        [config.model.block],
        [task.kind for task in config.tasks.values() if task.kind],
        [*method_of(config).regularisers, *config.regularisers],
        [config.train.algorithm],
    )
    return {
        f"{name}.{key}": value
        for registry, in_use in zip(_REGISTRIES, names, strict=True)
        for name in in_use
        for key, value in registry.options(name, config.options).items()
    }


def _check_training(config: Config) -> None:
    train = config.train
    balancer = get_balancer(train.balancer, train.balancer_options)
    if (balancer.needs_all_tasks or balancer.needs_gradients) and train.schedule not in ("auto", "all"):
        raise UserError(
            f"train.balancer={train.balancer} compares all tasks in each step, and under train.schedule="
            f"{train.schedule} a step holds one. Set train.schedule=all, or choose another balancer."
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


def _check_mixture(config: Config) -> None:
    """Refuses a `rate` or a `shares_head` that the run could not follow."""
    rates = [task.rate for task in config.tasks.values() if task.rate]
    balancer = get_balancer(config.train.balancer, config.train.balancer_options)
    if rates and (config.train.schedule == "all" or balancer.needs_all_tasks or balancer.needs_gradients):
        raise UserError(
            "Every step of this run holds all tasks, so none can have a `rate`. Set train.schedule=sampled "
            "and train.balancer=fixed, or give the task a `weight`."
        )
    if len(rates) < len(config.tasks) and sum(rates) >= 1:
        raise UserError(
            f"The tasks' rates sum to {sum(rates):g}, which leaves no steps for those without one. Lower "
            "them, or give every task a rate."
        )
    if any(task.shares_head for task in config.tasks.values()):
        if method_of(config).joins_labels:
            raise UserError(
                "Mechanism C scores all tasks' labels in one head already. Leave shares_head out."
            )
        if config.init_from:
            raise UserError("shares_head is for a run that starts from nothing. Leave it out, or --from.")
