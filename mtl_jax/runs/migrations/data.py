"""Finds the rows of a run again, although an earlier release read its files otherwise and kept no record."""

import collections
import contextlib
import logging
import operator
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from pathlib import PurePath

import numpy as np

from mtl_jax.config import Config, TaskConfig
from mtl_jax.config.data import READING_KEYS
from mtl_jax.data.corpus import Corpus, Fingerprints
from mtl_jax.data.examples import Examples, role_of
from mtl_jax.data.files.notes import quiet_readers
from mtl_jax.data.identity import text_keys
from mtl_jax.data.seen import NOTHING_SEEN, SeenTexts
from mtl_jax.errors import UserError
from mtl_jax.runs.files import PREDICTIONS, SEEN
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.migrations.readings import earlier_entries
from mtl_jax.runs.storage import read_arrays
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

# Gives the rows that are about to be used. Those of a training file come with the name of its entry.
RowsAtHand = Callable[[], Iterable[tuple[str | None, Examples]]]

_CHANCE_OVERLAP = 0.01


def corpus_of(folder: Folder, config: Config) -> Corpus:
    """Returns the main tasks' data, read and split as they were for the run in the folder."""
    try:
        fingerprints, tasks = folder.fingerprints(), folder.tasks()
    except UserError:  # What opens the run says what is wrong with it.
        return Corpus.load(config)
    main = {name: splits for name, splits in fingerprints.items() if not tasks[name].auxiliary}
    return read_again(config, main, tasks.values(), folder.seen_texts(earlier=True) or NOTHING_SEEN)[0]


def read_again(
    config: Config, before: Fingerprints, tasks: Iterable[Task] = (), seen: SeenTexts = NOTHING_SEEN
) -> tuple[Corpus, Config]:
    """Returns the data, and the config that reads them. An older reading is taken if its rows match."""
    failure = None
    try:
        corpus = Corpus.load(config, seen)
        if corpus.fingerprints == before:
            return corpus, config
    except UserError as error:
        failure = error
    for older in _older_configs(config, before, list(tasks)):
        with contextlib.suppress(UserError), quiet_readers():
            if (again := Corpus.load(older, seen)).fingerprints == before:
                logger.warning("These files were read in another way at first, and are read so again.")
                return again, older
    if failure:
        raise failure
    return corpus, config


def recover_seen_texts(folder: Folder, at_hand: RowsAtHand) -> SeenTexts:
    """Returns the texts that a run of format 1 or 2 has seen, from its files and those of the runs behind it.

    If its files have changed or are gone, only the checksums of its dev and test texts are left. Then the
    rows `at_hand` count as trained on if they come from its data and are not among those texts.
    """
    config, (seen, intact) = folder.config(), _seen_in_files(folder)
    if not intact:
        seen |= _by_checksums(folder, at_hand())
    return (seen.with_dev_trained_on() if config.train.folds else seen) | seen_behind(config, at_hand)


def copy_seen_texts(run: Folder, export: Folder) -> None:
    """Gives an export what is known of its run's texts: a record, or else the checksums of an old run."""
    if run.store.exists(SEEN):
        export.store.write(SEEN, run.store.read(SEEN))
    elif _seen_in_files(run)[1]:
        export.write_seen_texts(recover_seen_texts(run, list), NOTHING_SEEN)
    elif run.store.exists(PREDICTIONS):
        export.store.write(PREDICTIONS, run.store.read(PREDICTIONS))


def _seen_in_files(folder: Folder) -> tuple[SeenTexts, bool]:
    """Returns the texts of the run's tasks whose files are unchanged, and whether those are all of them."""
    try:
        with quiet_readers():
            corpus, recorded = corpus_of(folder, folder.config()), folder.fingerprints()
    except UserError:
        return NOTHING_SEEN, False
    same = [name for name in corpus.tasks if corpus.fingerprints[name] == recorded.get(name)]
    intact = all(name in same or folder.tasks()[name].auxiliary for name in recorded)
    return SeenTexts.of(corpus.data[name] for name in same), intact


def seen_behind(config: Config, at_hand: RowsAtHand) -> SeenTexts:
    """Returns the texts that an old run's `init_from` and `teacher` have seen, if those still exist."""
    seen = NOTHING_SEEN
    for earlier in (Folder(place) for place in (config.init_from, config.teacher) if place):
        if not earlier.holds():
            logger.warning(f"{earlier.store} is gone, so it is not known which texts it had seen.")
            continue
        for part in dict.fromkeys(earlier.serving().values()):
            seen |= part.seen_texts() or recover_seen_texts(part, at_hand)
    return seen


def _by_checksums(folder: Folder, at_hand: Iterable[tuple[str | None, Examples]]) -> SeenTexts:
    held_out, counts = _held_out_checksums(folder)
    # A training file that had splits carved from it holds some of their texts. Any other holds none.
    entries = folder.config().tasks
    uncarved = {name for name, entry in entries.items() if not (counts and _was_carved(entry))}
    train, dev, test = [], [], []
    for name, examples in at_hand:
        texts = (text if isinstance(text, str) else " ".join(text) for text in examples.texts)
        checksums, keys = [zlib.crc32(text.encode(errors="replace")) for text in texts], text_keys(examples)
        # A checksum covers only the first text of a pair, which training pairs may have too.
        sharing = collections.Counter(checksum for checksum, _ in set(zip(checksums, keys, strict=True)))
        certain = np.array([sharing[checksum] <= counts[checksum] for checksum in checksums], bool)
        in_dev, in_test = (np.isin(checksums, held_out[role]) for role in ("dev", "test"))
        dev.append(keys[in_dev & certain])
        test.append(keys[in_test & certain])
        if name in uncarved or (in_dev | in_test).mean() > _CHANCE_OVERLAP:
            train.append(np.setdiff1d(keys, keys[certain]))
    verdict = "only those that it held out count as unseen" if train else "none is known to have been seen"
    logger.warning(
        f"{folder.store} is from a release that did not record its texts, and its files have changed or are "
        f"gone. Of these rows, {verdict}. Restore its files to tell them apart, or give new rows in files "
        f"of their own."
    )
    return SeenTexts.from_keys(train, dev, test)


def _held_out_checksums(folder: Folder) -> tuple[dict[str, list[int]], collections.Counter[int]]:
    """Returns the checksums of a run's dev and test texts, and the most rows that a task has with each."""
    by_role: dict[str, list[int]] = {"dev": [], "test": []}
    by_task: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    if folder.store.exists(PREDICTIONS):
        arrays = read_arrays(folder.store, PREDICTIONS)
        for number, (split, task) in enumerate(arrays["index"].tolist()):
            checksums = arrays[f"{number}_text_keys"].tolist()
            by_role[role_of(split)] += checksums
            by_task[task].update(checksums)
    return by_role, reduce(operator.or_, by_task.values(), collections.Counter())


def _was_carved(entry: TaskConfig) -> bool:
    one_file = entry.train or (entry.path and PurePath(entry.path).suffix)
    return bool(one_file) and not (entry.dev and entry.test)


def reading_like(config: Config, other: Config) -> Config:
    """Returns `config` with its files read as `other` reads them."""
    tasks = {
        name: entry.model_copy(
            update={key: getattr(other.tasks.get(name, entry), key) for key in READING_KEYS}
        )
        for name, entry in config.tasks.items()
    }
    return config.model_copy(update={"tasks": tasks})


def _older_configs(config: Config, before: Fingerprints, tasks: list[Task]) -> Iterator[Config]:
    """Yields the config with one earlier reading for all files, and last with the best for each file."""
    if config.data.split_version > 1:  # No release before format 3 made such a run.
        return
    readings = {
        name: list(earlier_entries(entry, [t for t in tasks if t.name in (name, f"{name}.{t.label_column}")]))
        for name, entry in config.tasks.items()
    }
    for alike in zip(*readings.values(), strict=True):
        if (entries := dict(zip(readings, alike, strict=True))) != config.tasks:
            yield config.model_copy(update={"tasks": entries})

    def fit(name: str, entry: TaskConfig) -> int:
        with contextlib.suppress(UserError), quiet_readers():
            alone = Corpus.load(config.model_copy(update={"tasks": {name: entry}, "earlier_tasks": ()}))
            return 1 + all(before.get(task) == splits for task, splits in alone.fingerprints.items())
        return 0

    if len(readings) > 1:
        best = {name: max([config.tasks[name], *readings[name]], key=partial(fit, name)) for name in readings}
        yield config.model_copy(update={"tasks": best})
