"""Runs a model on tokenised rows, in batches of a few fixed shapes."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mtl_jax.data.batches import Batch, join_tasks, split_rows, task_batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.data.batches.joint_rows import JointRows, find_joint_rows, join_rows
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.inference.collectors import collector_for
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.models.one_pass import map_groups, texts_of
from mtl_jax.models.stacking import StackedParams, TaskStack
from mtl_jax.runs.spec import Stage
from mtl_jax.system.collectives import all_gather
from mtl_jax.system.devices import Devices, to_host
from mtl_jax.system.heap import HEAP

_SHORTEST = 32
# A long text is padded to a power of this many windows. Empty ones are skipped, so they cost little.
_WINDOWS = 64


class BatchRunner:
    """Sorts rows by length, pads them into batches, and runs one stage's `predict` on the devices.

    Args:
        stage: The module and its tasks.
        params: Its stacked parameters, on the devices.
        tables: The result of its `tables`, on the devices.
        devices: Those that share each batch's rows.
        limit: The most positions that a pretrained encoder reads, or None for another model.
    """

    def __init__(
        self, stage: Stage, params: StackedParams, tables: dict[str, Any], devices: Devices, limit: int | None
    ) -> None:
        self._stage, self._variables, self._devices, self._limit = stage, (params, tables), devices, limit
        # On a CPU a transformer's padding costs more than further shapes and smaller batches do.
        self._fine_buckets = devices.on_cpu and limit is not None
        self._batch_tokens = 768 if self._fine_buckets else 2048 if devices.on_cpu else 8192  # Per device.

    def predict_each(self, rows: Mapping[str, Rows]) -> dict[str, Predictions]:
        """Returns each task's predictions on its rows. Tasks that have the same texts share one pass."""
        predictions: dict[str, Predictions] = {}
        for joint in self._passes(rows):
            predictions |= self._predict(joint, rows)
        return {name: predictions[name] for name in rows}

    def lowered(self, rows: Mapping[str, Rows]) -> Iterator[Any]:
        """Yields each program that `predict_each` needs for these rows, to be compiled ahead."""
        function, seen = _compiled(self._stage.stack, self._devices), set()
        for joint in self._passes(rows):
            groups = tuple(map(self._stage.layout.group_of.__getitem__, joint.numbers))
            for texts, *sizes in self._batches(joint.texts):
                if (shape := (groups, *sizes)) not in seen:
                    seen.add(shape)
                    yield function.lower(self._variables, (), self._inputs(joint, rows, texts, *sizes)[2])

    def _passes(self, rows: Mapping[str, Rows]) -> list[JointRows]:
        joint = find_joint_rows(map(self._stage.layout.tasks.__getitem__, rows), rows)
        alone = [name for name in rows if not any(name in together.numbers for together in joint)]
        return joint + [JointRows({name: np.arange(len(rows[name]))}, rows[name]) for name in alone]

    def together(self, rows: Mapping[str, Rows]) -> dict[str, Predictions]:
        """Returns each task's predictions from one pass.

        The tasks must agree on whether they read pairs, and on whether they read letter case.
        """
        predictions: dict[str, Predictions] = {}
        # Only a parser's long sentence makes these differ.
        for length in dict.fromkeys(task_rows.window_length for task_rows in rows.values()):
            alike = {name: rows[name] for name in rows if rows[name].window_length == length}
            predictions |= self._predict(join_rows(alike), alike)
        return predictions

    def compile(self, names: Sequence[str], longest: int, sentences: int, window_length: int | None) -> None:
        """Runs `together` at every shape that rows of up to `longest` tokens can have from now on.

        With a `window_length`, that includes texts of up to 4,096 windows.
        """
        self._fine_buckets = False
        tasks = self._stage.layout.tasks
        for length in sorted({self._padded(needed, False) for needed in range(1, longest + 1)}):
            for count in (1, len(self._devices) + 1):
                lengths = np.zeros((count, sentences), np.int64)
                lengths[0] = length
                zeros = np.zeros(lengths.sum(), np.int32)
                texts = Rows(zeros, zeros.astype(np.int8), lengths, 0)
                words = dataclasses.replace(
                    texts, starts=zeros > 0, rows_per_example=np.ones(count, np.int64)
                )
                self._warm({name: words if tasks[name].word_level else texts for name in names})
        if window_length and (pooling := [name for name in names if tasks[name].pools]):
            for counts in ([2], [2] * (len(self._devices) + 1), [_WINDOWS + 1]):
                lengths, zeros = np.zeros((sum(counts), sentences), np.int64), np.zeros(0, np.int32)
                texts = Rows(zeros, zeros.astype(np.int8), lengths, windows_per_row=np.array(counts))
                self._warm(dict.fromkeys(pooling, dataclasses.replace(texts, window_length=window_length)))

    def _warm(self, rows: Mapping[str, Rows]) -> None:
        """Runs made-up rows. Those of a kind that has its own lack the notes to be decoded by."""
        if not any(kind_of(self._stage.layout.tasks[name]).has_own_rows for name in rows):
            self.together(rows)
            return
        joint, function = join_rows(rows), _compiled(self._stage.stack, self._devices)
        for plan in self._batches(joint.texts):
            function(self._variables, (), self._inputs(joint, rows, *plan)[2])

    def _predict(self, joint: JointRows, rows: Mapping[str, Rows]) -> dict[str, Predictions]:
        """Runs the tasks of `joint` on its texts, batch by batch, and returns their decoded predictions."""
        layout, devices = self._stage.layout, self._devices
        function = _compiled(self._stage.stack, devices)
        collectors = {name: collector_for(layout.tasks[name], rows[name]) for name in joint.numbers}

        def collect(chosen: dict[str, np.ndarray], batches: dict[str, Batch], outputs: Any) -> None:
            for group, arrays in to_host(outputs).items():
                for row, name in enumerate(name for name in layout.tasks_by_group[group] if name in chosen):
                    of_task = {key: _in_order(array[:, row]) for key, array in arrays.items()}
                    collectors[name].add(chosen[name], of_task, batches[name].starts)

        running = None  # One batch stays in flight while the one before it is decoded.
        for plan in self._batches(joint.texts):
            HEAP.between_steps()
            chosen, batches, inputs = self._inputs(joint, rows, *plan)
            outputs = function(self._variables, (), inputs)
            if running:
                collect(*running)
            running = (chosen, batches, outputs)
        if running:
            collect(*running)
        return {name: collector.decoded() for name, collector in collectors.items()}

    def _inputs(
        self,
        joint: JointRows,
        rows: Mapping[str, Rows],
        texts: np.ndarray,
        size: int,
        length: int,
        windows: int,
    ) -> tuple[dict[str, np.ndarray], dict[str, Batch], Any]:
        """Returns each task's rows and batch for some `texts`, and the groups' batches on the devices."""
        layout, chosen = self._stage.layout, joint.take(texts)
        if windows > 1:  # A tagger has the parts of a long text as rows of their own.
            chosen = {name: index for name, index in chosen.items() if not layout.tasks[name].word_level}
        batches = {
            name: task_batch(
                layout.tasks[name], layout.indices[name], rows[name], index, size, length, windows=windows
            )
            for name, index in chosen.items()
        }
        inputs = {
            group: split_rows(join_tasks(present), (len(self._devices),))
            for group, names in layout.tasks_by_group.items()
            if (present := [batches[name] for name in names if name in batches])
        }
        return chosen, batches, self._devices.split(inputs)

    def _batches(self, rows: Rows) -> Iterator[tuple[np.ndarray, int, int, int]]:
        """Yields each batch's rows, size, padded length and number of windows, from the longest rows down."""
        devices, counts = len(self._devices), rows.window_counts

        def size_for(length: int) -> int:
            if len(rows) <= devices:
                return devices
            return max(1, self._batch_tokens // (length * rows.lengths.shape[1])) * devices

        long, order = np.split(np.lexsort((-rows.longest, -counts)), [np.count_nonzero(counts > 1)])
        while len(long):
            assert rows.window_length
            windows = next(_WINDOWS**n for n in itertools.count(1) if _WINDOWS**n >= counts[long[0]])
            size = size_for(rows.window_length) if windows == _WINDOWS else devices
            chosen, long = np.split(long, [size])
            yield chosen, size, windows * rows.window_length, windows
        while len(order):
            length = self._padded(int(rows.longest[order[0]]), self._fine_buckets and len(rows) > devices)
            chosen, order = np.split(order, [size_for(length)])
            yield chosen, size_for(length), length, 1

    def _padded(self, needed: int, fine: bool) -> int:
        """Rounds `needed` tokens up to a power of 2, or if `fine` to a multiple of an eighth of it."""
        needed = max(_SHORTEST // (2 if fine else 1), needed)
        multiple = max((1 << (needed - 1).bit_length()) // (8 if fine else 1), 8)
        return min(-(-needed // multiple) * multiple, self._limit or 2**31)


def _in_order(dealt: np.ndarray) -> np.ndarray:
    """Undoes `split_rows`: turns [devices, rows, ...] into the batch's rows [B, ...]."""
    return dealt.swapaxes(0, 1).reshape(-1, *dealt.shape[2:])


@functools.lru_cache(maxsize=32)
def _compiled(stack: TaskStack, devices: Devices) -> Any:
    """Returns the function that runs the model's `predict` on all devices, for each group's batch."""

    def predict(
        variables: tuple[StackedParams, dict[str, Any]], _: tuple, batches: dict[Group, Batch]
    ) -> Any:
        params, tables = variables
        for group, batch in batches.items():
            params = stack.select_tasks(params, group, batch.task)
        outputs = map_groups(
            stack, lambda apply, batch: apply("predict", batch), params, tables, batches, texts_of(batches)
        )
        return all_gather(outputs)

    return devices.spread(predict)
