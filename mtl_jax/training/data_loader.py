"""Builds each step's inputs, as arrays on the host."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from mtl_jax.config import Config
from mtl_jax.data.batches import Batch, join_tasks, split_rows, task_batch
from mtl_jax.data.batches.groups import Layout
from mtl_jax.data.batches.padding import Bounds
from mtl_jax.data.batches.schedule import PlannedStep, Schedule, most_tokens
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.losses import Clock
from mtl_jax.training.gradients import Batches
from mtl_jax.training.optimizer import learning_rates
from mtl_jax.training.step import StepInputs

_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly between whole numbers.
_EVALUATIONS = 10  # Within `train.min_steps`.


class StepData(NamedTuple):
    """All inputs of one step, with what the loop logs about it."""

    replicated: StepInputs  # Every device gets these whole.
    batches: Batches  # [devices, accumulated batches, K, rows, ...]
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

    def assemble(self, planned: PlannedStep, step: int) -> StepData:
        """Returns the inputs of step number `step`, which holds the `planned` rows."""
        train = self.config.train
        bounds = self._bounds(planned)
        lengths = planned.lengths | {name: bound.lengths[-1] for name, bound in bounds.items()}
        batches = self._batches(planned._replace(lengths=lengths, phase=step * _GOLDEN % 1))
        tokens = sum(int(mask.sum()) for mask in _masks(batches, planned.joint))
        embedding_rows = None
        if self.config.model.train_vectors:
            embedding_rows, batches = self._renumber(batches, planned.joint)
        replicated = StepInputs(
            self.seed,
            Clock(np.int32(step), np.float32(step / self.steps), np.int32(tokens)),
            self.rates[step],
            self._task_weights,
            embedding_rows,
        )
        batches = {
            group: split_rows(batch, (self.devices, train.accumulate))._replace(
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
            bounds[name] = Bounds(lengths, tuple(map(most[name].__getitem__, lengths)))
        return bounds

    def _tasks(self, planned: PlannedStep) -> list[str]:
        return [name for name in self.layout.names if name in planned.rows]

    def _batches(self, planned: PlannedStep) -> Batches:
        """Returns each group's batch, [K tasks, rows, ...]."""
        return {
            group: join_tasks(
                [
                    self._padded(n, planned.rows[n], planned.lengths[group.name], planned.phase)
                    for n in present
                ]
            )
            for group, names in self.layout.tasks_by_group.items()
            if (present := [name for name in names if name in planned.rows])
        }

    def _padded(self, name: str, chosen: np.ndarray, length: int, phase: float = 0.5) -> Batch:
        train, layout = self.config.train, self.layout
        size = -(-train.batch_size // self.devices) * self.devices * train.accumulate
        task, index = layout.tasks[name], layout.indices[name]
        return task_batch(task, index, self.rows[name], chosen, size, length, phase=phase)

    def _renumber(self, batches: Batches, joint: bool = False) -> tuple[np.ndarray, Batches]:
        """Returns the step's distinct token ids, and batches whose tokens index that list.

        Only these rows of the embedding are read and updated. The list's padded size follows from the shapes.
        """
        used = np.unique(np.concatenate([batch.tokens[batch.mask] for batch in batches.values()]))
        positions = sum(mask.size for mask in _masks(batches, joint))
        most = min(positions, self.vocabulary_size)
        # Heaps' law, with room to spare. Text that beats it costs one more compilation per shape.
        likely = min(most, round(5 * positions**0.72))
        padding = self.vocabulary_size + np.arange((likely if len(used) <= likely else most) - len(used))
        renumbered = {
            group: batch._replace(tokens=cast(Any, np.searchsorted(used, batch.tokens).astype(np.int32)))
            for group, batch in batches.items()
        }
        return np.concatenate([used, padding]).astype(np.int32), renumbered


def _masks(batches: Batches, joint: bool) -> list[np.ndarray]:
    """Returns the masks of all texts in the step. Joint rows count once."""
    masks: list[Any] = [batch.mask for group, batch in batches.items() if group.level or not joint]
    if joint:
        masks.append(
            np.concatenate([batch.mask for group, batch in batches.items() if not group.level]).any(0)
        )
    return masks
