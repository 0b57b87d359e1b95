"""Leaves out the rows that would make a score too high: those whose text a model has in two roles."""

import dataclasses
import logging
from collections.abc import Collection, Mapping

import numpy as np

from mtl_jax.data.examples import TaskData, concatenate, role_of
from mtl_jax.data.seen import SeenTexts, union

logger = logging.getLogger(__name__)

Tasks = dict[str, TaskData]

_SEEN_BEFORE = "an earlier run or a teacher has seen their texts"


def without_leaks(
    tasks: Tasks, exempt: Collection[str], seen: SeenTexts, dev_sizes: Mapping[str, int]
) -> Tasks:
    """Returns the tasks without any text that stands in two of train, dev and test.

    Args:
        tasks: The tasks, by name.
        exempt: The tasks whose splits may overlap with each other's, as those of a public set do.
        seen: The texts of the models behind this one. None of them can be scored on.
        dev_sizes: How many dev rows each task was meant to have.
    """
    published = SeenTexts.of(tasks[name] for name in exempt)
    for role in ("test", "dev"):
        barred = seen.barred_from(role)
        beyond_published = np.setdiff1d(barred, published.barred_from(role))
        tasks = {
            name: _leave_out(name, data, role, beyond_published if name in exempt else barred, _SEEN_BEFORE)
            for name, data in tasks.items()
        }
    tasks = _leave_out_overlap(tasks, exempt, "dev", ["test"])
    tasks = _borrow_dev(tasks, dev_sizes)
    return _leave_out_overlap(tasks, exempt, "train", ["dev", "test"])


def without_rows(name: str, data: TaskData, split: str, leaking: np.ndarray, reason: str) -> TaskData:
    """Returns the task without the rows of one split that `leaking` [rows] marks, and reports them."""
    if not (count := int(leaking.sum())):
        return data
    logger.warning(f"{name}: left out {count:,} of {len(leaking):,} {split} rows, since {reason}.")
    splits = data.splits | {split: data.splits[split].take(np.flatnonzero(~leaking))}
    left_out = data.left_out | {split: data.left_out.get(split, 0) + count}
    return dataclasses.replace(data, splits=splits, left_out=left_out)


def _leave_out(name: str, data: TaskData, role: str, barred: np.ndarray, reason: str) -> TaskData:
    for split in [split for split in data.splits if role_of(split) == role and len(barred)]:
        data = without_rows(name, data, split, np.isin(data.keys[split], barred), reason)
    return data


def keys_in(tasks: Collection[TaskData], roles: Collection[str]) -> np.ndarray:
    """Returns the keys of all texts that these tasks have in splits of these roles."""
    return union(keys for data in tasks for split, keys in data.keys.items() if role_of(split) in roles)


def _leave_out_overlap(tasks: Tasks, exempt: Collection[str], role: str, others: list[str]) -> Tasks:
    """Leaves out the rows of `role` whose texts any task has in one of the `others` roles."""
    of_all = keys_in(tasks.values(), others)
    of_checked = keys_in([data for name, data in tasks.items() if name not in exempt], others)
    reason = f"their texts are in {' or '.join(others)} too"
    return {
        name: _leave_out(name, data, role, of_checked if name in exempt else of_all, reason)
        for name, data in tasks.items()
    }


def _borrow_dev(tasks: Tasks, dev_sizes: Mapping[str, int]) -> Tasks:
    """Moves half of test to dev where hardly any dev rows are left, as after a teacher that learnt dev."""
    borrowed = union(
        np.unique(data.keys["test"])[::2]
        for name, data in tasks.items()
        if 4 * len(data.splits["dev"]) < min(dev_sizes[name], len(data.splits.get("test", ())))
    )
    moved = dict(tasks)
    for name, data in tasks.items():
        if "test" in data.splits and (moving := np.isin(data.keys["test"], borrowed)).any():
            logger.warning(f"{name}: too few rows are left for dev, so it takes {moving.sum():,} of test.")
            dev, test = (
                data.splits["test"].take(np.flatnonzero(rows).tolist()) for rows in (moving, ~moving)
            )
            splits = data.splits | {"dev": concatenate([data.splits["dev"], dev]), "test": test}
            moved[name] = dataclasses.replace(data, splits=splits)
    return moved
