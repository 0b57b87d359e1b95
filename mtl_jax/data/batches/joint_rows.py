"""Finds the tasks that label the same texts, and schedules them together."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from mtl_jax.config import Config
from mtl_jax.data.batches.buckets import ON_CPU, Tiling, choose_buckets
from mtl_jax.data.batches.groups import Layout
from mtl_jax.data.batches.schedule import PlannedStep, Schedule
from mtl_jax.data.examples import Examples
from mtl_jax.data.identity import text_keys
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.tasks import Task

# Of the others' texts, the share that a task must label to join them. With fewer, its loss would rest on a
# few rows a batch, and its layers would mostly run on rows that teach them nothing.
LEAST_SHARE = 1 / 3


@dataclasses.dataclass(frozen=True)
class JointRows:
    """N texts that several tasks label, so that one pass of the shared layers serves them all."""

    numbers: dict[str, np.ndarray]  # By task, [N]: each text's row of that task, or -1 at a gap.
    texts: Rows  # Only their lengths.

    @classmethod
    def of(cls, keys: Mapping[str, np.ndarray], rows: Mapping[str, Rows]) -> "JointRows":
        """Returns the joint rows of the tasks that `keys` names. Rows with the same key are one text."""
        distinct, firsts = np.unique(np.concatenate(list(keys.values())), return_index=True)
        positions = np.argsort(np.argsort(firsts))  # Texts stand in the order in which they first come.
        numbers = {name: np.full(len(distinct), -1) for name in keys}
        lengths, windows = [], []
        for name, index in numbers.items():
            index[positions[np.searchsorted(distinct, keys[name])]] = np.arange(len(keys[name]))
            task_rows = rows[name]
            lengths.append(
                np.where(index[:, None] >= 0, task_rows.lengths[task_rows.first_windows[index]], 0)
            )
            windows.append(np.where(index >= 0, task_rows.window_counts[index], 0))
        counts, nothing = np.max(windows, axis=0), np.zeros(0)
        longest = Rows(
            nothing,
            nothing,
            np.max(lengths, axis=0).repeat(counts, axis=0),
            window_length=task_rows.window_length,
            windows_per_row=counts,
        )
        return cls(numbers, longest)

    def take(self, chosen: np.ndarray) -> dict[str, np.ndarray]:
        """Returns each task's rows for the `chosen` texts."""
        return {name: index[chosen] for name, index in self.numbers.items()}


def find_joint_rows(tasks: Iterable[Task], rows: Mapping[str, Rows]) -> list[JointRows]:
    """Returns the sets of main tasks that label mostly the same texts, as far as the model can tell."""
    waiting = sorted((task for task in tasks if not task.auxiliary), key=lambda task: -len(rows[task.name]))
    keys_of = functools.cache(lambda name: _keys(rows[name]))  # Only tasks that could be joined need keys.

    def reading(task: Task) -> tuple[bool, bool, int | None]:
        return task.pair, task.cased, rows[task.name].window_length

    joint = []
    while waiting:
        first = waiting.pop(0)
        joined, texts = [first.name], None
        for task in [task for task in waiting if reading(task) == reading(first)]:
            if len(rows[task.name]) < LEAST_SHARE * len(rows[first.name]):
                break
            texts = keys_of(first.name) if texts is None else texts
            if np.isin(keys_of(task.name), texts).sum() >= LEAST_SHARE * len(texts):
                texts = np.union1d(texts, keys_of(task.name))
                joined.append(task.name)
                waiting.remove(task)
        if len(joined) > 1:
            joint.append(JointRows.of({name: keys_of(name) for name in joined}, rows))
    return joint


def join_rows(rows: Mapping[str, Rows]) -> JointRows:
    """Returns all these tasks' texts as joint rows, however few of them they have in common."""
    first, fields = next(iter(rows.values())), ("lengths", "window_counts", "tokens", "marks")
    if all(np.array_equal(getattr(rows[name], f), getattr(first, f)) for name in rows for f in fields):
        return JointRows(dict.fromkeys(rows, np.arange(len(first))), first)
    return JointRows.of({name: _keys(rows[name]) for name in rows}, rows)


def _keys(rows: Rows) -> np.ndarray:
    """Returns a hash [N] of each row's input and of how often it came before, so a repeat stays a row."""
    begins, lengths = (array[rows.first_windows, 0] for array in (rows.offsets, rows.lengths))
    digests = bytearray()
    for begin, end, first_length in zip(begins, begins + rows.token_counts, lengths, strict=True):
        content = np.concatenate(
            [[first_length], rows.tokens[begin:end], rows.marks[begin:end]], dtype=np.int64
        )
        digests += hashlib.blake2s(content.data, digest_size=8).digest()
    keys = np.frombuffer(digests, np.uint64)
    order = np.argsort(keys, kind="stable")
    keys[order] += (np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])).astype(np.uint64)
    return keys


def read_as_words(tasks: Mapping[str, Task], training: Mapping[str, Examples]) -> dict[str, Task]:
    """Returns `tasks`, with `as_words` set for those that label the texts that a tagger labels too."""
    main = [task for task in tasks.values() if not task.auxiliary and not task.pair]
    tagged = [text_keys(training[task.name]) for task in main if task.word_level]

    def beside_a_tagger(task: Task) -> bool:
        texts = text_keys(training[task.name])
        return any(np.isin(texts, keys).sum() >= LEAST_SHARE * max(len(texts), len(keys)) for keys in tagged)

    changed = [task for task in main if tagged and not task.word_level and beside_a_tagger(task)]
    return {**tasks, **{task.name: dataclasses.replace(task, as_words=True) for task in changed}}


class JointSchedule(Schedule):
    """Draws each set of joint rows as if it were one task: its first, with the texts of all."""

    def __init__(
        self,
        config: Config,
        layout: Layout,
        rows: Mapping[str, Rows],
        joint: Sequence[JointRows],
        tiling: Tiling = ON_CPU,
    ) -> None:
        self._joint, self._whole = {next(iter(shared.numbers)): shared for shared in joint}, layout
        others = {name for shared in joint for name in shared.numbers} - self._joint.keys()
        tasks = {name: task for name, task in layout.tasks.items() if name not in others}
        for first, shared in self._joint.items():
            rate = max(layout.tasks[name].rate or 0.0 for name in shared.numbers)
            tasks[first] = dataclasses.replace(tasks[first], rate=rate or None)
        rows = {**rows, **{name: shared.texts for name, shared in self._joint.items()}}
        buckets = choose_buckets(config, tasks, rows, tiling, packed=False)
        super().__init__(config, Layout(tasks.values()), rows, buckets)

    def _packs(self, name: str) -> bool:
        return name not in self._joint and super()._packs(name)

    def _step(self, rows: dict[str, np.ndarray]) -> PlannedStep:
        step = super()._step(rows)
        for first in filter(self._joint.__contains__, rows):
            task_rows, length = self._joint[first].take(rows[first]), step.lengths[self._group[first]]
            lengths = {self._whole.group_of[name].name: length for name in task_rows}
            step = PlannedStep(step.rows | task_rows, step.lengths | lengths, joint=True)
        return step
