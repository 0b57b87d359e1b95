"""Loads each task's train, dev and test examples from a config."""

import logging
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from mtl_jax.config import Config, DataConfig, TaskConfig
from mtl_jax.data import splits, splits_v1
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.data.files.labelled import label_set, respell
from mtl_jax.data.files.reading import Target
from mtl_jax.data.identity import shuffled, text_keys
from mtl_jax.data.leaks import keys_in, without_leaks, without_rows
from mtl_jax.data.seen import NOTHING_SEEN, SeenTexts, union
from mtl_jax.data.sources import Source, read_source, read_sources
from mtl_jax.errors import UserError

logger = logging.getLogger(__name__)

Columns = dict[str, tuple[Source, Target]]  # By task.
_MLM_DEV_ROWS = 500  # Their score decides nothing.


def load_tasks(config: Config, seen: SeenTexts = NOTHING_SEEN) -> dict[str, TaskData]:
    """Returns the main tasks, and then those of masked words, which never read a held-out text of theirs."""

    def main_only(entries: Mapping[str, TaskConfig]) -> dict[str, TaskConfig]:
        return {name: entry for name, entry in entries.items() if entry.kind != "mlm"}

    if config.tasks and not main_only(config.tasks):
        raise UserError("An mlm task only helps other tasks. Add one that has labels, with --task NAME=PATH.")
    update = {"tasks": main_only(config.tasks), "earlier_tasks": tuple(map(main_only, config.earlier_tasks))}
    main = _load_main(config.model_copy(update=update), seen)
    sources = [
        read_source(name, f"tasks.{name}", entry)
        for name, entry in config.tasks.items()
        if entry.kind == "mlm"
    ]
    for source in sources:
        reading = source.readings["train"]
        held_out = np.isin(reading.keys, keys_in(main.values(), ["dev", "test"]))
        source.readings["train"] = reading.take(np.flatnonzero(~held_out).tolist())
        if held_out.any():
            logger.warning(
                f"{source.name}: left out {held_out.sum():,} texts that are in a task's dev or test."
            )
    dev_share = min(_MLM_DEV_ROWS / max([1, *(len(each.readings["train"].texts) for each in sources)]), 0.1)
    settings = config.data.model_copy(update={"test_fraction": 0, "dev_fraction": dev_share})
    return main | (split_sources(sources, settings) if sources else {})


def _load_main(config: Config, seen: SeenTexts) -> dict[str, TaskData]:
    """Returns the main tasks in the config's order, after those of an earlier run that are trained again.

    An entry with several label columns gives a task `NAME.COLUMN` for each. No text that the models behind
    this one have `seen` lands in dev or test.
    """
    frozen, columns = config.model.freeze == "shared", task_columns(read_sources(config))
    if config.data.split_version == 1:  # Each run's tasks were carved after those of the run before it.
        earlier: dict[str, TaskData] = {}
        for sources in _earlier_sources(config):
            earlier |= _split(task_columns(sources), config.data, earlier=list(earlier.values()))
        if config.data.overlap == "keep":  # As in an old study, whose further seeds must get the same rows.
            seen = NOTHING_SEEN
        tasks = _split(columns, config.data, seen, list(earlier.values()))
        return tasks if frozen else earlier | tasks
    generations = [] if frozen else [task_columns(sources) for sources in _earlier_sources(config)]
    earlier_columns = {name: column for generation in generations for name, column in generation.items()}
    return _split(earlier_columns | columns, config.data, seen)


def load_auxiliary(config: Config, main: Mapping[str, TaskData] | None = None) -> dict[str, TaskData]:
    """Returns those of `pos`, `chunk` and `parse` that the config asks for.

    Training sentences that one of the `main` tasks holds out are left out.
    """
    sources = []
    for view in dict.fromkeys(config.auxiliary.tasks):
        field = "chunks" if view == "chunk" else "treebank"
        sources.append(read_source(view, f"auxiliary.{field}", getattr(config.auxiliary, field), view))
    keys_of = _keys_of(config.data)
    parts = (part for data in (main or {}).values() for part in data.splits.items())
    held_out = union(keys_of(examples) for split, examples in parts if split != "train")
    tasks = {}
    for name, data in split_sources(sources, config.data).items():
        leaking = np.isin(keys_of(data.splits["train"]), held_out)
        tasks[name] = without_rows(name, data, "train", leaking, "they are a main task's dev or test texts")
        if not len(tasks[name].splits["train"]):
            raise UserError(
                f"Every training sentence of auxiliary task {name!r} is a main task's dev or test text."
            )
    return tasks


def split_sources(sources: list[Source], settings: DataConfig) -> dict[str, TaskData]:
    """Returns the tasks of sources that have been read, each with all of its splits."""
    return _split(task_columns(sources), settings)


def _earlier_sources(config: Config) -> list[list[Source]]:
    """Reads the files of each run that this one starts from. Those that it does not train on may be gone."""
    generations = []
    for age, entries in enumerate(config.earlier_tasks, 1):
        replaced = {name for later in (*config.earlier_tasks[age:], config.tasks) for name in later}
        generations.append(sources := list[Source]())
        for name, settings in entries.items():
            try:
                sources.append(read_source(name, f"tasks.{name}", settings))
            except UserError as error:
                if config.model.freeze != "shared" and name not in replaced:
                    raise UserError(
                        f"{error}\nThat is the data of the earlier run's task {name!r}. Restore it, or give "
                        f"it anew with --task. Neither model.freeze=shared nor init_keep=shared needs it."
                    ) from None
    return generations


def task_columns(sources: list[Source]) -> Columns:
    """Returns the source and label column of each task, by the task's name."""
    columns: Columns = {}
    for source in sources:
        targets = source.readings["train"].targets
        for target in targets:
            name = f"{source.name}.{target.column}" if len(targets) > 1 else source.name
            if name in columns:
                raise UserError(f"There are two tasks named {name!r}. Give each its own name.")
            columns[name] = source, target
    return columns


def _split(
    columns: Columns, settings: DataConfig, seen: SeenTexts = NOTHING_SEEN, earlier: Sequence[TaskData] = ()
) -> dict[str, TaskData]:
    """Carves the missing splits, leaves out leaking rows, and returns each task's data."""
    sources = {id(source): source for source, _ in columns.values()}
    if settings.split_version == 1:
        carved = splits_v1.carve(list(sources.values()), settings, earlier)
    else:
        carved = splits.carve(list(sources.values()), settings, seen)
    rows = dict(zip(sources, carved, strict=True))
    tasks, exempt, dev_sizes = {}, [], {}
    for name, (source, target) in columns.items():
        data = tasks[name] = _task_data(name, source, target, rows[id(source)], settings)
        if settings.overlap == "keep" or (settings.overlap == "auto" and not source.from_files):
            exempt.append(name)
        dev_sizes[name] = len(data.splits["dev"])
        if "dev" in source.missing and len(seen.train):
            dev_sizes[name] = splits.carved_size(sum(map(len, data.splits.values())), "dev", settings)
    tasks = without_leaks(tasks, exempt, seen, dev_sizes)
    for name, (source, _) in columns.items():
        _check_sizes(name, tasks[name], source, seen)
    return tasks


def _task_data(
    name: str, source: Source, target: Target, rows: splits.RowsBySplit, settings: DataConfig
) -> TaskData:
    """Returns one task's splits, from the carved `rows` of its training file and from its other files."""
    train = source.readings["train"]
    parts = {split: train.examples(target, chosen) for split, chosen in rows.items()}
    parts = parts or {"train": train.examples(target)}
    known = label_set(target.labels, target.kind)
    for split, reading in source.readings.items():
        same_column = [column for column in reading.targets if column.position == target.position]
        if split != "train" and same_column:
            parts[split] = respell(reading.examples(same_column[0]), target.kind, known)
        elif split in ("dev", "test"):
            raise UserError(
                f"{reading.notes.path} has no labels in column {target.column!r}, which task {name!r} needs. "
                f"Add them, or choose the columns with --set {source.key}.label=..."
            )
    parts = {split: parts[split] for split in ("train", "dev", "test") if split in parts} | parts
    entry = source.name if len(train.targets) > 1 else None
    parts = _sampled(name, parts, source, settings)
    return TaskData(target.kind, parts, target.metrics, train.text_columns, target.column or None, entry)


def _sampled(
    name: str, parts: dict[str, Examples], source: Source, settings: DataConfig
) -> dict[str, Examples]:
    """Applies `max_rows`. Rows are drawn by their texts, so a larger sample holds a smaller one."""
    most, keys_of = source.max_rows, _keys_of(settings)
    if not most or not (large := {split: part for split, part in parts.items() if len(part) > most}):
        return parts
    sizes = ", ".join(f"{len(part):,} {split}" for split, part in large.items())
    logger.info(f"{name}: {source.key}.max_rows keeps {most:,} rows each of {sizes}.")
    for split, part in large.items():
        order = np.argsort(shuffled(keys_of(part), settings.split_seed), kind="stable")
        parts = parts | {split: part.take(np.sort(order[:most]))}
    return parts


def _keys_of(settings: DataConfig) -> Callable[[Examples], np.ndarray]:
    """Returns the hash of texts by which this version of the splits chooses rows."""
    return splits_v1.text_keys if settings.split_version == 1 else text_keys


def _check_sizes(name: str, data: TaskData, source: Source, seen: SeenTexts) -> None:
    """Reports the sizes of a task's splits, and refuses an empty one."""
    reading, give_files = source.readings["train"], f"--set {source.key}.dev=... and .test=..."
    if empty := [split for split, part in data.splits.items() if not len(part)]:
        split = empty[0]
        if split == "train" and data.left_out.get(split):
            cause = "Each of its texts is in dev or test too. Check the files, or set data.overlap=keep."
        elif data.left_out.get(split) or np.isin(reading.keys, seen.train).any():
            cause = f"The model has seen all of them. Add new rows, or give files of them with {give_files}"
        else:
            cause = (
                f"Of its {len(np.unique(reading.keys)):,} different texts, each class keeps one for "
                f"training, and those that another task also has follow that task's split. Add rows, or give "
                f"files with {give_files}"
            )
        raise UserError(f"{reading.notes.path} leaves task {name!r} no {split} rows. {cause}")
    if source.from_files:
        sizes = (
            f"{len(part):,} {split} (carved)" if split in source.missing else f"{len(part):,} {split}"
            for split, part in data.splits.items()
        )
        logger.info(f"{name}: {', '.join(sizes)}")
