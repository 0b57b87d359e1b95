"""Gathers a task's outputs from batches that come in any order, and decodes them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mtl_jax.data.tokens.rows import Rows
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Arrays, Predictions
from mtl_jax.tasks import Task


class TextCollector:
    """Collects a task's outputs for N texts from its batches, as arrays [N, ...]."""

    def __init__(self, task: Task, rows: Rows) -> None:
        self._task, self._rows = task, rows
        self._arrays: Arrays = {}

    def add(self, chosen: np.ndarray, arrays: Arrays, starts: Any) -> None:
        """Stores a batch's outputs. `chosen` has the number of each of its first rows, or -1 for a blank."""
        real = np.flatnonzero(chosen >= 0)
        for key, values in arrays.items():
            if key not in self._arrays:
                self._arrays[key] = np.empty((len(self._rows), *values.shape[1:]), values.dtype)
            self._arrays[key][chosen[real]] = values[real]

    def decoded(self) -> Predictions:
        return kind_of(self._task).decode(self._task, self._arrays | (self._rows.notes or {}))


class WordCollector:
    """Collects a word-level task's outputs, as arrays [words, ...].

    A text's windows are joined as soon as all have come, which frees a CRF's large arrays.
    """

    def __init__(
        self, task: Task, rows: Rows, join: Callable[[Task, list[Arrays]], Arrays] | None = None
    ) -> None:
        assert rows.rows_per_example is not None
        self._join = join or kind_of(task).join_windows
        self._task, self._kind, self._counts = task, kind_of(task), rows.rows_per_example.tolist()
        self._owners = np.arange(len(rows.rows_per_example)).repeat(rows.rows_per_example).tolist()
        self._waiting: dict[int, dict[int, Arrays]] = {}  # By text and row.
        self._texts: list[Any] = [None] * len(rows.rows_per_example)

    def add(self, chosen: np.ndarray, arrays: Arrays, starts: Any) -> None:
        for at, row in enumerate(chosen.tolist()):
            if row < 0:
                continue
            text, of_row = self._owners[row], {key: values[at] for key, values in arrays.items()}
            windows = self._waiting.setdefault(text, {})
            windows[row] = self._kind.at_words(of_row, np.flatnonzero(starts[at]))
            if len(windows) == self._counts[text]:
                self._texts[text] = self._join(self._task, [windows[n] for n in sorted(windows)])
                del self._waiting[text]

    def decoded(self) -> Predictions:
        arrays = {key: np.concatenate([text[key] for text in self._texts]) for key in self._texts[0]}
        return self._kind.decode(self._task, arrays)


def collector_for(task: Task, rows: Rows) -> TextCollector | WordCollector:
    return WordCollector(task, rows) if task.word_level else TextCollector(task, rows)
