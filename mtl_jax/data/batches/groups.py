"""Tasks of one kind form a group, whose parameters are stacked and whose steps are compiled once."""

import dataclasses
from collections.abc import Iterable

from mtl_jax.tasks import WORD_KINDS, Kind, Task


@dataclasses.dataclass(frozen=True, order=True)
class Group:
    first: int  # Its first task's place among all tasks. Main tasks come before auxiliary ones.
    kind: Kind
    pair: bool
    level: int  # See `Task.level`.
    classes: tuple[int, ...]  # Of each task; 0 for regression.

    @property
    def size(self) -> int:
        return len(self.classes)

    @property
    def name(self) -> str:
        return self.kind + "_pair" * self.pair + (f"_{self.level}" if self.level else "")

    @property
    def word_level(self) -> bool:
        return self.kind in WORD_KINDS


class Layout:
    """The place of each task in one model."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self.tasks = {task.name: task for task in tasks}
        by_kind: dict[tuple[int, Kind, bool], list[Task]] = {}
        for task in self.tasks.values():
            by_kind.setdefault((task.level, task.kind, task.pair), []).append(task)
        self.names: list[str] = []  # In the model's order.
        self.members: dict[Group, list[str]] = {}
        for (level, kind, pair), alike in sorted(by_kind.items(), key=lambda item: item[0]):
            group = Group(len(self.names), kind, pair, level, tuple(len(task.labels) for task in alike))
            self.members[group] = [task.name for task in alike]
            self.names += self.members[group]
        self._places = {
            name: (group, row) for group, names in self.members.items() for row, name in enumerate(names)
        }

    @property
    def groups(self) -> tuple[Group, ...]:
        return tuple(self.members)

    @property
    def main(self) -> list[str]:
        return [name for name in self.names if not self.tasks[name].auxiliary]

    def locate(self, name: str) -> tuple[Group, int]:
        """The task's group, and its row in that group's parameters."""
        return self._places[name]
