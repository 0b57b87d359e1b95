"""Tasks of one kind form a group, whose parameters are stacked and whose steps are compiled once."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

from mtl_jax.kinds import kind_of
from mtl_jax.tasks import Task

# A group's heads are padded to its widest. So those of up to 32 labels go together, then 128, 512 and so on.
_FEW_LABELS, _GROWTH = 32, 4


@dataclasses.dataclass(frozen=True, order=True)
class Group:
    """Tasks whose parameters are stacked, so that one compiled step serves them all."""

    indices: tuple[int, ...]  # Its tasks' indices in the model, where main tasks come before auxiliary ones.
    name: str  # Groups that differ only in the size of their heads have one name, and the same buckets.
    level: int  # See `Task.level`.
    classes: tuple[int, ...]  # Each task's number of labels.

    @property
    def size(self) -> int:
        return len(self.indices)


def group_name(task: Task) -> str:
    """Returns the `Group.name` of a task, such as `classification_pair`."""
    name = f"{task.kind}_pair" if task.pair else task.kind
    return f"{name}_{task.level}" if task.level else name


class Layout:
    """The order of one model's tasks, and their groups.

    `indices` has each task's index in the model, and `group_of` is the reverse of `tasks_by_group`.
    """

    def __init__(self, tasks: Iterable[Task]) -> None:
        self.tasks = {task.name: task for task in tasks}
        ordered = sorted(self.tasks.values(), key=lambda task: (task.level, task.kind, task.pair))
        self.names = [task.name for task in ordered]  # In the model's order.
        self.indices = {name: index for index, name in enumerate(self.names)}
        self.by_kind: dict[str, list[str]] = {}  # By `Group.name`.
        alike: dict[Any, list[Task]] = {}
        for task in ordered:
            self.by_kind.setdefault(group_name(task), []).append(task.name)
            alike.setdefault(
                (group_name(task), (task.as_words, task.shared_head, task.pretrained_head, _head(task))), []
            ).append(task)
        self.tasks_by_group: dict[Group, list[str]] = {}
        for (name, _), members in alike.items():
            indices = tuple(self.indices[task.name] for task in members)
            classes = tuple(len(task.labels) for task in members)
            self.tasks_by_group[Group(indices, name, members[0].level, classes)] = [
                task.name for task in members
            ]
        self.group_of = {name: group for group, names in self.tasks_by_group.items() for name in names}

    @property
    def groups(self) -> tuple[Group, ...]:
        return tuple(self.tasks_by_group)

    @property
    def main(self) -> list[str]:
        """The names of the tasks that are not auxiliary, in the model's order."""
        return [name for name in self.names if not self.tasks[name].auxiliary]


def _head(task: Task) -> Any:
    """Returns a key that is equal for tasks whose heads can be stacked."""
    if not kind_of(task).pads:
        return task.options, task.labels
    return task.options, next(n for n in itertools.count() if len(task.labels) <= _FEW_LABELS * _GROWTH**n)
