"""A model's predictions for encoded rows, in batches of a few fixed shapes."""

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
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Arrays, Predictions
from mtl_jax.models.one_pass import map_jointly, texts_of
from mtl_jax.models.stacking import StackedParams, TaskStack
from mtl_jax.runs.spec import Stage
from mtl_jax.system.collectives import all_gather
from mtl_jax.system.devices import Devices, to_host
from mtl_jax.system.heap import HEAP
from mtl_jax.tasks import Task

_SHORTEST = 32
# A long text is padded to a power of this many windows. Empty ones are skipped, so they cost little.
_WINDOWS = 64


class BatchRunner:
    """Runs one stage's model on encoded rows."""

    def __init__(
        self, stage: Stage, params: StackedParams, tables: dict[str, Any], devices: Devices, limit: int | None
    ) -> None:
        """`params` are stacked, and like `tables` on the devices. No row is padded beyond `limit`."""
        self._stage, self._variables, self._devices, self._limit = stage, (params, tables), devices, limit
        # On a CPU a transformer's padding costs more than further shapes and smaller batches do.
        self._fine = devices.on_cpu and limit is not None
        self._tokens = 768 if self._fine else 2048 if devices.on_cpu else 8192  # Of a batch, per device.

    def __call__(self, name: str, rows: Rows) -> Predictions:
        return self._together(JointRows({name: np.arange(len(rows))}, rows), {name: rows})[name]

    def each(self, rows: Mapping[str, Rows]) -> dict[str, Predictions]:
        """By task. Those that have the same texts share one pass."""
        found: dict[str, Predictions] = {}
        for joint in find_joint_rows(map(self._stage.layout.tasks.__getitem__, rows), rows):
            found |= self._together(joint, rows)
        return {name: found.get(name) or self(name, own) for name, own in rows.items()}

    def together(self, rows: Mapping[str, Rows]) -> dict[str, Predictions]:
        """By task, always in one pass. They must all read pairs or none, and letter case or none."""
        predictions: dict[str, Predictions] = {}
        # Only a parser's long sentence makes these differ.
        for length in dict.fromkeys(task_rows.window_length for task_rows in rows.values()):
            alike = {name: rows[name] for name in rows if rows[name].window_length == length}
            predictions |= self._together(join_rows(alike), alike)
        return predictions

    def compile(self, names: Sequence[str], longest: int, sentences: int, window_length: int | None) -> None:
        """Runs `together` at every shape that rows of up to `longest` tokens can have from now on.

        With a `window_length`, that includes texts of up to 4,096 windows.
        """
        self._fine = False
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
                self.together({name: words if tasks[name].word_level else texts for name in names})
        if window_length and (pooling := [name for name in names if not tasks[name].word_level]):
            for counts in ([2], [2] * (len(self._devices) + 1), [_WINDOWS + 1]):
                lengths, zeros = np.zeros((sum(counts), sentences), np.int64), np.zeros(0, np.int32)
                texts = Rows(zeros, zeros.astype(np.int8), lengths, windows_per_row=np.array(counts))
                self.together(dict.fromkeys(pooling, dataclasses.replace(texts, window_length=window_length)))

    def _together(self, joint: JointRows, rows: Mapping[str, Rows]) -> dict[str, Predictions]:
        layout, devices = self._stage.layout, self._devices
        function = _compiled(self._stage.stack, devices)
        results = {
            name: (_Words if layout.tasks[name].word_level else _Texts)(layout.tasks[name], rows[name])
            for name in joint.numbers
        }

        def collect(chosen: dict[str, np.ndarray], batches: dict[str, Batch], outputs: Any) -> None:
            for group, arrays in to_host(outputs).items():
                for k, name in enumerate(name for name in layout.members[group] if name in chosen):
                    # [devices, K, rows, ...] back into the order in which `split_rows` dealt them.
                    own = {key: v[:, k].swapaxes(0, 1).reshape(-1, *v.shape[3:]) for key, v in arrays.items()}
                    results[name].add(chosen[name], own, batches[name])

        running = None  # One batch stays in flight while the one before it is decoded.
        for texts, size, length, windows in self._batches(joint.texts):
            HEAP.between_steps()
            chosen = joint.take(texts)
            if windows > 1:  # A tagger has the parts of a long text as rows of their own.
                chosen = {name: index for name, index in chosen.items() if not layout.tasks[name].word_level}
            batches = {
                name: task_batch(
                    layout.tasks[name], layout.places[name], rows[name], index, size, length, windows=windows
                )
                for name, index in chosen.items()
            }
            inputs = {
                group: split_rows(join_tasks(present), (len(devices),))
                for group, names in layout.members.items()
                if (present := [batches[name] for name in names if name in batches])
            }
            outputs = function(self._variables, (), devices.split(inputs))
            if running:
                collect(*running)
            running = (chosen, batches, outputs)
        if running:
            collect(*running)
        return {name: own.decoded() for name, own in results.items()}

    def _batches(self, rows: Rows) -> Iterator[tuple[np.ndarray, int, int, int]]:
        """Yields each batch's rows, size, padded length and number of windows, from the longest rows down."""
        devices, counts = len(self._devices), rows.window_counts

        def size_for(length: int) -> int:
            if len(rows) <= devices:
                return devices
            return max(1, self._tokens // (length * rows.lengths.shape[1])) * devices

        long, order = np.split(np.lexsort((-rows.longest, -counts)), [np.count_nonzero(counts > 1)])
        while len(long):
            assert rows.window_length
            windows = next(_WINDOWS**n for n in itertools.count(1) if _WINDOWS**n >= counts[long[0]])
            size = size_for(rows.window_length) if windows == _WINDOWS else devices
            chosen, long = np.split(long, [size])
            yield chosen, size, windows * rows.window_length, windows
        while len(order):
            length = self._padded(int(rows.longest[order[0]]), self._fine and len(rows) > devices)
            chosen, order = np.split(order, [size_for(length)])
            yield chosen, size_for(length), length, 1

    def _padded(self, needed: int, fine: bool) -> int:
        needed = max(_SHORTEST // (2 if fine else 1), needed)
        multiple = max((1 << (needed - 1).bit_length()) // (8 if fine else 1), 8)
        return min(-(-needed // multiple) * multiple, self._limit or 2**31)


class _Texts:
    """Gathers a task's arrays [N, ...] from its batches."""

    def __init__(self, task: Task, rows: Rows) -> None:
        self._task, self._rows = task, rows
        self._arrays: Arrays = {}

    def add(self, chosen: np.ndarray, arrays: Arrays, batch: Batch) -> None:
        """`chosen` numbers the batch's first rows, with -1 for a blank one."""
        real = np.flatnonzero(chosen >= 0)
        for key, values in arrays.items():
            if key not in self._arrays:
                self._arrays[key] = np.empty((len(self._rows), *values.shape[1:]), values.dtype)
            self._arrays[key][chosen[real]] = values[real]

    def decoded(self) -> Predictions:
        return kind_of(self._task).decode(self._task, self._arrays)


class _Words:
    """Gathers them as [words, ...]. A text is joined once it is whole, which frees a CRF's large arrays."""

    def __init__(self, task: Task, rows: Rows) -> None:
        assert rows.rows_per_example is not None
        self._task, self._kind, self._counts = task, kind_of(task), rows.rows_per_example.tolist()
        self._owners = np.arange(len(rows.rows_per_example)).repeat(rows.rows_per_example).tolist()
        self._waiting: dict[int, dict[int, Arrays]] = {}  # By text and row.
        self._texts: list[Any] = [None] * len(rows.rows_per_example)

    def add(self, chosen: np.ndarray, arrays: Arrays, batch: Batch) -> None:
        assert batch.starts is not None
        for at, row in enumerate(chosen.tolist()):
            if row < 0:
                continue
            text, own = self._owners[row], {key: values[at] for key, values in arrays.items()}
            windows = self._waiting.setdefault(text, {})
            windows[row] = self._kind.at_words(own, np.flatnonzero(batch.starts[at]))
            if len(windows) == self._counts[text]:
                self._texts[text] = self._kind.join_windows(self._task, [windows[n] for n in sorted(windows)])
                del self._waiting[text]

    def decoded(self) -> Predictions:
        arrays = {key: np.concatenate([own[key] for own in self._texts]) for key in self._texts[0]}
        return self._kind.decode(self._task, arrays)


@functools.lru_cache(maxsize=32)
def _compiled(stack: TaskStack, devices: Devices) -> Any:
    def predict(
        variables: tuple[StackedParams, dict[str, Any]], _: tuple, batches: dict[Group, Batch]
    ) -> Any:
        params, tables = variables
        for group, batch in batches.items():
            params = stack.select_tasks(params, group, batch.task)
        outputs = map_jointly(
            stack, lambda apply, batch: apply("predict", batch), params, tables, batches, texts_of(batches)
        )
        return all_gather(outputs)

    return devices.spread(predict)
