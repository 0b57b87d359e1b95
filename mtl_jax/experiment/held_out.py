"""The rows on which a trained model may be scored: those whose texts it has not seen."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence

import numpy as np

from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.describe import warn_of_unseen_labels
from mtl_jax.data.examples import Examples, concatenate
from mtl_jax.data.files.labelled import label_set, read_task_column
from mtl_jax.data.files.notes import quiet_readers
from mtl_jax.data.identity import text_keys
from mtl_jax.data.leaks import keys_in
from mtl_jax.data.seen import union
from mtl_jax.errors import UserError
from mtl_jax.experiment.history import rows_of, texts_seen_by
from mtl_jax.experiment.resume import data_differences
from mtl_jax.methods import method_of
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.migrations.data import corpus_of
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

Rows = dict[str, Examples]  # By task.


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """A run's own dev and test rows."""

    splits: dict[str, Rows]
    unchanged: bool  # Whether they are the very rows that its results are about.


def held_out_rows(folder: Folder, tasks: Mapping[str, Task]) -> HeldOut:
    """Reads a run's files again. If they have changed, no text that it trained on is among the rows."""
    config, recorded = folder.config(), folder.fingerprints()
    corpus = method_of(config).corpus(config, corpus_of(folder, config))
    changes = data_differences(recorded, {name: corpus.fingerprints.get(name, {}) for name in recorded})
    data = corpus.data
    if changes:
        logger.warning(f"Since training, {changes[0]}. Only rows that the run has not trained on are scored.")
        data = _split_again(folder, override(config, {"data.split_version": 2, "data.overlap": "auto"})).data
    if config.earlier_tasks and (kept := [name for name in tasks if name not in data]):
        try:
            data = _split_again(folder, override(config, {"model.freeze": "none"})).data | data
        except UserError:
            logger.warning(f"The data of {', '.join(kept)} is gone. Score such a task with --file.")
    splits: dict[str, Rows] = {}
    for name in filter(data.__contains__, tasks):
        for split in sorted(data[name].splits.keys() - {"train"}):
            splits.setdefault(split, {})[name] = data[name].splits[split]
    if config.data.overlap == "keep":
        splits |= _unseen_test_rows(splits.get("test", {}), keys_in(data.values(), ["train", "dev"]))
    return HeldOut(dict(sorted(splits.items())), not changes)


def _unseen_test_rows(test: Rows, seen: np.ndarray) -> dict[str, Rows]:
    """Returns a further split for each task whose test rows include texts that the run has seen."""
    unseen = {}
    for name, examples in test.items():
        if count := len(examples) - len(rest := _without(examples, seen)):
            logger.warning(
                f"{name}: {count:,} of {len(examples):,} test rows were seen in training, so its test score "
                f"is too high. test_unseen has the score on any others."
            )
            unseen[name] = rest
    return {"test_unseen": {name: rest for name, rest in unseen.items() if len(rest)}} if unseen else {}


def test_rows_of(folders: Sequence[Folder], tasks: Mapping[str, Task]) -> Rows:
    """Returns the test rows of all these runs together. Where they differ on a text, the last run's count."""
    rows: Rows = {}
    errors = []
    for folder in folders:
        try:
            test = held_out_rows(folder, tasks).splits.get("test", {})
        except UserError as error:
            errors.append(error)
            continue
        for name, examples in test.items():
            older = [_without(rows[name], text_keys(examples))] if name in rows else []
            rows[name] = concatenate([examples, *older])
    if errors and not rows:
        raise errors[-1]
    return rows


def file_rows(path: str, tasks: Sequence[Task], settings: TaskConfig, named: bool) -> Rows:
    """Returns a labelled file's rows by task. Tasks that it lacks are skipped, unless they were `named`."""
    rows, reasons = {}, {}
    for task in tasks:
        try:
            column, examples = read_task_column(path, task, settings)
            if len(tasks) > 1 and not settings.label:
                _check_column(task, column, examples, tasks)
        except UserError as error:
            if named or len(tasks) == 1:
                raise
            reasons[task.name] = str(error)
        else:
            warn_of_unseen_labels(task, examples, path)
            rows[task.name] = examples
    if not rows and len(set(reasons.values())) == 1:  # Such as a file that cannot be read.
        raise UserError(next(iter(reasons.values())))
    if not rows:
        listed = "".join(f"\n  {name}: {reason}" for name, reason in reasons.items())
        raise UserError(f"{path} has labels for none of the tasks:{listed}")
    for name, reason in reasons.items():
        logger.warning(f"{name} is not scored. {reason}")
    return rows


def unseen_rows(
    folders: Sequence[Folder], rows: Rows, path: str | None = None
) -> tuple[Rows, dict[str, int]]:
    """Returns the rows whose texts no run trained or was tuned on, and the number of the others.

    `path` is the file that they come from, which may be one that an old run trained on.
    """

    def seen_by(folder: Folder) -> np.ndarray:
        files = {entry.train or entry.path: name for name, entry in folder.config().tasks.items()}
        entry = files.get(os.path.abspath(os.path.expanduser(path))) if path else None
        return texts_seen_by(folder, lambda: [(entry, part) for part in rows.values()]).barred_from("test")

    seen = union(map(seen_by, folders))
    unseen = {name: _without(examples, seen) for name, examples in rows.items()}
    counts = {name: len(rows[name]) - len(unseen[name]) for name in rows}
    return {name: examples for name, examples in unseen.items() if len(examples)}, counts


def _split_again(folder: Folder, config: Config) -> Corpus:
    with quiet_readers():
        return Corpus.load(config, texts_seen_by(folder, lambda: rows_of(config)))


def _without(examples: Examples, keys: np.ndarray) -> Examples:
    return examples.take(np.flatnonzero(~np.isin(text_keys(examples), keys)).tolist())


def _check_column(task: Task, column: str, examples: Examples, tasks: Sequence[Task]) -> None:
    """Refuses a column that holds another task's labels, which the reader takes for want of a better."""
    names = {(other.label_column or "").casefold() for other in tasks}
    of_another = column.casefold() in names and column.casefold() != (task.label_column or column).casefold()
    labels = label_set(examples.labels or (), task.kind)
    if of_another or 2 * len(labels & set(task.labels)) < len(labels):
        raise UserError(
            f"The column {column!r} does not seem to hold the labels of {task.name}. If it does, give "
            f"--task {task.name} alone."
        )
