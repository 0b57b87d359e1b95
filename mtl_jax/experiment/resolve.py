"""`resolve`: from the config that a user gave to one with nothing left open, and its data."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mtl_jax.config import Config, override
from mtl_jax.config.loading import import_modules
from mtl_jax.config.overrides import flatten
from mtl_jax.config.splits import SPLIT_KEYS
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.sources import local_files
from mtl_jax.experiment.checks import check_config, check_tasks, options_in_use
from mtl_jax.experiment.history import texts_seen_before
from mtl_jax.experiment.inheriting import inherit, refuse_inside
from mtl_jax.experiment.recipe import with_encoder_for_language, with_recipe
from mtl_jax.experiment.resume import stored_config_of, with_stored_values
from mtl_jax.methods import method_name, method_of
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.migrations.data import corpus_of
from mtl_jax.training.balancers import get_balancer


@dataclasses.dataclass(frozen=True)
class Resolved:
    """A checked config in which no key is left to a default that could change, with its data."""

    config: Config
    corpus: Corpus


def resolve(
    config: Config,
    folder: Folder | None = None,
    *,
    on_cpu: bool,
    devices: int = 1,
    stored: Config | None = None,
    corpus: Corpus | None = None,
    download: bool = True,
) -> Resolved:
    """Checks a config, loads its data, and fills in every key that it leaves out.

    Such a key takes the first value that one of these has: the run that is resumed, the run that `init_from`
    names, the recipe, and the defaults.

    Args:
        config: The config as the user gave it.
        folder: The run's folder, which may hold the start of the run.
        on_cpu: Whether training will be on a CPU, for which the recipe takes smaller batches.
        devices: How many devices will share a batch.
        stored: The config to resume, if it is kept elsewhere than in `folder`.
        corpus: The main tasks' data, if they are loaded already.
        download: Whether to settle the default vectors or encoder, which may fetch them.
    """
    import_modules(config.modules)
    if folder and config.init_from:
        refuse_inside(folder, Folder(config.init_from))
    if folder and not stored:
        stored = stored_config_of(folder)
    if stored:
        config = with_stored_values(config, stored)
    elif config.init_from:
        config = inherit(config)
    if per_device := config.train.batch_size_per_device:  # A run keeps its batch, wherever it goes on.
        size = stored.train.batch_size if stored else per_device * devices
        config = override(config, {"train.batch_size": size})
    check_config(config)
    if corpus is None and stored and folder:
        corpus = corpus_of(folder, config)
    elif corpus is None:
        corpus = Corpus.load(config, texts_seen_before(config))
    if download:
        config = with_encoder_for_language(config, corpus)
    method = method_of(config)
    corpus = method.corpus(config, corpus)
    if not (config.init_from and method.learns_shared_layers):  # Or else once the earlier tasks have joined.
        check_tasks(with_defaults(config), corpus.tasks)
    config = with_defaults(with_recipe(config, corpus, on_cpu))
    return Resolved(override(config, method.downloads(config, corpus)) if download else config, corpus)


def on_the_same_data(config: Config, changes: Mapping[str, Any]) -> Config:
    """Returns the default config with `changes`, on the tasks and the splits of `config`."""
    tasks = {name: task.model_copy(update={"unlabelled": None}) for name, task in config.tasks.items()}
    values = flatten(config)
    of_data = ("data.long_texts", "data.train_rows", "data.sampled_tasks", *SPLIT_KEYS)
    kept = {key: values[key] for key in ("modules", "options", "seed", "train.trackers", *of_data)}
    return override(Config(tasks=tasks), kept | dict(changes))


def with_defaults(config: Config) -> Config:
    """Fills in the keys whose defaults depend only on other keys, and makes paths absolute."""
    changes: dict[str, Any] = {
        "method": method_name(config),
        "options": config.options | options_in_use(config),
    }
    changes |= method_of(config).defaults(config)
    if config.train.schedule == "auto":
        balancer = get_balancer(config.train.balancer, config.train.balancer_options)
        changes["train.schedule"] = (
            "all" if balancer.needs_all_tasks or balancer.needs_gradients else "sampled"
        )
    changes |= {key: str(path.absolute()) for key, path in local_files(config).items()}
    places = {"model.vectors": config.model.vectors, "model.pretrained": config.model.pretrained}
    for key, place in (places | {"init_from": config.init_from, "teacher": config.teacher}).items():
        if place and changes.get(key, place) not in ("auto", "none") and Path(place).expanduser().exists():
            changes[key] = str(Path(place).expanduser().absolute())
    return override(config, changes)
