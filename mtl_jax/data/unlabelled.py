"""Loads the unlabelled texts that a teacher answers in distillation."""

import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mtl_jax.config import TaskConfig
from mtl_jax.data.examples import Examples
from mtl_jax.data.files import stream_inputs
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.text import TextFile, read_head
from mtl_jax.data.identity import text_keys
from mtl_jax.data.public.catalogue import known_set
from mtl_jax.data.public.locate import PublicFile, locate
from mtl_jax.data.tokens.words import split_words
from mtl_jax.errors import UserError
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)


def public_texts(source: str) -> PublicFile | None:
    """Returns the unlabelled file of the public set that `source` names, or None if it names a file."""
    public = None if Path(source).expanduser().exists() else known_set(source)
    if public and not public.unlabelled:
        raise UserError(f"{public.name} comes with no unlabelled texts. Give `unlabelled` a file.")
    return public.unlabelled if public else None


def load_unlabelled(task: Task, source: str, held_out: np.ndarray) -> Examples:
    """Returns the texts of `source`, without those that are empty or whose keys are `held_out`."""
    items = list(_items(task, source))
    if task.word_level:
        examples = Examples([split_words(item) if isinstance(item, str) else item for item in items])
    elif task.pair:
        examples = Examples([item[0] for item in items], seconds=[item[1] for item in items])
    else:
        examples = Examples(items)
    filled = [row for row, text in enumerate(examples.texts) if "".join(text).strip()]
    leaking = np.isin(text_keys(examples), held_out)
    kept = [row for row in filled if not leaking[row]]
    counts = {"are dev or test texts": len(filled) - len(kept), "are empty": len(items) - len(filled)}
    left_out = "".join(f"; left out {count:,} that {why}" for why, count in counts.items() if count)
    logger.info(f"{task.name}: {len(kept):,} unlabelled texts{left_out}.")
    return examples.take(kept)


def in_pieces(examples: Examples, words: int, held_out: np.ndarray) -> Examples:
    """Returns the longer texts in parts of about so many words. None is, or is from, a held-out text."""
    pieces = []
    for text, leaking in zip(examples.texts, np.isin(text_keys(examples), held_out), strict=True):
        parts = text.split()
        if (count := round(len(parts) / words)) > 1 and not leaking:
            ends = [n * len(parts) // count for n in range(count + 1)]
            pieces += [" ".join(parts[start:end]) for start, end in itertools.pairwise(ends)]
    return Examples(list(itertools.compress(pieces, ~np.isin(text_keys(Examples(pieces)), held_out))))


def _items(task: Task, source: str) -> Iterator[Any]:
    if file := public_texts(source):
        if task.pair:
            raise UserError(f"{source} has single texts, and {task.name} takes pairs. Give a file of pairs.")
        path = locate(file)
        notes = Notes(str(path))
        return (line for _, line in TextFile(path, read_head(path), "utf-8", notes).lines(notes))
    return (item for item, _ in stream_inputs(source, task, settings=TaskConfig()))
