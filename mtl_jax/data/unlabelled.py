"""The further texts that a teacher answers."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mtl_jax.config import TaskConfig
from mtl_jax.data.examples import Examples
from mtl_jax.data.files import stream_inputs
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.text import TextFile, read_head
from mtl_jax.data.public.catalogue import known_set
from mtl_jax.data.public.locate import PublicFile, locate
from mtl_jax.data.tokens.words import split_words
from mtl_jax.errors import UserError
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)


def public_texts(source: str) -> PublicFile | None:
    """The unlabelled file of the public set that `source` names, unless a file has that name."""
    public = None if Path(source).expanduser().exists() else known_set(source)
    if public and not public.unlabelled:
        raise UserError(f"{public.name} comes with no unlabelled texts. Give `unlabelled` a file.")
    return public.unlabelled if public else None


def held_out_keys(splits: Iterable[Examples]) -> set[frozenset[str]]:
    return {key for examples in splits for key in _keys(examples)}


def load_unlabelled(task: Task, source: str, held_out: set[frozenset[str]]) -> Examples:
    """Without the texts that are empty, or among the `held_out_keys`."""
    items = list(_items(task, source))
    if task.word_level:
        examples = Examples([split_words(item) if isinstance(item, str) else item for item in items])
    elif task.pair:
        examples = Examples([item[0] for item in items], seconds=[item[1] for item in items])
    else:
        examples = Examples(items)
    filled = [row for row, text in enumerate(examples.texts) if "".join(text).strip()]
    keys = _keys(examples)
    kept = [row for row in filled if keys[row] not in held_out]
    counts = {"are dev or test texts": len(filled) - len(kept), "are empty": len(items) - len(filled)}
    left_out = "".join(f"; left out {count:,} that {why}" for why, count in counts.items() if count)
    logger.info(f"{task.name}: {len(kept):,} unlabelled texts{left_out}.")
    return examples.take(kept)


def in_pieces(examples: Examples, words: int, held_out: set[frozenset[str]]) -> Examples:
    """The longer texts, in even parts of about so many words. None comes from a held-out text."""
    texts = []
    for text, key in zip(examples.texts, _keys(examples), strict=True):
        own = text.split()
        if (count := round(len(own) / words)) > 1 and key not in held_out:
            texts += [
                " ".join(own[n * len(own) // count : (n + 1) * len(own) // count]) for n in range(count)
            ]
    return Examples(
        [text for text, key in zip(texts, _keys(Examples(texts)), strict=True) if key not in held_out]
    )


def _items(task: Task, source: str) -> Iterator[Any]:
    if file := public_texts(source):
        if task.pair:
            raise UserError(f"{source} has single texts, and {task.name} takes pairs. Give a file of pairs.")
        path = locate(file)
        notes = Notes(str(path))
        return (line for _, line in TextFile(path, read_head(path), "utf-8", notes).lines(notes))
    return (item for item, _ in stream_inputs(source, task, settings=TaskConfig()))


def _keys(examples: Examples) -> list[frozenset[str]]:
    """Letters and digits alone count, since unlabelled texts are often raw where labelled ones are not."""

    def key(text: Any) -> str:
        whole = "".join(text).casefold()
        return "".join(filter(str.isalnum, whole)) or whole

    columns = [examples.texts] if examples.seconds is None else [examples.texts, examples.seconds]
    return [frozenset(map(key, row)) for row in zip(*columns, strict=True)]
