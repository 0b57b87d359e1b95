"""The config of a warm start, which takes over the settings that shape the earlier run's model."""

import collections
import logging
import os
from typing import Any

from mtl_jax.config import Config, override
from mtl_jax.config.overrides import flatten, given_keys, with_fallbacks
from mtl_jax.errors import UserError
from mtl_jax.methods import method_of
from mtl_jax.runs.folder import Folder

logger = logging.getLogger(__name__)

_SECTIONS = ("data", "model", "auxiliary", "label_embedding", "orthogonality", "adversarial", "htan")
_NOT_INHERITED = (
    *("model.freeze", "model.train_vectors", "htan.learning_rate"),
    *("data.buckets", "data.long_texts", "data.overlap", "data.split_version"),
    *("data.train_rows", "data.sampled_tasks", "adversarial.ramp"),
)
_OF_THE_SPLITS = ("data.split_seed", "data.dev_fraction", "data.test_fraction")
# What the earlier parameters and tokenizer cannot follow.
_SHAPING = (
    *("model.vectors", "model.embedding_size", "model.pretrained", "model.hidden_size", "model.block"),
    *("model.blocks", "model.attention_heads", "model.causal", "model.word_shapes", "model.shared_layers"),
    *("htan.basis", "htan.generator_size"),
)
_OF_ITS_ANSWERS = ("data.max_length", "data.long_texts", "model.dtype")


def starting_point(earlier: Folder) -> Folder:
    """Returns the model that a warm start goes on from: the shared network that serves most tasks, if any."""
    served = collections.Counter(earlier.serving().values())
    part = max(served, key=lambda part: (method_of(part.config()).learns_shared_layers, served[part]))
    return next(iter(part.members()), part)  # An ensemble has the config of its first member.


def refuse_inside(folder: Folder, earlier: Folder) -> None:
    """Refuses a new run's folder that is, or lies in, the folder that it starts from."""
    if _real_path(folder).startswith(_real_path(earlier)):
        raise UserError(f"The run in {earlier.store} is never written to. Choose a --workdir outside it.")


def inherit(config: Config) -> Config:
    """Returns `config` with the settings and the tasks of the run that its `init_from` names.

    A run without a shared network has no parameters to hand on. Its method is then fitted anew.
    """
    earlier = Folder(str(config.init_from))
    whole, before = earlier.config(), starting_point(earlier).config()
    if before.modules and not config.modules:
        raise UserError(
            f"{earlier.store} was trained with modules of your own. Name them again in `modules`."
        )
    values, keeps_tasks = flatten(before), config.init_keep == "all"
    keys = [key for key in values if key.partition(".")[0] in _SECTIONS and key not in _NOT_INHERITED]
    keys += ["method", "regularisers"]
    if keeps_answers := keeps_tasks and config.model.freeze == "shared":
        keys += _OF_ITS_ANSWERS
    warm = method_of(before).learns_shared_layers
    if not warm and "method" in given_keys(config) and config.method != before.method:
        keys = list(_OF_THE_SPLITS)
    elif config.model.vectors == "auto":
        config = override(config, {"model.vectors": before.model.vectors})
    changes: dict[str, Any] = {
        "options": before.options | config.options,
        "earlier_tasks": (*whole.earlier_tasks, whole.tasks) if keeps_tasks else (),
    }
    if warm and keeps_tasks:  # A task that goes on keeps its head.
        entries = (entry for run in changes["earlier_tasks"] for entry in run.items())
        heads = {f"tasks.{name}.head": entry.head for name, entry in entries if name in config.tasks}
        config = with_fallbacks(config, heads)
    config = override(with_fallbacks(config, {key: values[key] for key in keys}), changes)
    if not warm:
        if (
            config.model.freeze != "none"
            and method_of(config).learns_shared_layers
            and not config.model.pretrained
        ):
            raise UserError(
                f"{earlier.store} has no shared layers to freeze. Leave out model.freeze or method."
            )
        logger.info(
            f"{earlier.store} has no shared network, so {config.method} is fitted anew on its splits."
        )
        return config
    if before.train.fine_tune_epochs and (keeps_tasks or earlier.holds() != "run"):
        raise UserError(
            f"The tasks of {earlier.store} were fine-tuned into models of their own. To start from its first "
            f"stage, name the run folder and set init_keep=shared."
        )
    fixed = [*method_of(config).fixed_by_warm_start(config, before, method_of(before)), *_SHAPING]
    _refuse_changes(config, before, [*fixed, *_OF_ITS_ANSWERS] if keeps_answers else fixed)
    return config


def _refuse_changes(config: Config, before: Config, keys: list[str]) -> None:
    old, new = flatten(before), flatten(config)
    if key := next((key for key in keys if old[key] != new[key]), None):
        other_cure = "" if key in _SHAPING else ", or set init_keep=shared to do without its tasks"
        raise UserError(
            f"{config.init_from} has {key}={old[key]}, so a run that starts from it cannot have {new[key]}. "
            f"Leave that key out{other_cure}."
        )


def _real_path(folder: Folder) -> str:
    root = str(folder.store.root)
    return (root if "://" in root else os.path.realpath(root)) + "/"
