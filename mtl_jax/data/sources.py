"""The files and data sets that a config names, as read."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path

from mtl_jax.config import Config, TaskConfig
from mtl_jax.config.data import PATH_KEYS, SYNTHETIC
from mtl_jax.data.examples import TaskData
from mtl_jax.data.files.cache import read_cached
from mtl_jax.data.files.columns import Expected
from mtl_jax.data.files.folders import split_files
from mtl_jax.data.files.labelled import TREEBANK_VIEWS, no_labels
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.reading import Reading, Target
from mtl_jax.errors import UserError

logger = logging.getLogger(__name__)

_VIEWS = {**TREEBANK_VIEWS, "chunk": Expected((), False, ((None, "tagging"),))}


@dataclasses.dataclass
class Source:
    """One entry of the config as read, before carving."""

    name: str
    key: str  # Its dotted config key.
    readings: dict[str, Reading]  # By split.
    from_files: bool = True

    @property
    def missing(self) -> tuple[str, ...]:
        return tuple(split for split in ("dev", "test") if split not in self.readings)


def local_files(config: Config) -> dict[str, Path]:
    """Each file or folder of data that the config names, by its dotted key."""
    entries = {f"tasks.{name}": settings for name, settings in config.tasks.items()}
    entries |= {"auxiliary.treebank": config.auxiliary.treebank, "auxiliary.chunks": config.auxiliary.chunks}
    return {
        f"{prefix}.{key}": Path(path).expanduser()
        for prefix, settings in entries.items()
        for key in PATH_KEYS
        if (path := getattr(settings, key)) and "://" not in path
    }


def read_sources(config: Config) -> list[Source]:
    if not config.tasks:
        raise UserError("The config has no tasks. Add one with --task NAME=PATH.")
    return [read_source(name, f"tasks.{name}", settings) for name, settings in config.tasks.items()]


def read_source(name: str, key: str, settings: TaskConfig, view: str | None = None) -> Source:
    with _naming(name, key):
        # An auxiliary entry has a data set by default, which a training file of the user's replaces.
        if settings.dataset and not (view and settings.train):
            return _read_dataset(name, key, settings, view)
        return Source(name, key, _read_files(settings, view, name, key))


@contextlib.contextmanager
def _naming(name: str, key: str) -> Iterator[None]:
    """Readers know no task, and write NAME in their messages."""
    try:
        yield
    except UserError as error:
        raise type(error)(_named(str(error), name, key)) from None


def _named(message: str, name: str, key: str) -> str:
    return message.replace("tasks.NAME.", f"{key}.").replace("task NAME", f"task {name!r}")


def _read_files(settings: TaskConfig, view: str | None, name: str, key: str) -> dict[str, Reading]:
    readings: dict[str, Reading] = {}
    expected = _VIEWS[view] if view else None
    for split, path in split_files(settings).items():
        reading = read_cached(path, settings, expected)
        logger.info("%s", reading.summary())
        for warning in reading.notes.warnings():
            logger.warning("%s", _named(warning, name, key))
        if split == "train":
            if not reading.targets:
                raise no_labels(reading)
            labels = tuple((target.column, target.kind) for target in reading.targets)
            expected = Expected(reading.text_columns, reading.seconds is not None, labels)
            # The other files follow the training file where they can: GLUE's test files have other columns.
            settings = settings.model_copy(update={"text": None, "label": None})
            for position, target in enumerate(reading.targets):
                target.position = position
        elif not reading.targets or _hidden(reading.targets[0], readings["train"]):
            instead = f"; {split} rows are carved from the training file" if split in ("dev", "test") else ""
            logger.warning("%s has no labels, so it is not used%s.", path, instead)
            continue
        readings[split] = reading
    return readings


def _hidden(target: Target, train: Reading) -> bool:
    """Exports of public sets put -1 in place of every test label."""
    minus_one = ("-1", -1.0)
    trained = train.targets[target.position].labels
    return all(label in minus_one for label in target.labels) and not any(
        label in trained for label in minus_one
    )


def _read_dataset(name: str, key: str, settings: TaskConfig, view: str | None) -> Source:
    dataset = settings.dataset or ""
    if given := [field for field in PATH_KEYS[1:] if getattr(settings, field)]:
        raise UserError(f"{key} has both a dataset and a {given[0]} file. Keep one.")
    if settings.synthetic:
        from mtl_jax.data.synthetic import load_synthetic

        tasks = [load_synthetic(dataset.removeprefix(SYNTHETIC), view)]
    else:
        from mtl_jax.data.public import load_views

        tasks = load_views(settings, view)
    splits = [split for split, rows in tasks[0].splits.items() if rows.labels is not None and len(rows)]
    if "train" not in splits:
        raise UserError(f"{dataset} has no labelled training split, which task NAME needs.")
    hidden = "dev" in splits and "test" not in splits  # Its test labels are hidden, as GLUE's are.
    readings = {
        "test" + split[3:] if hidden and split.startswith("dev") else split: _reading(dataset, tasks, split)
        for split in splits
    }
    return Source(name, key, readings, from_files=False)


def _reading(dataset: str, tasks: list[TaskData], split: str) -> Reading:
    targets = [
        Target(data.label_column or "", data.kind, data.splits[split].labels or (), position, data.metrics)
        for position, data in enumerate(tasks)
    ]
    # Strings before lists of words.
    rows, *others = sorted(
        (data.splits[split] for data in tasks), key=lambda part: not isinstance(part.texts[0], str)
    )
    words = others[-1].texts if others and not isinstance(others[-1].texts[0], str) else None
    return Reading(
        Notes(dataset), tasks[0].text_columns, rows.texts, targets, rows.seconds, rows.heads, words
    )
