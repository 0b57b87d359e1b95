"""From a config to each task's train, dev and test examples."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping

import numpy as np

from mtl_jax.config import Config, DataConfig
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.data.files.labelled import label_set, respell
from mtl_jax.data.files.reading import Target
from mtl_jax.data.identity import text_keys
from mtl_jax.data.sources import Source, read_source, read_sources
from mtl_jax.data.splits import ROLES, Pool, carve, sample
from mtl_jax.errors import UserError

logger = logging.getLogger(__name__)


def load_tasks(config: Config) -> dict[str, TaskData]:
    """The main tasks in the config's order. An entry with several label columns gives `NAME.COLUMN`s."""
    earlier = load_earlier(config)
    tasks = split_sources(read_sources(config), config.data, earlier.values())
    return tasks if config.model.freeze == "shared" else earlier | tasks


def load_earlier(config: Config) -> dict[str, TaskData]:
    """The tasks of the runs that this one starts from, with the splits that they had.

    Those that it does not train on may be gone. They only keep their training texts out of new test splits.
    """
    tasks: dict[str, TaskData] = {}
    frozen = config.model.freeze == "shared"
    for age, entries in enumerate(config.earlier_tasks, 1):
        later = {name for own in (*config.earlier_tasks[age:], config.tasks) for name in own}
        sources = []
        for name, settings in entries.items():
            try:
                sources.append(read_source(name, f"tasks.{name}", settings))
            except UserError as error:
                if not frozen and name not in later:
                    raise UserError(
                        f"{error}\nThat is the data of the earlier run's task {name!r}. Restore it, or give "
                        f"it anew with --task. Neither model.freeze=shared nor init_keep=shared needs it."
                    ) from None
        tasks |= split_sources(sources, config.data, list(tasks.values()))
    return tasks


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


def split_sources(
    sources: list[Source], settings: DataConfig, earlier: Iterable[TaskData] = ()
) -> dict[str, TaskData]:
    """A text that is in one of the `earlier` tasks goes to the split that it has there."""
    tasks: dict[str, TaskData] = {}
    for source, rows in zip(sources, _carved_rows(sources, settings, earlier), strict=True):
        train = source.readings["train"]
        several = len(train.targets) > 1
        for target in train.targets:
            name = f"{source.name}.{target.column}" if several else source.name
            if name in tasks:
                raise UserError(f"There are two tasks named {name!r}. Give each its own name.")
            tasks[name] = TaskData(
                target.kind,
                _sampled(name, _task_splits(name, source, target, rows), source, settings.split_seed),
                target.metrics,
                train.text_columns,
                target.column or None,
                source.name if several else None,
            )
    return tasks


def _carved_rows(
    sources: list[Source], settings: DataConfig, earlier: Iterable[TaskData]
) -> list[dict[str, np.ndarray]]:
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
    settled = [(text_keys(data.splits[split]), role) for data in earlier for split, role in ROLES.items()]
    carved = carve(pools, settings, settled)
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


def _sampled(name: str, splits: dict[str, Examples], source: Source, seed: int) -> dict[str, Examples]:
    most = source.max_rows
    if not most or not (large := {split: part for split, part in splits.items() if len(part) > most}):
        return splits
    sizes = ", ".join(f"{len(part):,} {split}" for split, part in large.items())
    logger.info("%s: %s.max_rows keeps %s rows each of %s.", name, source.key, f"{most:,}", sizes)
    return splits | {
        split: part.take(sample(text_keys(part), most, seed).tolist()) for split, part in large.items()
    }


def _too_few(name: str, source: Source, target: Target, split: str) -> UserError:
    train = source.readings["train"]
    examples = train.examples(target)
    return UserError(
        f"{train.notes.path} leaves task {name!r} no {split} rows. Of its {len(set(text_keys(examples))):,} "
        "different labelled texts, each class keeps one for training, and those that another task also has "
        f"follow that task's split. Add rows, or give files with --set {source.key}.dev=... and .test=..."
    )
