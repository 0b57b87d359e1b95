"""A network's predictions for encoded rows, in batches of a few fixed shapes."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from mtl_jax.data.batches import Batch, split_rows, task_batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.devices import AXIS, Devices, to_host
from mtl_jax.heap import HEAP
from mtl_jax.layers.trees import best_tree
from mtl_jax.models.blueprint import Member
from mtl_jax.models.network import Network
from mtl_jax.models.parts import Params

_SHORTEST = 32


class Predictions(NamedTuple):
    """`predicted` is class indices [N], scores [N], tags [words], or heads and relations [words, 2]."""

    predicted: np.ndarray
    probabilities: np.ndarray | None = None  # [N, classes]


class Predictor:
    def __init__(self, member: Member, params: Params, devices: Devices, limit: int | None) -> None:
        """`params` come from `for_inference` and are replicated. No row is padded beyond `limit`."""
        self._member, self._params, self._devices, self._limit = member, params, devices, limit

    def __call__(self, name: str, rows: Rows) -> Predictions:
        task, devices = self._member.layout.tasks[name], self._devices
        group, place = self._member.layout.locate(name)
        function = _compiled(self._member.network, group, devices)
        results: list[Any] = [None] * len(rows)

        def collect(chosen: np.ndarray, batch: Batch, outputs: Any) -> None:
            # [devices, 1, rows, ...] back into the order in which `split_rows` dealt them.
            outputs = {
                k: v[:, 0].swapaxes(0, 1).reshape(-1, *v.shape[3:]) for k, v in to_host(outputs).items()
            }
            for at, row in enumerate(chosen):
                starts = None if batch.starts is None else np.flatnonzero(batch.starts[0, at])
                results[row] = _decode({kind: values[at] for kind, values in outputs.items()}, starts)

        running = None  # One batch stays in flight while the one before it is decoded.
        for chosen, size, length in self._batches(rows):
            HEAP.between_steps()
            batch = task_batch(task, place, rows, chosen, size, length)
            outputs = function(self._params, (), devices.split(split_rows(batch, (len(devices),))))
            if running:
                collect(*running)
            running = (chosen, batch, outputs)
        if running:
            collect(*running)

        if task.word_level:
            return Predictions(np.concatenate(results))
        if task.kind == "regression":
            return Predictions(np.array(results, float) * task.std + task.mean)
        probabilities = np.stack(results)[:, : len(task.labels)]
        return Predictions(probabilities.argmax(1), probabilities)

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


def _decode(outputs: dict[str, np.ndarray], starts: np.ndarray | None) -> np.ndarray:
    """One row's outputs. `starts` are the positions of its words."""
    if starts is None:
        return outputs["score"] if "score" in outputs else outputs["probabilities"]
    if "tags" in outputs:
        return outputs["tags"][starts]
    if not len(starts):
        return np.zeros((0, 2), int)
    candidates = np.concatenate([[0], starts + 1])
    heads = best_tree(outputs["arcs"][np.ix_(starts, candidates)])
    return np.stack([heads, outputs["relations"][starts, candidates[heads]]], axis=1)


@functools.lru_cache(maxsize=32)
def _compiled(network: Network, group: Group, devices: Devices) -> Any:
    def predict(params: Params, _: tuple, batch: Batch) -> Any:
        return jax.lax.all_gather(network.predict(params, group, batch), AXIS)

    return devices.spread(predict)
