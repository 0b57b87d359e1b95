"""Finds the tasks that label the same texts, and schedules them together."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mtl_jax.config import Config
from mtl_jax.data.batches.groups import Layout
from mtl_jax.data.batches.schedule import PlannedStep, Schedule, choose_buckets
from mtl_jax.data.examples import Examples
from mtl_jax.data.identity import text_keys
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.tasks import Task

# Of the others' texts, the share that a task must label to join them. With fewer, its loss would rest on a
# few rows a batch, and its own layers would mostly run on rows that teach them nothing.
LEAST_SHARE = 1 / 3


@dataclasses.dataclass(frozen=True)
class JointRows:
    """N texts, which one task or more label."""

    numbers: dict[str, np.ndarray]  # By task, [N]: each text's row of that task, or -1 at a gap.
    texts: Rows  # Only their lengths.

    @classmethod
    def of(cls, numbers: dict[str, np.ndarray], rows: Mapping[str, Rows]) -> "JointRows":
        lengths = [np.where(own[:, None] >= 0, rows[name].lengths[own], 0) for name, own in numbers.items()]
        return cls(numbers, Rows(np.zeros(0), np.zeros(0), np.max(lengths, axis=0), 0))

    def take(self, chosen: np.ndarray) -> dict[str, np.ndarray]:
        return {name: own[chosen] for name, own in self.numbers.items()}


def find_joint_rows(tasks: Iterable[Task], rows: Mapping[str, Rows]) -> list[JointRows]:
    """Texts are the same if the model cannot tell them apart. Auxiliary tasks always go alone."""
    waiting = sorted((task for task in tasks if not task.auxiliary), key=lambda task: -len(rows[task.name]))
    keys: dict[str, list[Any]] = {}  # Only of tasks that could be joined.

    def keys_of(task: Task) -> list[Any]:
        return keys.get(task.name) or keys.setdefault(task.name, _keys(rows[task.name]))

    found = []
    while waiting:
        first = waiting.pop(0)
        joined, places = [first], dict[Any, int]()
        for task in [task for task in waiting if (task.pair, task.cased) == (first.pair, first.cased)]:
            if len(rows[task.name]) < LEAST_SHARE * len(rows[first.name]):
                break
            places = places or {key: place for place, key in enumerate(keys_of(first))}
            if sum(map(places.__contains__, keys_of(task))) >= LEAST_SHARE * len(places):
                for key in keys_of(task):
                    places.setdefault(key, len(places))
                joined.append(task)
                waiting.remove(task)
        if len(joined) > 1:
            numbers = {task.name: np.full(len(places), -1) for task in joined}
            for name, own in numbers.items():
                own[[places[key] for key in keys[name]]] = np.arange(len(rows[name]))
            found.append(JointRows.of(numbers, rows))
    return found


def join_rows(rows: Mapping[str, Rows]) -> JointRows:
    """All these tasks' texts, however few of them they have in common."""
    first, fields = next(iter(rows.values())), ("lengths", "tokens", "marks")
    if all(np.array_equal(getattr(own, f), getattr(first, f)) for own in rows.values() for f in fields):
        return JointRows(dict.fromkeys(rows, np.arange(len(first))), first)
    places: dict[Any, int] = {}
    found = {name: [places.setdefault(key, len(places)) for key in _keys(own)] for name, own in rows.items()}
    numbers = {name: np.full(len(places), -1) for name in rows}
    for name, own in found.items():
        numbers[name][own] = np.arange(len(own))
    return JointRows.of(numbers, rows)


def _keys(rows: Rows) -> list[tuple[bytes, int]]:
    """Each row's input, and how often it came before: a text that a task has twice stays two rows."""
    content = np.stack([rows.tokens, rows.marks], axis=1, dtype=np.int32)
    seen: collections.Counter[bytes] = collections.Counter()
    keys = []
    for begin, lengths in zip(rows.offsets[:, 0].tolist(), rows.lengths.tolist(), strict=True):
        text = lengths[0].to_bytes(4) + content[begin : begin + sum(lengths)].tobytes()
        keys.append((text, seen[text]))
        seen[text] += 1
    return keys


def read_as_words(tasks: Mapping[str, Task], training: Mapping[str, Examples]) -> dict[str, Task]:
    """`tasks`, where those that label a tagger's texts as wholes read them as the tagger does."""
    main = [task for task in tasks.values() if not task.auxiliary and not task.pair]
    tagged = [text_keys(training[task.name]) for task in main if task.word_level]

    def beside_a_tagger(task: Task) -> bool:
        own = text_keys(training[task.name])
        return any(np.isin(own, keys).sum() >= LEAST_SHARE * max(len(own), len(keys)) for keys in tagged)

    changed = [task for task in main if tagged and not task.word_level and beside_a_tagger(task)]
    return {**tasks, **{task.name: dataclasses.replace(task, as_words=True) for task in changed}}


class JointSchedule(Schedule):
    """Draws each set of joint rows as if it were one task: its first, with the texts of all."""

    def __init__(
        self, config: Config, layout: Layout, rows: Mapping[str, Rows], joint: Sequence[JointRows]
    ) -> None:
        self._joint, self._whole = {next(iter(each.numbers)): each for each in joint}, layout
        others = {name for each in joint for name in each.numbers} - self._joint.keys()
        tasks = {name: task for name, task in layout.tasks.items() if name not in others}
        rows = {**rows, **{name: each.texts for name, each in self._joint.items()}}
        super().__init__(config, Layout(tasks.values()), rows, choose_buckets(config, tasks, rows))

    def _packs(self, name: str) -> bool:
        return name not in self._joint and super()._packs(name)

    def _step(self, rows: dict[str, np.ndarray]) -> PlannedStep:
        step = super()._step(rows)
        for first in filter(self._joint.__contains__, rows):
            own, length = self._joint[first].take(rows[first]), step.lengths[self._group[first]]
            lengths = {self._whole.group_of[name].name: length for name in own}
            step = PlannedStep(step.rows | own, step.lengths | lengths, joint=True)
        return step
