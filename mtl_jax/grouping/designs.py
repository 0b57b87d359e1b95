"""Which subsets of the tasks are trained to measure transfer, the most needed first."""

import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mtl_jax.evaluation.consistency import family_of
from mtl_jax.tasks import Task

Subset = tuple[str, ...]  # Tasks, in the config's order.
MOST_FOR_PAIRS = 5  # With more tasks, there are fewer random subsets in a round than pairs.


class Planned(NamedTuple):
    """One run on some of the tasks."""

    tasks: Subset
    seed: int  # Counted from the config's.
    may_serve: bool = False  # Then it is scored on test too, and keeps its checkpoints.

    @property
    def folder(self) -> str:
        return f"{len(self.tasks)}-tasks-{zlib.crc32(repr(self.tasks).encode()):08x}-seed{self.seed}"


def units_of(tasks: Mapping[str, Task]) -> list[Subset]:
    """Returns the sets of tasks that no grouping may part, since they have one head or must agree."""
    units = {name: {name} for name in tasks}
    for name, task in tasks.items():
        same_head = [
            other for other in tasks if task.shared_head and tasks[other].shared_head == task.shared_head
        ]
        joined = set().union(*(units[other] for other in (*family_of(name, tasks), *same_head)))
        units |= dict.fromkeys(joined, joined)
    return list(dict.fromkeys(tuple(other for other in tasks if other in units[name]) for name in tasks))


def extremes(tasks: Subset, units: Sequence[Subset]) -> list[Planned]:
    """Returns the runs that every search needs: all tasks together, and each alone."""
    subsets = dict.fromkeys([tasks, *units, *((name,) for name in tasks)])
    return [Planned(subset, 0, subset == tasks or subset in units) for subset in subsets]


def measurements(tasks: Subset, units: Sequence[Subset], seeds: int, seed: int) -> Iterator[Planned]:
    """Yields the further runs in a round for each of the `seeds`. `seed` draws the random subsets."""
    random, planned = np.random.default_rng(seed), {(run.tasks, 0) for run in extremes(tasks, units)}
    for number in range(seeds):
        drawn = itertools.combinations(tasks, 2) if len(tasks) <= MOST_FOR_PAIRS else _halves(tasks, random)
        for subset in (*drawn, *(run.tasks for run in extremes(tasks, units))):
            if (subset, number) not in planned:
                planned.add((subset, number))
                yield Planned(subset, number)


def _halves(tasks: Subset, random: np.random.Generator) -> Iterator[Subset]:
    """Yields random subsets, each followed by the other tasks, so that all are measured equally often."""
    for _ in tasks:
        chosen = random.permutation(len(tasks)) < random.integers(2, len(tasks) // 2 + 1)
        yield tuple(itertools.compress(tasks, chosen))
        yield tuple(itertools.compress(tasks, ~chosen))
