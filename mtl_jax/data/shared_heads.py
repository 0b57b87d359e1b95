"""Finds the tasks that `shares_head` joins under one head."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mtl_jax.config import TaskConfig
from mtl_jax.data.examples import TaskData
from mtl_jax.errors import UserError, suggest

_ALIKE = ("head", "descriptions")  # Keys that change a head's shape.


class SharedHead(NamedTuple):
    """A head that several tasks use."""

    name: str  # Among the model's shared parameters.
    labels: list[Any]  # Of all their training rows.


def shared_heads(data: Mapping[str, TaskData], settings: Mapping[str, TaskConfig]) -> dict[str, SharedHead]:
    """Returns the head of each task that shares one. `data` and `settings` are by task."""
    users: dict[str, list[str]] = {}  # By the task that the others name.
    for name in data:
        if (owner := settings[name].shares_head) is None:
            continue
        key = f"tasks.{data[name].source or name}.shares_head"
        if owner not in data or owner == name:
            raise UserError(
                f"{key}: there is no other task {owner!r}. {suggest(owner, data.keys() - {name})}"
            )
        if settings[owner].shares_head:
            raise UserError(f"{key}: {owner} uses another's head itself. Name {settings[owner].shares_head}.")
        if (data[name].kind, data[name].pair) != (data[owner].kind, data[owner].pair):
            raise UserError(
                f"{key}: {name} and {owner} differ in kind, or only one reads pairs. Leave it out."
            )
        for field in _ALIKE:
            if getattr(settings[name], field) != getattr(settings[owner], field):
                raise UserError(f"{key}: {name} and {owner} differ in `{field}`. Give both the same.")
        users.setdefault(owner, [owner]).append(name)
    heads: dict[str, SharedHead] = {}
    for number, names in enumerate(users.values()):
        labels = [label for name in names for label in data[name].splits["train"].labels or ()]
        heads |= dict.fromkeys(names, SharedHead(f"shared_head_{number}", labels))
    return heads
