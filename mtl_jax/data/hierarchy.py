"""Finds the label columns that another determines, as a category does its department."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from mtl_jax.data.examples import TaskData
from mtl_jax.tasks import Task

_ROWS_A_CLASS = 3  # With fewer, one column may determine another by chance.


def with_hierarchies(tasks: Mapping[str, Task], data: Mapping[str, TaskData]) -> dict[str, Task]:
    """Returns the tasks, each that a finer one determines in all of train and dev with `follows` set."""
    result = dict(tasks)
    columns = [task for task in tasks.values() if task.kind == "classification" and data[task.name].source]
    columns.sort(key=lambda task: -len(task.labels))
    for at, coarse in enumerate(columns):
        for fine in (task for task in columns[:at] if not result[task.name].follows):
            if pairs := _pairs(fine, data[fine.name], data[coarse.name]):
                result[coarse.name] = dataclasses.replace(coarse, follows=(fine.name, pairs))
                break
    return result


def _pairs(task: Task, fine: TaskData, coarse: TaskData) -> tuple[tuple[str, str], ...]:
    """Returns each fine class with its coarse one, or nothing if that is not settled."""
    if fine.source != coarse.source or len(fine.splits["train"]) < _ROWS_A_CLASS * len(task.labels):
        return ()
    if fine.keys.keys() != coarse.keys.keys() or not all(
        np.array_equal(fine.keys[split], coarse.keys[split]) for split in fine.keys
    ):
        return ()
    train, dev = (
        set(zip(fine.splits[split].labels or (), coarse.splits[split].labels or (), strict=True))
        for split in ("train", "dev")
    )
    determined = len(dict(train | dev)) == len(train | dev)
    return tuple(sorted(train)) if determined and len(train) == len(task.labels) else ()
