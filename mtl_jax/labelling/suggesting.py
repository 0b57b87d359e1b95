"""`suggest`: picks the rows of a stream that are most worth labelling, in bounded memory."""

import collections
import heapq
import logging
import numbers
import os
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from mtl_jax.data.identity import text_keys
from mtl_jax.errors import UserError
from mtl_jax.evaluation.dev_statistics import unpacked
from mtl_jax.evaluation.familiarity import words_of
from mtl_jax.inference.answerer import Answerer
from mtl_jax.inference.inputs import Input, each_input
from mtl_jax.inference.loading import is_onnx, load
from mtl_jax.labelling.choosing import covering, uncertainty
from mtl_jax.runs.storage import open_store
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

Row = TypeVar("Row")
MOST_SUGGESTED = 10_000
_CANDIDATES, _FEWEST_CANDIDATES, _WORDS_COMPARED = 5, 20_000, 100


def suggest(
    run: str | os.PathLike[str],
    inputs: Iterable[Input],
    count: int,
    tasks: Iterable[str] | None = None,
    modules: Sequence[str] = (),
) -> list[int]:
    """Returns the positions of the inputs that are most worth labelling, the most useful first.

    Args:
        run: A run folder or an export.
        inputs: Unlabelled texts, as `predict` takes them.
        count: How many to choose. Texts that the run has seen, and repeats, are never chosen.
        tasks: The tasks that will be labelled. By default all.
        modules: Your own modules, if the run was trained with any.

    Example:
        chosen = [texts[at] for at in mtl_jax.suggest("runs/quickstart", texts, 100)]
    """
    check_count(count)
    model, names = load(run, modules), tasks if tasks is None or isinstance(tasks, str) else list(tasks)
    rows = ((item, at) for at, item in enumerate(each_input(inputs, model.select(names))))
    return most_useful(model, rows, count, names, texts_labelled_for(run))


def check_count(count: int) -> None:
    if not (isinstance(count, numbers.Integral) and 0 < count <= MOST_SUGGESTED):
        raise UserError(f"The count is a whole number from 1 to {MOST_SUGGESTED:,}, not {count!r}.")


def texts_labelled_for(run: str | os.PathLike[str]) -> np.ndarray:
    """Returns the keys of the texts in a run's train, dev and test rows."""
    if is_onnx(store := open_store(run)):
        logger.warning(f"{store} does not record its training texts, so some may be suggested. Its run does.")
        return np.zeros(0, np.uint64)
    from mtl_jax.experiment.history import rows_of, texts_seen_by
    from mtl_jax.runs.folder import Folder

    folder = Folder(store)
    seen = texts_seen_by(folder, lambda: rows_of(folder.config()))
    return np.concatenate([seen.train, seen.dev, seen.test])


def most_useful(
    model: Answerer,
    rows: Iterable[tuple[Input, Row]],
    count: int,
    tasks: Iterable[str] | None,
    seen: np.ndarray,
) -> list[Row]:
    """Returns `count` of the rows, each of which comes with its input. None has a text that is `seen`."""
    waiting: collections.deque[Row] = collections.deque()

    def inputs() -> Iterable[Input]:
        for item, row in rows:
            waiting.append(row)
            yield item

    room, known, total = max(_CANDIDATES * count, _FEWEST_CANDIDATES), 0, 0
    pool: dict[int, tuple[float, list[str], Any]] = {}  # The most uncertain so far, by their texts' keys.
    asked: dict[str, Task] = {}
    for _, examples, predictions in model.in_chunks(inputs(), tasks):
        asked |= {name: model.tasks[name] for name in examples}
        by_task = [uncertainty(asked[name], examples[name], predictions[name]) for name in examples]
        plain = min(examples.values(), key=lambda each: not isinstance(each.texts[0], str))
        keys = text_keys(plain)
        is_seen = np.isin(keys, seen)
        known, total = known + int(is_seen.sum()), total + len(keys)
        for key, seen_before, doubt, words in zip(
            keys.tolist(), is_seen, np.mean(by_task, axis=0).tolist(), words_of(plain), strict=True
        ):
            row = waiting.popleft()
            if words and not seen_before:
                pool.setdefault(key, (doubt, words[:_WORDS_COMPARED], row))
        pool = dict(heapq.nlargest(room, pool.items(), key=lambda entry: entry[1][0]))
    if known:
        logger.info(f"{known:,} of the {total:,} texts have labels in the run already, and were passed over.")
    if len(pool) < count:
        logger.warning(f"There are only {len(pool):,} different new texts, so all of them are suggested.")
    if not pool:
        return []
    doubts, texts, candidates = zip(*pool.values(), strict=True)
    labelled = [unpacked(task.statistics).terms for task in asked.values() if task.statistics]
    return [candidates[at] for at in covering(texts, np.array(doubts), labelled, count)]
