"""A model's predictions for encoded rows, in batches of a few fixed shapes."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from mtl_jax.data.batches import Batch, join_tasks, split_rows, task_batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.devices import AXIS, Devices, to_host
from mtl_jax.heap import HEAP
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.models.stacking import TaskStack, Units
from mtl_jax.runs.blueprint import Member

_SHORTEST = 32


class Predictor:
    def __init__(
        self, member: Member, params: Units, tables: dict[str, Any], devices: Devices, limit: int | None
    ) -> None:
        """`params` are stacked, and like `tables` on the devices. No row is padded beyond `limit`."""
        self._member, self._variables, self._devices, self._limit = member, (params, tables), devices, limit

    def __call__(self, name: str, rows: Rows) -> Predictions:
        layout, devices = self._member.layout, self._devices
        task, kind = layout.tasks[name], kind_of(layout.tasks[name])
        function = _compiled(self._member.stack, layout.group_of[name], devices)
        results: list[Any] = [None] * len(rows)  # Each row's arrays, [1, ...] or [words, ...].

        def collect(chosen: np.ndarray, batch: Batch, outputs: Any) -> None:
            # [devices, 1, rows, ...] back into the order in which `split_rows` dealt them.
            outputs = {
                k: v[:, 0].swapaxes(0, 1).reshape(-1, *v.shape[3:]) for k, v in to_host(outputs).items()
            }
            for at, row in enumerate(chosen):
                if batch.starts is None:
                    results[row] = {key: values[at : at + 1] for key, values in outputs.items()}
                else:
                    own = {key: values[at] for key, values in outputs.items()}
                    results[row] = kind.at_words(own, np.flatnonzero(batch.starts[at]))

        running = None  # One batch stays in flight while the one before it is decoded.
        for chosen, size, length in self._batches(rows):
            HEAP.between_steps()
            batch = task_batch(task, layout.places[name], rows, chosen, size, length)
            outputs = function(
                self._variables, (), devices.split(split_rows(join_tasks([batch]), (len(devices),)))
            )
            if running:
                collect(*running)
            running = (chosen, batch, outputs)
        if running:
            collect(*running)
        if rows.windows is not None:
            edges = itertools.pairwise([0, *rows.windows.cumsum()])
            results = [kind.join_windows(task, results[first:after]) for first, after in edges]
        return kind.decode(task, {key: np.concatenate([own[key] for own in results]) for key in results[0]})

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


@functools.lru_cache(maxsize=32)
def _compiled(stack: TaskStack, group: Group, devices: Devices) -> Any:
    def predict(variables: tuple[Units, dict[str, Any]], _: tuple, batch: Batch) -> Any:
        params, tables = variables
        own = stack.own_rows(params, group, batch.task)
        outputs = stack.map_tasks(lambda apply, batch: apply("predict", batch), own, tables, group, batch)
        return jax.lax.all_gather(outputs, AXIS)

    return devices.spread(predict)
