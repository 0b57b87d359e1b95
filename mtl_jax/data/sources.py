"""From a config to each task's train, dev and test examples."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from mtl_jax.config import Config, DataConfig, TaskConfig
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.data.files.cache import read_cached
from mtl_jax.data.files.columns import Expected
from mtl_jax.data.files.folders import split_files
from mtl_jax.data.files.labelled import TREEBANK_VIEWS, label_set, no_labels, respell
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.reading import Reading, Target, text_keys
from mtl_jax.data.splits import Pool, carve
from mtl_jax.errors import UserError

logger = logging.getLogger(__name__)

_PATH_KEYS = ("path", "train", "dev", "test")
_VIEWS = {**TREEBANK_VIEWS, "chunk": Expected((), False, ((None, "tagging"),))}


@dataclasses.dataclass
class Source:
    """One entry of the config as read, before carving."""

    name: str
    key: str  # Its dotted config key.
    readings: dict[str, Reading]  # By split.
    metrics: tuple[str, ...] = ()
    from_files: bool = True

    @property
    def missing(self) -> tuple[str, ...]:
        return tuple(split for split in ("dev", "test") if split not in self.readings)


def load_tasks(config: Config) -> dict[str, TaskData]:
    """The main tasks in the config's order. An entry with several label columns gives `NAME.COLUMN`s."""
    return split_sources(read_sources(config), config.data)


def load_auxiliary(config: Config, main: Mapping[str, TaskData] | None = None) -> dict[str, TaskData]:
    """Those of `pos`, `chunk` and `parse` that the config asks for.

    With the `main` tasks, training sentences that one of those holds out are left out.
    """
    sources = []
    for view in dict.fromkeys(config.auxiliary.tasks):
        field = "chunks" if view == "chunk" else "treebank"
        sources.append(read_source(view, f"auxiliary.{field}", getattr(config.auxiliary, field), view))
    tasks = split_sources(sources, config.data)
    parts = [
        part for data in (main or {}).values() for split, part in data.splits.items() if split != "train"
    ]
    if not parts:
        return tasks
    held_out = np.concatenate([text_keys(part) for part in parts])
    return {name: _without(name, data, held_out) for name, data in tasks.items()}


def _without(name: str, data: TaskData, held_out: np.ndarray) -> TaskData:
    train = data.splits["train"]
    rows = np.flatnonzero(~np.isin(text_keys(train), held_out)).tolist()
    if len(rows) == len(train):
        return data
    if not rows:
        raise UserError(
            f"Every training sentence of auxiliary task {name!r} is a main task's dev or test text."
        )
    logger.warning(
        "%s: left out %d training sentences that are a main task's dev or test texts.",
        name,
        len(train) - len(rows),
    )
    return dataclasses.replace(data, splits=data.splits | {"train": train.take(rows)})


def local_files(config: Config) -> dict[str, Path]:
    """Each file or folder of data that the config names, by its dotted key."""
    entries = {f"tasks.{name}": settings for name, settings in config.tasks.items()}
    entries |= {"auxiliary.treebank": config.auxiliary.treebank, "auxiliary.chunks": config.auxiliary.chunks}
    return {
        f"{prefix}.{key}": Path(path).expanduser()
        for prefix, settings in entries.items()
        for key in _PATH_KEYS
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
    if given := [field for field in _PATH_KEYS[1:] if getattr(settings, field)]:
        raise UserError(f"{key} has both a dataset and a {given[0]} file. Keep one.")
    if dataset.startswith("synthetic/"):
        from mtl_jax.data.synthetic import load_synthetic

        data = load_synthetic(dataset.removeprefix("synthetic/"), view)
    else:
        from mtl_jax.data.public import load_public

        data = load_public(settings, view)
    splits = {split: rows for split, rows in data.splits.items() if rows.labels is not None and len(rows)}
    if "train" not in splits:
        raise UserError(f"{dataset} has no labelled training split, which task NAME needs.")
    if "dev" in splits and "test" not in splits:  # Its test labels are hidden, as GLUE's are.
        splits = {("test" + s[3:] if s.startswith("dev") else s): rows for s, rows in splits.items()}
    readings = {
        split: Reading(
            Notes(dataset),
            data.text_columns,
            rows.texts,
            [Target(data.label_column or "", data.kind, rows.labels or ())],
            rows.seconds,
            rows.heads,
        )
        for split, rows in splits.items()
    }
    return Source(name, key, readings, data.metrics, from_files=False)


def split_sources(sources: list[Source], settings: DataConfig) -> dict[str, TaskData]:
    tasks: dict[str, TaskData] = {}
    for source, rows in zip(sources, _carved_rows(sources, settings), strict=True):
        train = source.readings["train"]
        several = len(train.targets) > 1
        for target in train.targets:
            name = f"{source.name}.{target.column}" if several else source.name
            if name in tasks:
                raise UserError(f"There are two tasks named {name!r}. Give each its own name.")
            tasks[name] = TaskData(
                target.kind,
                _task_splits(name, source, target, rows),
                source.metrics,
                train.text_columns,
                target.column or None,
                source.name if several else None,
            )
    return tasks


def _carved_rows(sources: list[Source], settings: DataConfig) -> list[dict[str, np.ndarray]]:
    if not any(source.missing for source in sources):
        return [{} for _ in sources]
    pools: list[Pool] = []
    places = []
    for source in sources:
        train = source.readings["train"]
        columns = {(target.column, target.kind): target.labels for target in train.targets}
        # Entries that read the same rows share a pool, whatever their paths are.
        same = [
            pool.missing == source.missing
            and np.array_equal(pool.keys, train.keys)
            and all(pool.columns.get(name, labels) == labels for name, labels in columns.items())
            for pool in pools
        ]
        places.append(same.index(True) if any(same) else len(pools))
        if not any(same):
            pools.append(Pool(train.keys, {}, source.missing, {}))
        pool = pools[places[-1]]
        pool.columns |= columns
        for split, reading in source.readings.items():
            if (role := split.partition("_")[0]) in ("dev", "test"):
                pool.held_out[role] = np.concatenate(
                    [pool.held_out.get(role, reading.keys[:0]), reading.keys]
                )
    carved = carve(pools, settings)
    return [carved[place] for place in places]


def _task_splits(
    name: str, source: Source, target: Target, rows: dict[str, np.ndarray]
) -> dict[str, Examples]:
    train = source.readings["train"]
    splits = {split: train.examples(target, chosen.tolist()) for split, chosen in rows.items()}
    splits = splits or {"train": train.examples(target)}
    for split, examples in splits.items():
        if not len(examples):
            raise _too_few(name, source, target, split)
    known = label_set(target.labels, target.kind)
    for split, reading in source.readings.items():
        own = [other for other in reading.targets if other.position == target.position]
        if split != "train" and own:
            splits[split] = respell(reading.examples(own[0]), target.kind, known)
        elif split in ("dev", "test"):
            raise UserError(
                f"{reading.notes.path} has no labels in column {target.column!r}, which task {name!r} needs. "
                f"Add them, or choose the columns with --set {source.key}.label=..."
            )
    splits = {split: splits[split] for split in dict.fromkeys(["train", "dev", "test", *splits])}
    if source.from_files:
        sizes = (
            f"{len(part):,} {split}{' (carved)' * (split in source.missing)}"
            for split, part in splits.items()
        )
        logger.info("%s: %s", name, ", ".join(sizes))
    return splits


def _too_few(name: str, source: Source, target: Target, split: str) -> UserError:
    train = source.readings["train"]
    examples = train.examples(target)
    return UserError(
        f"{train.notes.path} leaves task {name!r} no {split} rows. Of its {len(set(text_keys(examples))):,} "
        "different labelled texts, each class keeps one for training, and those that another task also has "
        f"follow that task's split. Add rows, or give files with --set {source.key}.dev=... and .test=..."
    )
