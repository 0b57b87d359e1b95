"""Builds each step's inputs, as arrays on the host."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, cast

import grain
import jax
import numpy as np

from mtl_jax.config import Config
from mtl_jax.data.batches import Batch, join_tasks, split_rows
from mtl_jax.data.batches.buckets import Tiling
from mtl_jax.data.batches.groups import Group, Layout
from mtl_jax.data.batches.padding import Bounds, Located, locate, part_of_batch
from mtl_jax.data.batches.schedule import PlannedStep, Schedule, most_tokens
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.losses import Clock
from mtl_jax.training.gradients import Batches
from mtl_jax.training.optimizer import learning_rates
from mtl_jax.training.step import StepInputs

_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly between whole numbers.
_EVALUATIONS = 10  # Within `train.min_steps`.
_STEPS_AHEAD = 2

Parts = dict[Group, list[tuple[str, Located]]]  # Each batch of a step, with its task.


class StepData(NamedTuple):
    """All inputs of one step, with what the loop logs about it."""

    replicated: StepInputs  # Every device gets these whole.
    batches: Batches  # [this host's devices, accumulated batches, K, rows, ...]
    tasks: list[str]  # The names of the step's tasks, in the model's order.
    tokens: int  # The number of tokens, without padding.
    new_stage: bool  # Whether the schedule begins one of JMT's stages here.

    @property
    def shape(self) -> tuple:
        """A key that is equal for steps that can share an executable."""
        arrays, structure = jax.tree.flatten((self.replicated, self.batches))
        return (structure, *(array.shape for array in arrays))


@dataclasses.dataclass(frozen=True)
class DataLoader:
    """Pads the rows that the schedule chooses into batches. `loader[n]` gives the inputs of step n."""

    config: Config
    layout: Layout
    rows: dict[str, Rows]
    schedule: Schedule
    steps: int  # When training ends, unless it stops early.
    stage_index: int
    vocabulary_size: int
    devices: int
    # Those of all stages with this config, which are padded alike so that they share compiled steps.
    schedules: tuple[Schedule, ...] = ()
    on_cpu: bool = False
    loss_scales: Mapping[str, float] = dataclasses.field(default_factory=dict)  # By task. See `loss_scales`.
    local_devices: tuple[int, ...] | None = None  # The numbers of those whose rows it builds. By default all.

    @functools.cached_property
    def seed(self) -> np.ndarray:
        return np.array([self.config.seed, self.stage_index], np.uint32)

    @functools.cached_property
    def rates(self) -> np.ndarray:
        """The learning rate of each step."""
        return learning_rates(self.config.train, self.steps)

    @property
    def eval_every(self) -> int:
        """The steps between evaluations: whole epochs, and enough of them for a score to move."""
        train, epoch = self.config.train, self.schedule.steps_per_epoch
        return train.eval_every or epoch * max(self.schedule.epochs_for(train.min_steps) // _EVALUATIONS, 1)

    @functools.cached_property
    def _task_weights(self) -> np.ndarray:
        tasks = map(self.layout.tasks.__getitem__, self.layout.names)
        return np.array([task.weight * self.loss_scales.get(task.name, 1) for task in tasks], np.float32)

    def __getitem__(self, step: int) -> StepData:
        return self.assemble(self.schedule[step], step)

    def from_step(self, step: int) -> Any:
        """Returns an iterator, to be closed, over the inputs from `step` on. A thread builds them ahead."""
        steps = grain.MapDataset.range(step, self.steps).map(self.__getitem__)
        return iter(
            steps.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=_STEPS_AHEAD))
        )

    def first_of_each_shape(self, step: int) -> Iterator[int]:
        """Yields the first step of each mix of groups and lengths, from `step` to the end of its epoch."""
        per_epoch, seen = self.schedule.steps_per_epoch, set()
        for later in range(step, max(step + 1, min(self.steps, step - step % per_epoch + per_epoch))):
            planned = self.schedule[later]
            groups = frozenset(map(self.layout.group_of.__getitem__, planned.rows))
            if (shape := (groups, len(planned.rows), frozenset(planned.lengths.items()))) not in seen:
                seen.add(shape)
                yield later

    def assemble(self, planned: PlannedStep, step: int) -> StepData:
        """Returns the inputs of step number `step`, which holds the `planned` rows."""
        train = self.config.train
        bounds = self._bounds(planned)
        lengths = planned.lengths | {name: bound.lengths[-1] for name, bound in bounds.items()}
        parts = self._locate(planned._replace(lengths=lengths, phase=step * _GOLDEN % 1))
        batches = {group: self._joined([self._padded(*part) for part in parts[group]]) for group in parts}
        tokens = _real_tokens(parts, planned.joint)
        embedding_rows = None
        if self.config.model.train_vectors:
            embedding_rows, batches = self._renumber(parts, batches, planned.joint)
        replicated = StepInputs(
            self.seed,
            Clock(np.int32(step), np.float32(step / self.steps), np.int32(tokens)),
            self.rates[step],
            self._task_weights,
            embedding_rows,
        )
        batches = {
            group: split_rows(batch, (len(self._local_devices), train.accumulate))._replace(
                buckets=bounds.get(group.name)
            )
            for group, batch in batches.items()
        }
        if planned.joint:
            batches |= {
                group: batch._replace(shared={}) for group, batch in batches.items() if not group.level
            }
        return StepData(replicated, batches, self._tasks(planned), tokens, planned.new_stage)

    def _bounds(self, planned: PlannedStep) -> dict[str, Bounds]:
        """Returns, by group name, the padded lengths of a step's batches and the most real tokens at each.

        Tasks that are computed as one, on joint rows or on an accelerator, have no bounds.
        """
        most = most_tokens(self.schedules, self.devices * self.config.train.accumulate)
        several = len(planned.rows) > 1
        if planned.joint or not most or (several and not self.on_cpu):
            return {}
        bounds = {}
        for name, length in planned.lengths.items():
            lengths = tuple(sorted(most[name])) if several else (length,)
            bounds[name] = Bounds(lengths, tuple(Tiling(self.on_cpu).rows(most[name][n]) for n in lengths))
        return bounds

    def _tasks(self, planned: PlannedStep) -> list[str]:
        return [name for name in self.layout.names if name in planned.rows]

    @property
    def _size(self) -> int:
        """The rows of a batch, over all devices and accumulation steps."""
        train = self.config.train
        return -(-train.batch_size // self.devices) * self.devices * train.accumulate

    @property
    def _local_devices(self) -> tuple[int, ...]:
        return self.local_devices or tuple(range(self.devices))

    @functools.cached_property
    def _local_rows(self) -> np.ndarray:
        """The numbers of the rows that `split_rows` would deal to this host's devices."""
        dealt = np.arange(self._size).reshape(-1, self.devices, self.config.train.accumulate)
        return dealt[:, list(self._local_devices)].ravel()

    def _locate(self, planned: PlannedStep) -> Parts:
        """Finds the tokens of each batch of the step, for all hosts."""
        parts: Parts = {}
        for group, names in self.layout.tasks_by_group.items():
            for name in filter(planned.rows.__contains__, names):
                rows, length = planned.rows[name], planned.lengths[group.name]
                parts.setdefault(group, []).extend(
                    (name, locate(self.rows[name], chosen, self._size, length, phase=planned.phase))
                    for chosen in rows.reshape(-1, rows.shape[-1])  # Meta-learning has several.
                )
        return parts

    def _padded(self, name: str, whole: Located) -> Batch:
        layout = self.layout
        return part_of_batch(
            layout.tasks[name], layout.indices[name], self.rows[name], whole, self._local_rows
        )

    def _joined(self, batches: list[Batch]) -> Batch:
        """Returns a group's batch, [K tasks, rows, ...]."""
        return join_tasks(batches)

    def _renumber(self, parts: Parts, batches: Batches, joint: bool) -> tuple[np.ndarray, Batches]:
        """Returns the step's distinct token ids, and batches whose tokens index that list.

        Only these rows of the embedding are read and updated. The list's padded size follows from the shapes.
        """
        ids = (self.rows[name].tokens[at.token_indices()] for part in parts.values() for name, at in part)
        used = np.unique(np.concatenate(list(ids)))
        sizes = [batch.mask.size for group, batch in batches.items() if group.level or not joint]
        if joint:
            sizes.append(next(batch.mask[0].size for group, batch in batches.items() if not group.level))
        positions = sum(sizes) * self.devices // len(self._local_devices)
        most = min(positions, self.vocabulary_size)
        # Heaps' law, with room to spare. Text that beats it costs one more compilation per shape.
        likely = min(most, round(5 * positions**0.72))
        count = Tiling(self.on_cpu).rows(likely if len(used) <= likely else most)
        renumbered = {
            group: batch._replace(tokens=cast(Any, np.searchsorted(used, batch.tokens).astype(np.int32)))
            for group, batch in batches.items()
        }
        padding = self.vocabulary_size + np.arange(count - len(used))
        return np.concatenate([used, padding]).astype(np.int32), renumbered


def _real_tokens(parts: Parts, joint: bool) -> int:
    """Returns the number of tokens in a step. Those of joint rows count once."""
    main, others = list[np.ndarray](), 0
    for group, batches in parts.items():
        if joint and not group.level:
            main += [located.lengths for _, located in batches]
        else:
            others += sum(int(located.lengths.sum()) for _, located in batches)
    return others + (int(np.max(main, axis=0).sum()) if main else 0)
