"""The config of a run that starts from another: it takes over the settings that shape the model."""

import operator
import os
from collections.abc import Iterator
from typing import Any

from mtl_jax.config import Config, override
from mtl_jax.config.loading import import_modules
from mtl_jax.config.overrides import given_keys
from mtl_jax.errors import UserError
from mtl_jax.runs.folder import Folder

_SECTIONS = ("data", "model", "label_embedding", "orthogonality", "adversarial", "htan")
_NOT_INHERITED = ("model.freeze", "model.train_vectors", "htan.learning_rate", "data.buckets")
# What the earlier parameters and tokenizer cannot follow.
_SHAPING = (
    *("model.vectors", "model.embedding_size", "model.pretrained", "model.hidden_size", "model.block"),
    *("model.blocks", "model.attention_heads", "model.causal", "htan.basis", "htan.generator_size"),
)
# What would change the earlier tasks' splits or answers.
_OF_ITS_TASKS = (
    "method",
    "data.split_seed",
    "data.dev_fraction",
    "data.test_fraction",
    "label_embedding.form",
)
_OF_ITS_ANSWERS = ("data.max_length", "model.dtype")


def inherit(config: Config, folder: Folder | None = None, begun: Config | None = None) -> Config:
    """`begun` is the config that `folder` holds. With it, the earlier run is not needed to resume."""
    assert config.init_from
    import_modules(config.modules)
    if begun and begun.init_from:
        before, generations = begun, begun.earlier_tasks
    else:
        before = _earlier_config(config, folder)
        generations = (*before.earlier_tasks, before.tasks) if config.init_keep == "all" else ()
    given, values = given_keys(config), dict(_inherited(before))
    changes = {key: value for key, value in values.items() if key not in given}
    if config.model.vectors == "auto":
        changes["model.vectors"] = values["model.vectors"]
    changes |= {"options": before.options | config.options, "earlier_tasks": generations}
    if "auxiliary" not in given:
        config = config.model_copy(update={"auxiliary": before.auxiliary})
    inherited = override(config, changes)
    fixed = [*_SHAPING]
    if config.init_keep == "all":
        fixed += [*_OF_ITS_TASKS, *_OF_ITS_ANSWERS * (config.model.freeze == "shared")]
    if inherited.sharing.extends == before.method and before.model.pretrained and "method" in fixed:
        fixed.remove("method")
    if inherited.sharing.uses_encoder != before.sharing.uses_encoder:
        raise UserError(
            f"The shared layers of method {before.method} do not fit method {inherited.method}. Leave "
            f"`method` out, or train without --from."
        )
    if inherited.sharing.keeps_encoder and not before.model.pretrained:
        raise UserError(
            f"method {inherited.method} needs a pretrained encoder, and {config.init_from} has none."
        )
    for key in () if before is begun else fixed:
        if (value := operator.attrgetter(key)(inherited)) != values[key]:
            other = ", or set init_keep=shared to do without its tasks" * (key not in _SHAPING)
            raise UserError(
                f"{config.init_from} has {key}={values[key]}, so a run that starts from it cannot have "
                f"{value}. Leave that key out{other}."
            )
    return inherited


def _earlier_config(config: Config, folder: Folder | None) -> Config:
    earlier = Folder(str(config.init_from))
    if folder and _resolved(folder).startswith(_resolved(earlier)):
        raise UserError(f"The run in {earlier.store} is never written to. Choose a --workdir outside it.")
    before = earlier.whole().blueprint().config
    if before.modules and not config.modules:
        raise UserError(
            f"{earlier.store} was trained with modules of your own. Name them again in `modules`."
        )
    if config.sharing.linear or config.sharing.independent:
        raise UserError(
            f"method {config.method} shares nothing, so it cannot start from a run. Leave it out."
        )
    if before.sharing.linear or before.sharing.independent:
        raise UserError(
            f"{earlier.store} has the method {before.method}, which trains nothing that tasks share. "
            f"Train again on all the tasks, without --from."
        )
    if before.train.fine_tune_epochs and (config.init_keep == "all" or earlier.holds() != "run"):
        raise UserError(
            f"The tasks of {earlier.store} were fine-tuned into models of their own. To start from its first "
            f"stage, name the run folder and set init_keep=shared."
        )
    return before


def _resolved(folder: Folder) -> str:
    root = str(folder.store.root)
    return (root if "://" in root else os.path.realpath(root)) + "/"


def _inherited(before: Config) -> Iterator[tuple[str, Any]]:
    yield from (("method", before.method), ("regularisers", before.regularisers))
    for section in _SECTIONS:
        for name, value in getattr(before, section):
            if (key := f"{section}.{name}") not in _NOT_INHERITED:
                yield key, value
