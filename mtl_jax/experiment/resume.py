"""Whether a run folder may be continued with this config and these data."""

import logging
import math
import operator
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from mtl_jax.config import Config, override
from mtl_jax.config.data import PATH_KEYS, READING_KEYS
from mtl_jax.errors import UserError
from mtl_jax.runs.folder import CHECKPOINTS, RESULTS, TEACHER, Fingerprints, Folder

logger = logging.getLogger(__name__)

_MAY_GROW = ("train.epochs", "train.max_steps", "train.patience", "train.fine_tune_epochs")
# They choose among forms of one computation, so a run may change them when it moves to other hardware.
_KERNELS = ("model.lstm_kernel", "model.attention_kernel", "train.deterministic")
_SHOWN_BY_DATA = (*PATH_KEYS, *READING_KEYS, "unlabelled")  # Of a task's keys.
_PLACES = ("model.vectors", "model.pretrained", "init_from", "teacher")  # Which may move.
_FINE_TUNING = ("fine_tune_tasks", "fine_tune_learning_rate")


def continued_config(folder: Folder, config: Config) -> Config:
    """`config` with the run's own word vectors if it says `auto`. Raises if it is not the run's config."""
    before = folder.config()
    if config.model.vectors == "auto":
        config = override(config, {"model.vectors": before.model.vectors})
    if config.sharing.keeps_encoder and not config.model.pretrained:
        config = override(config, {"model.pretrained": before.model.pretrained})
    if not before.train.fine_tune_epochs:  # So these have had no effect yet.
        before = override(before, {f"train.{key}": getattr(config.train, key) for key in _FINE_TUNING})
    if differences := config_differences(before, config, _MAY_GROW):
        raise _refusal(folder, "config", differences)
    return config


def config_differences(before: Config, config: Config, may_grow: tuple[str, ...] = ()) -> list[str]:
    if list(before.tasks) != list(config.tasks):
        return [f"the tasks were {', '.join(before.tasks)} and are now {', '.join(config.tasks)}"]
    old, new = dict(_settings(before.model_dump())), dict(_settings(config.model_dump()))
    return [
        f"{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}"
        for key in {**old, **new}
        if old.get(key) != new.get(key) and not (key in may_grow and _limit(new[key]) > _limit(old[key]))
    ]


def _limit(value: int | None) -> float:
    return math.inf if value is None else value


def training_limits(config: Config) -> dict[str, int | None]:
    return {key: getattr(config.train, key.removeprefix("train.")) for key in _MAY_GROW}


def kernel_settings(config: Config) -> dict[str, Any]:
    return {key: operator.attrgetter(key)(config) for key in _KERNELS}


def results_alone(folder: Folder, config: Config, fingerprints: Fingerprints) -> dict[str, Any]:
    """Of a finished run whose checkpoints are gone. Training it again would overwrite all that is left."""
    config = continued_config(folder, config)
    check_same_data(folder, fingerprints)
    if training_limits(config) != training_limits(folder.config()):
        raise UserError(
            f"{folder.store} holds a finished run that cannot be continued, since checkpoints are missing "
            f"from {folder.store / CHECKPOINTS}. Restore them, or choose another --workdir."
        )
    logger.warning(
        f"{folder.store} holds a finished run without its checkpoints. These are its results as they were; "
        f"to train it again, choose another --workdir."
    )
    return folder.store.read_json(RESULTS)


def check_same_data(folder: Folder, fingerprints: Fingerprints) -> None:
    if differences := data_differences(folder.fingerprints(), fingerprints):
        raise _refusal(folder, "data", differences)


def check_same_teacher(folder: Folder, identity: Mapping[str, str]) -> None:
    before = folder.store.read_json(TEACHER)
    if changed := [key for key in {**before, **identity} if before.get(key) != identity.get(key)]:
        raise _refusal(folder, "teaching", [f"the {key} changed" for key in changed])


def data_differences(before: Fingerprints, fingerprints: Fingerprints) -> list[str]:
    return [
        f"the {split} rows of {task} have changed"
        for task in {**before, **fingerprints}
        for split in {**before.get(task, {}), **fingerprints.get(task, {})}
        if before.get(task, {}).get(split) != fingerprints.get(task, {}).get(split)
    ]


def _refusal(folder: Folder, what: str, differences: list[str]) -> UserError:
    listed = "".join(f"\n  {difference}" for difference in differences[:12])
    return UserError(
        f"{folder.store} holds a run whose {what} differed:{listed}\n"
        f"Undo the change, or choose another --workdir. Only {', '.join(_MAY_GROW)} may be raised."
    )


def _settings(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Those that bear on the result, by dotted key. Data are compared by content, not by place or format."""
    for name, value in tree.items():
        key = prefix + name
        if isinstance(value, Mapping):
            yield from _settings(value, key + ".") if key != "variants" else ()
        elif key == "modules":
            yield key, [PurePath(module).name for module in value]
        elif key in _PLACES and value and PurePath(value).is_absolute():
            yield key, PurePath(value).name
        elif not (
            key in _KERNELS or (name in _SHOWN_BY_DATA and "dataset" in tree and "class_weights" in tree)
        ):
            yield key, value
