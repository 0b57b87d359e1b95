"""A model's predictions for encoded rows, in batches of a few fixed shapes."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from mtl_jax.data.batches import Batch, join_tasks, split_rows, task_batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.data.batches.joint_rows import JointRows, find_joint_rows
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.devices import AXIS, Devices, to_host
from mtl_jax.heap import HEAP
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Arrays, Predictions
from mtl_jax.models.one_pass import map_jointly, texts_of
from mtl_jax.models.stacking import TaskStack, Units
from mtl_jax.runs.blueprint import Member
from mtl_jax.tasks import Task

_SHORTEST = 32


class Predictor:
    def __init__(
        self, member: Member, params: Units, tables: dict[str, Any], devices: Devices, limit: int | None
    ) -> None:
        """`params` are stacked, and like `tables` on the devices. No row is padded beyond `limit`."""
        self._member, self._variables, self._devices, self._limit = member, (params, tables), devices, limit

    def __call__(self, name: str, rows: Rows) -> Predictions:
        return self._together(JointRows({name: np.arange(len(rows))}, rows), {name: rows})[name]

    def each(self, rows: Mapping[str, Rows]) -> dict[str, Predictions]:
        """By task. Those that have the same texts share one pass."""
        found: dict[str, Predictions] = {}
        for joint in find_joint_rows(map(self._member.layout.tasks.__getitem__, rows), rows):
            found |= self._together(joint, rows)
        return {name: found.get(name) or self(name, own) for name, own in rows.items()}

    def _together(self, joint: JointRows, rows: Mapping[str, Rows]) -> dict[str, Predictions]:
        layout, devices = self._member.layout, self._devices
        function = _compiled(self._member.stack, devices)
        members = {
            group: present
            for group, names in layout.members.items()
            if (present := [name for name in names if name in joint.numbers])
        }
        # Each row's arrays, [1, ...] or [words, ...].
        results: dict[str, list[Any]] = {name: [None] * len(rows[name]) for name in joint.numbers}

        def collect(chosen: dict[str, np.ndarray], batches: dict[str, Batch], outputs: Any) -> None:
            for group, arrays in to_host(outputs).items():
                for k, name in enumerate(members[group]):
                    # [devices, K, rows, ...] back into the order in which `split_rows` dealt them.
                    own = {key: v[:, k].swapaxes(0, 1).reshape(-1, *v.shape[3:]) for key, v in arrays.items()}
                    for at in np.flatnonzero(chosen[name] >= 0):
                        results[name][chosen[name][at]] = _of_row(layout.tasks[name], own, batches[name], at)

        running = None  # One batch stays in flight while the one before it is decoded.
        for texts, size, length in self._batches(joint.texts):
            HEAP.between_steps()
            chosen = joint.take(texts)
            batches = {
                name: task_batch(layout.tasks[name], layout.places[name], rows[name], own, size, length)
                for name, own in chosen.items()
            }
            inputs = {
                group: split_rows(join_tasks([batches[name] for name in names]), (len(devices),))
                for group, names in members.items()
            }
            outputs = function(self._variables, (), devices.split(inputs))
            if running:
                collect(*running)
            running = (chosen, batches, outputs)
        if running:
            collect(*running)
        return {name: _decode(layout.tasks[name], rows[name], own) for name, own in results.items()}

    def _batches(self, rows: Rows) -> Iterator[tuple[np.ndarray, int, int]]:
        """Rows, batch size and padded length; from the longest rows down, so only the last batch is short."""
        order, devices = np.argsort(-rows.longest, kind="stable"), len(self._devices)
        # On a CPU a transformer's padding costs more than further shapes and smaller batches do.
        on_cpu = self._devices.on_cpu
        fine = on_cpu and self._limit is not None
        tokens = 768 if fine else 2048 if on_cpu else 8192  # Per device.
        while len(order):
            needed = max(_SHORTEST, int(rows.longest[order[0]]))
            multiple = (1 << (needed - 1).bit_length()) // (8 if fine and len(rows) > devices else 1)
            length = min(-(-needed // multiple) * multiple, self._limit or 2**31)
            each = 1 if len(rows) <= devices else max(1, tokens // (length * rows.lengths.shape[1]))
            chosen, order = np.split(order, [each * devices])
            yield chosen, each * devices, length


def _of_row(task: Task, arrays: Arrays, batch: Batch, at: int) -> Arrays:
    if batch.starts is None:
        return {key: values[at : at + 1] for key, values in arrays.items()}
    own = {key: values[at] for key, values in arrays.items()}
    return kind_of(task).at_words(own, np.flatnonzero(batch.starts[at]))


def _decode(task: Task, rows: Rows, results: list[Arrays]) -> Predictions:
    kind = kind_of(task)
    if rows.windows is not None:
        edges = itertools.pairwise([0, *rows.windows.cumsum()])
        results = [kind.join_windows(task, results[first:after]) for first, after in edges]
    return kind.decode(task, {key: np.concatenate([own[key] for own in results]) for key in results[0]})


@functools.lru_cache(maxsize=32)
def _compiled(stack: TaskStack, devices: Devices) -> Any:
    def predict(variables: tuple[Units, dict[str, Any]], _: tuple, batches: dict[Group, Batch]) -> Any:
        params, tables = variables
        for group, batch in batches.items():
            params = stack.own_rows(params, group, batch.task)
        outputs = map_jointly(
            stack, lambda apply, batch: apply("predict", batch), params, tables, batches, texts_of(batches)
        )
        return jax.lax.all_gather(outputs, AXIS)

    return devices.spread(predict)
