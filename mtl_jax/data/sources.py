"""Reads the files and data sets that a config names, before any split is carved."""

import array
import dataclasses
import logging
from pathlib import Path

from mtl_jax.config import Config, TaskConfig
from mtl_jax.config.data import PATH_KEYS, SYNTHETIC
from mtl_jax.data.examples import TaskData
from mtl_jax.data.files.columns import Expected
from mtl_jax.data.files.folders import split_files
from mtl_jax.data.files.inputs import stream_inputs
from mtl_jax.data.files.labelled import TREEBANK_VIEWS, follow_training, label_set, no_labels
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.reading import Reading, Target
from mtl_jax.data.files.stored import read_cached
from mtl_jax.errors import UserError
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

_VIEWS = {**TREEBANK_VIEWS, "chunk": Expected((), False, ((None, "tagging"),))}


@dataclasses.dataclass
class Source:
    """One entry of `config.tasks` or `config.auxiliary` as read, before carving."""

    name: str
    key: str  # Its dotted config key.
    readings: dict[str, Reading]  # By split.
    from_files: bool = True
    max_rows: int | None = None  # Of each split.
    hidden_test: bool = False  # Whether its test rows are the official dev rows.

    @property
    def missing(self) -> tuple[str, ...]:
        """Those of `dev` and `test` that the entry does not supply."""
        return tuple(split for split in ("dev", "test") if split not in self.readings)


def local_files(config: Config) -> dict[str, Path]:
    """Returns each local file or folder of data that the config names, by its dotted key."""
    entries = {f"tasks.{name}": settings for name, settings in config.tasks.items()}
    entries |= {"auxiliary.treebank": config.auxiliary.treebank, "auxiliary.chunks": config.auxiliary.chunks}
    return {
        f"{prefix}.{key}": Path(path).expanduser()
        for prefix, settings in entries.items()
        for key in (*PATH_KEYS, "unlabelled")
        if (path := getattr(settings, key)) and "://" not in path
        if key in PATH_KEYS or Path(path).expanduser().exists()  # Or else it names a public set.
    }


def read_sources(config: Config) -> list[Source]:
    """Reads every entry of `config.tasks`."""
    if not config.tasks:
        raise UserError("The config has no tasks. Add one with --task NAME=PATH.")
    sources = [read_source(name, f"tasks.{name}", settings) for name, settings in config.tasks.items()]
    if config.data.official_dev == "both":
        for source in sources:
            if source.hidden_test:
                source.readings["dev"] = source.readings["test"]
    return sources


def read_source(name: str, key: str, settings: TaskConfig, view: str | None = None) -> Source:
    """Reads the entry at the dotted config `key`. An auxiliary task's `view` is `pos`, `chunk` or `parse`."""
    try:
        # An auxiliary entry has a data set by default, which a training file of the user's replaces.
        if settings.dataset and not (view and settings.train):
            source = _read_dataset(name, key, settings, view)
        elif settings.kind == "mlm":
            source = Source(name, key, {"train": _read_texts(settings)})
        else:
            source = Source(name, key, _read_files(settings, view, name, key))
    except UserError as error:
        raise type(error)(_named(str(error), name, key)) from None
    return dataclasses.replace(source, max_rows=settings.max_rows)


def _read_texts(settings: TaskConfig) -> Reading:
    """Reads a file that `predict` could read, as rows that all have the same empty label."""
    path, task = split_files(settings)["train"], Task("NAME", "classification")
    items = stream_inputs(path, task, settings=settings.model_copy(update={"kind": None}))
    texts = [text for text, _ in items if str(text).strip()]
    logger.info(f"{path}: {len(texts):,} texts that are not empty, for masked words.")
    return Reading(Notes(path), (), texts, [Target("", "mlm", [""] * len(texts))])


def _named(message: str, name: str, key: str) -> str:
    """Returns a reader's message with the task's name filled in. Readers know no task, and write NAME."""
    return message.replace("tasks.NAME.", f"{key}.").replace("task NAME", f"task {name!r}")


def _read_files(settings: TaskConfig, view: str | None, name: str, key: str) -> dict[str, Reading]:
    """Reads an entry's files, by split. The training file decides the columns and labels of the others."""

    def read(path: str, settings: TaskConfig, expected: Expected | None) -> Reading:
        reading = read_cached(path, settings, expected)
        logger.info("%s", reading.summary())
        for warning in reading.notes.warnings():
            logger.warning("%s", _named(warning, name, key))
        return reading

    files = split_files(settings)
    train = read(files["train"], settings, _VIEWS[view] if view else None)
    if not train.targets:
        raise no_labels(train)
    for position, target in enumerate(train.targets):
        target.position = position
    parts = _by_split_column(train, files)
    train = parts.pop("train")
    classes = tuple(tuple(sorted(label_set(target.labels, target.kind))) for target in train.targets)
    labels = tuple((target.column, target.kind) for target in train.targets)
    expected = Expected(train.text_columns, train.seconds is not None, labels, classes)
    # The other files follow the training file where they can: GLUE's test files have other columns.
    settings = settings.model_copy(update={"text": None, "label": None, "split": None})
    inner = train.notes.decisions.get("splits", {})  # Where one JSON object holds them all.
    others = {
        split: (files["train"], settings.model_copy(update={"rows": at})) for split, at in inner.items()
    }
    others |= {split: (path, settings) for split, path in files.items() if split != "train"}
    readings = {"train": train}
    for split in sorted({*others, *parts}):
        reading = read(*others[split], expected) if split in others else parts[split]
        if not reading.targets:
            part = "" if split in others else f" in its {split} split"
            instead = f"; {split} rows are carved from the training file" if split in ("dev", "test") else ""
            logger.warning("%s has no labels%s, so it is not used%s.", reading.notes.path, part, instead)
            continue
        for target in reading.targets:
            follow_training(target, classes[target.position], train.targets[target.position].names)
        readings[split] = reading
    return readings


def _by_split_column(whole: Reading, files: dict[str, str]) -> dict[str, Reading]:
    """Returns the rows of each split that the training file's split column names, or all as `train`."""
    if whole.splits is None:
        return {"train": whole}
    parts = {}
    for split in set(whole.splits):
        part = parts[split] = whole.take(
            array.array("q", (row for row, name in enumerate(whole.splits) if name == split))
        )
        part.targets = [
            target for target in part.targets if any(label is not None for label in target.labels)
        ]
        if split != "train" and split in files:
            logger.warning("%s takes the place of the %s rows of %s.", files[split], split, files["train"])
    if "train" not in parts or len(parts["train"].targets) < len(whole.targets):
        raise UserError(
            f"{whole.notes.path} lacks labelled training rows by {whole.notes.decisions['split']!r}. "
            "To carve the splits instead, give --set tasks.NAME.split=''."
        )
    return parts


def _read_dataset(name: str, key: str, settings: TaskConfig, view: str | None) -> Source:
    """Reads a public or synthetic set. If its test labels are hidden, its dev rows serve as test."""
    dataset = settings.dataset or ""
    if given := [field for field in PATH_KEYS[1:] if getattr(settings, field)]:
        raise UserError(f"{key} has both a dataset and a {given[0]} file. Keep one.")
    if settings.kind in ("mlm", "ordinal") and not view:  # A TFDS set takes other kinds from the config.
        raise UserError(
            f"{key}.kind={settings.kind} is for a file of your own. Give {key}.path, or leave it out."
        )
    if settings.synthetic:
        from mtl_jax.data.synthetic import load_synthetic

        tasks = [load_synthetic(dataset.removeprefix(SYNTHETIC), view)]
    else:
        from mtl_jax.data.public import load_views

        tasks = load_views(settings, view)
    if settings.kind not in (None, tasks[0].kind) and not view:
        raise UserError(
            f"{dataset} is a {tasks[0].kind} task. Remove {key}.kind, or give a file as its path."
        )
    splits = [split for split, rows in tasks[0].splits.items() if rows.labels is not None and len(rows)]
    if "train" not in splits:
        raise UserError(f"{dataset} has no labelled training split, which task NAME needs.")
    hidden = "dev" in splits and "test" not in splits  # Its test labels are hidden, as GLUE's are.
    readings = {
        "test" + split[3:] if hidden and split.startswith("dev") else split: _reading(dataset, tasks, split)
        for split in splits
    }
    return Source(name, key, readings, from_files=False, hidden_test=hidden)


def _reading(dataset: str, tasks: list[TaskData], split: str) -> Reading:
    """Returns one split of tasks that label the same rows, in the form that a file's reader gives."""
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
