"""Reading a run's or a study's files as it did, where an earlier version read them in another way."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from typing import Any

from mtl_jax.config import Config
from mtl_jax.config.data import READING_KEYS
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.files.conll import LAST
from mtl_jax.errors import UserError
from mtl_jax.runs.folder import Fingerprints, Folder
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

# Version 0.1 kept classes as numbers and knew no marks for a missing label. It also took UTF-8 with a stray
# byte for UTF-8, and single quotes for text.
_NUMBERS_AND_MARKS = {"label_names": False, "missing": ""}
_WAYS: tuple[dict[str, Any], ...] = ({}, {"encoding": "utf-8"}, {"quoting": True})


def corpus_of(folder: Folder, config: Config) -> Corpus:
    """The data of `config`, for a folder that may hold a run on them."""
    try:
        before, tasks = folder.fingerprints(), folder.tasks()
    except UserError:  # It holds no run yet, or what opens the run says what is wrong.
        return Corpus.load(config)
    return read_again(config, before, tasks.values())[0]


def read_again(config: Config, before: Fingerprints, tasks: Iterable[Task] = ()) -> tuple[Corpus, Config]:
    """The data, and the config that reads them. An older reading is taken only if it gives the same rows."""
    failure = None
    try:
        corpus = Corpus.load(config)
        if corpus.fingerprints == before:
            return corpus, config
    except UserError as error:
        failure = error
    for older in _older_configs(config, list(tasks)):
        with contextlib.suppress(UserError), _quiet():
            if (again := Corpus.load(older)).fingerprints == before:
                logger.warning("These files were read in another way at first, and are read so again.")
                return again, older
    if failure:
        raise failure
    return corpus, config


def reading_like(config: Config, other: Config) -> Config:
    """`config`, with its files read as `other` reads them."""
    tasks = {
        name: entry.model_copy(
            update={key: getattr(other.tasks.get(name, entry), key) for key in READING_KEYS}
        )
        for name, entry in config.tasks.items()
    }
    return config.model_copy(update={"tasks": tasks})


def _older_configs(config: Config, tasks: list[Task]) -> Iterator[Config]:
    for way in _WAYS:
        entries = dict(config.tasks)
        for name, entry in config.tasks.items():
            if not entry.dataset:
                own = [task for task in tasks if task.name in (name, f"{name}.{task.label_column}")]
                then = _NUMBERS_AND_MARKS | way | _columns(own)
                entries[name] = entry.model_copy(
                    update={k: v for k, v in then.items() if getattr(entry, k) is None}
                )
        if entries != config.tasks:
            yield config.model_copy(update={"tasks": entries})


def _columns(tasks: list[Task]) -> dict[str, Any]:
    """The settings that choose these tasks' columns."""
    if not tasks:
        return {}
    labels, kinds = tuple(task.label_column for task in tasks), {task.kind for task in tasks}
    if labels == (LAST,):
        return {"format": "conll"}
    return {"text": tasks[0].text_columns, "label": labels, "kind": kinds.pop() if len(kinds) == 1 else None}


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The readers have had their say."""
    readers = logging.getLogger("mtl_jax.data")
    level = readers.level
    readers.setLevel(logging.ERROR)
    try:
        yield
    finally:
        readers.setLevel(level)
