"""Whether a run folder may be continued with this config and these data."""

import math
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from mtl_jax.config import Config, override
from mtl_jax.config.data import PATH_KEYS, READING_KEYS
from mtl_jax.config.overrides import flatten, with_values
from mtl_jax.config.train import RECORDING_KEYS
from mtl_jax.data.corpus import Fingerprints
from mtl_jax.errors import UserError
from mtl_jax.runs.files import CHECKPOINTS, RESULTS, TEACHER
from mtl_jax.runs.folder import Folder
from mtl_jax.system import hosts

MAY_GROW = ("train.epochs", "train.min_steps", "train.max_steps", "train.patience", "train.fine_tune_epochs")
# They choose among forms of one computation, so a run may change them when it moves to other hardware.
KERNELS = ("model.lstm_kernel", "model.attention_kernel", "train.deterministic")
_SHOWN_BY_DATA = (*PATH_KEYS, *READING_KEYS, "unlabelled")  # Of a task's keys.
_PLACES = ("model.vectors", "model.pretrained", "init_from", "teacher")  # Which may move.
_FINE_TUNING = ("fine_tune_tasks", "fine_tune_learning_rate")
# To give one of these keys its default is to leave it open.
_OPEN = (
    *("model.vectors", "model.pretrained", "model.dropout", "earlier_tasks"),
    *("train.learning_rate", "train.perturbation", "train.schedule", "htan.learning_rate"),
)


def stored_config_of(folder: Folder) -> Config | None:
    """Returns the config of the run in the folder, if there is anything of it to continue."""

    def read() -> dict[str, Any] | None:
        begun = folder.holds() and (folder.store.exists(RESULTS) or (folder.store / CHECKPOINTS).names())
        return folder.config().model_dump(mode="json") if begun else None

    tree = hosts.on_process_zero(read)
    return Config.model_validate(tree) if tree else None


def with_stored_values(config: Config, stored: Config) -> Config:
    """Returns `config` with the stored value for each key that it leaves out.

    So a change of defaults never stops a run from resuming. The places of its data are not taken over, and
    nor are its modules, since a folder never imports code.
    """
    given, current, defaults = flatten(config, given_only=True), flatten(config), flatten(Config())
    places = {f"tasks.{name}.{key}" for name in config.tasks for key in (*PATH_KEYS, "dataset")}
    left_out = (current.keys() - given.keys()) | {key for key in _OPEN if current[key] == defaults[key]}
    left_out -= {"modules", "variants", "study.methods", "study.seeds", "study.rows", *KERNELS, *places}
    values = {key: value for key, value in flatten(stored).items() if key in left_out}
    return with_values(config, values | {"options": stored.options | config.options})


def check_same_run(folder: Folder, config: Config, fingerprints: Fingerprints) -> None:
    """Refuses a config or data that are not those of the run in the folder."""
    stored = folder.config()
    if not stored.train.fine_tune_epochs:  # So these have had no effect yet.
        stored = override(stored, {f"train.{key}": getattr(config.train, key) for key in _FINE_TUNING})
    if differences := config_differences(stored, config, MAY_GROW):
        raise _refusal(folder, "config", differences)
    if differences := data_differences(folder.fingerprints(), fingerprints):
        raise _refusal(folder, "data", differences)


def config_differences(before: Config, config: Config, may_grow: tuple[str, ...] = ()) -> list[str]:
    """Returns a sentence for each difference that bears on the result."""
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


def check_same_teacher(folder: Folder, teacher: Folder, identity: Mapping[str, str]) -> None:
    """Refuses a teacher or unlabelled texts that are not those that the run began with."""
    before = folder.store.read_json(TEACHER)
    if folder.seen_texts() is None:
        # Format 2 left out slightly other unlabelled texts, and summed a teacher of several parts otherwise.
        one_part = len(set(teacher.serving().values())) == 1
        before = {**identity, "teacher": before["teacher"] if one_part else identity["teacher"]}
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
        f"Undo the change, or choose another --workdir. Only {', '.join(MAY_GROW)} may be raised."
    )


def _settings(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the settings that bear on the result. Data are compared by content, not by place or format."""
    for name, value in tree.items():
        key = prefix + name
        if isinstance(value, Mapping):
            yield from _settings(value, key + ".") if key not in ("variants", "study") else ()
        elif key == "modules":
            yield key, [PurePath(module).name for module in value]
        elif key in _PLACES and value and PurePath(value).is_absolute():
            yield key, PurePath(value).name
        elif not (
            key in KERNELS + RECORDING_KEYS
            or (name in _SHOWN_BY_DATA and "dataset" in tree and "class_weights" in tree)
        ):
            yield key, value
