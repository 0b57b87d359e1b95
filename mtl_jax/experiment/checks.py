"""The checks of a config that need no data, and the settings that it leaves to be worked out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mtl_jax.config import Config, override
from mtl_jax.config.forms import with_forms
from mtl_jax.config.loading import import_modules
from mtl_jax.config.overrides import given_keys
from mtl_jax.data.sources import local_files
from mtl_jax.data.tokens.vocabulary import DEFAULT_VECTORS
from mtl_jax.encoders import ENCODERS, Encoder, PretrainedEncoder
from mtl_jax.errors import UserError, suggest
from mtl_jax.kinds import KINDS
from mtl_jax.losses import REGULARISERS
from mtl_jax.methods import METHODS, canonical_name
from mtl_jax.registry import Registry
from mtl_jax.runs.blueprint import untrained_encoder
from mtl_jax.training.algorithms import ALGORITHMS
from mtl_jax.training.balancers import get_balancer

_REGISTRIES: tuple[Registry[Any], ...] = (METHODS, ENCODERS, KINDS, REGULARISERS, ALGORITHMS)
WHOLE_TEXT = 20_000  # Tokens that TF-IDF reads, for which length costs little.
_ABOVE_FROZEN = 2e-3  # The learning rate of adapters and heads.


def check_config(config: Config) -> None:
    """Touches no data set and no network. Imports the modules that the config names."""
    import_modules(config.modules)
    if not config.tasks:
        raise UserError("The config has no tasks. Add one with --task NAME=PATH.")
    override(config, {"method": _method_name(config)})  # Now that the modules have registered theirs.
    _check_options(config)
    _options_in_use(config)
    _check_starting_points(config)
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
    if config.sharing.keeps_encoder and not config.sharing.linear and not config.model.pretrained:
        config = override(config, {"model.pretrained": DEFAULT_VECTORS})
    model, train, pretrained = config.model, config.train, config.model.pretrained is not None
    balancer = get_balancer(train.balancer, train.balancer_options)
    encoder: Any = PretrainedEncoder if pretrained else Encoder
    if config.sharing.uses_encoder and not pretrained:
        encoder = untrained_encoder(config)
    rate = train.learning_rate or (
        _ABOVE_FROZEN if pretrained and is_frozen(config) else encoder.learning_rate
    )
    changes: dict[str, Any] = {
        "method": _method_name(config),
        "options": config.options | _options_in_use(config),
        "model.dropout": (0.1 if pretrained else 0.25) if model.dropout is None else model.dropout,
        "train.learning_rate": rate,
        "train.perturbation": encoder.perturbation if train.perturbation is None else train.perturbation,
        # The generators feed back on themselves, and at 2e-2 their α can grow until the next block saturates.
        "htan.learning_rate": config.htan.learning_rate or (1e-3 if pretrained else min(rate, 2e-3)),
    }
    if is_frozen(config) or model.freeze not in ("none", 0):
        changes["model.train_vectors"] = False
    if config.sharing.linear:
        changes |= {"model.dropout": 0.0, "train.learning_rate": None, "htan.learning_rate": None}
        changes["model.vectors"] = "none"
        if not config.sharing.uses_encoder and "data.max_length" not in given_keys(config):
            changes["data.max_length"] = WHOLE_TEXT
    if train.schedule == "auto":
        changes["train.schedule"] = (
            "all" if balancer.needs_all_tasks or balancer.needs_gradients else "sampled"
        )
    changes |= {key: str(path.absolute()) for key, path in local_files(config).items()}
    sources = {"model.vectors": model.vectors, "model.pretrained": model.pretrained}
    for key, source in (sources | {"init_from": config.init_from, "teacher": config.teacher}).items():
        if source and changes.get(key, source) not in ("auto", "none") and Path(source).expanduser().exists():
            changes[key] = str(Path(source).expanduser().absolute())
    return override(with_forms(config), changes)


def on_the_same_data(config: Config, changes: Mapping[str, Any]) -> Config:
    """The defaults with `changes`, on the tasks and splits of `config`."""
    tasks = {name: task.model_copy(update={"unlabelled": None}) for name, task in config.tasks.items()}
    splits = {
        f"data.{key}": getattr(config.data, key) for key in ("split_seed", "dev_fraction", "test_fraction")
    }
    kept = Config(modules=config.modules, options=config.options, seed=config.seed, tasks=tasks)
    return with_defaults(override(kept, splits | dict(changes)))


def is_frozen(config: Config) -> bool:
    """Whether nothing is trained of the encoder that the run starts from."""
    return config.sharing.keeps_encoder or config.model.freeze == "shared"


def _check_starting_points(config: Config) -> None:
    model, train = config.model, config.train
    if config.sharing.linear:
        unused = {
            "init_from": config.init_from,
            "teacher": config.teacher,
            "regularisers": config.regularisers,
            "train.fine_tune_epochs": train.fine_tune_epochs,
            "train.source_tasks": train.source_tasks,
        }
        for key in filter(unused.get, unused):
            raise UserError(
                f"method {config.method} is a linear model that a solver fits, so it has no use for {key}. "
                f"Leave that out, or choose a network, such as hard."
            )
    elif train.folds:
        raise UserError("train.folds is for frozen, tfidf and tfidf-pooled. Leave it out, or choose one.")
    has_start = config.init_from or model.pretrained or config.sharing.keeps_encoder
    if model.freeze not in ("none", 0) and not has_start:
        raise UserError(
            f"model.freeze={model.freeze} would hold random weights. Give --from RUN or model.pretrained."
        )
    if not config.init_from and (config.earlier_tasks or config.init_keep != "all"):
        raise UserError("init_keep and earlier_tasks are about an earlier run. Name it with --from RUN.")
    for name, task in config.tasks.items():
        if task.unlabelled and not config.teacher and not config.sharing.linear:
            raise UserError(f"tasks.{name}.unlabelled needs a run to answer its texts. Set teacher=RUN.")


def _method_name(config: Config) -> str:
    try:
        return canonical_name(config.method)
    except ValueError as error:
        raise UserError(f"method: {error}") from None


def _options_in_use(config: Config) -> dict[str, Any]:
    """With their defaults, so that a later change of one cannot change the run."""
    method = _method_name(config)
    names = (
        [method] if method in METHODS else [],
        [config.model.block],
        [task.kind for task in config.tasks.values() if task.kind],
        [*config.sharing.regularisers, *config.regularisers],
        [config.train.algorithm],
    )
    return {
        f"{name}.{key}": value
        for registry, own in zip(_REGISTRIES, names, strict=True)
        for name in own
        for key, value in registry.options(name, config.options).items()
    }


def _check_options(config: Config) -> None:
    """Those of something that this run does not use are allowed, since a study's other methods may."""
    if config.options:
        known = [f"{name}.{key}" for own in _REGISTRIES for name in own for key in own.keys(name)]
        for key in config.options.keys() - known:
            raise UserError(f"options.{key} is not a config key. {suggest(key, known)}")
