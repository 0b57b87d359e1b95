"""Each step's inputs, as arrays on the host."""

import dataclasses
import functools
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


class StepData(NamedTuple):
    common: StepInputs
    batches: Batches  # [devices, accumulated batches, K, rows, ...]
    tasks: list[str]  # Those in the step, in the model's order.
    tokens: int  # Real ones.
    new_stage: bool

    @property
    def shape(self) -> tuple:
        """Steps of one shape share their compiled code."""
        arrays, form = jax.tree.flatten((self.common, self.batches))
        return (form, *(array.shape for array in arrays))


@dataclasses.dataclass(frozen=True)
class DataLoader:
    config: Config
    layout: Layout
    rows: dict[str, Rows]
    schedule: Schedule
    steps: int  # When training ends, unless it stops early.
    stage_index: int
    vocabulary_size: int
    devices: int
    schedules: tuple[
        Schedule, ...
    ] = ()  # Of all like stages. With the same bounds, they share compiled steps.
    on_cpu: bool = False

    @functools.cached_property
    def seed(self) -> np.ndarray:
        return np.array([self.config.seed, self.stage_index], np.uint32)

    @functools.cached_property
    def rates(self) -> np.ndarray:
        return learning_rates(self.config.train, self.steps)

    def __getitem__(self, step: int) -> StepData:
        return self.assemble(self.schedule[step], step)

    def assemble(self, planned: PlannedStep, step: int) -> StepData:
        train, layout = self.config.train, self.layout
        bounds = self._bounds(planned)
        lengths = planned.lengths | {name: own.lengths[-1] for name, own in bounds.items()}
        batches = self._batches(planned._replace(lengths=lengths, phase=step * _GOLDEN % 1))
        tokens = sum(int(mask.sum()) for mask in _masks(batches, planned.joint))
        embedding_rows = None
        if self.config.model.train_vectors:
            embedding_rows, batches = self._renumber(batches, planned.joint)
        common = StepInputs(
            self.seed,
            Clock(np.int32(step), np.float32(step / self.steps), np.int32(tokens)),
            self.rates[step],
            np.array([layout.tasks[name].weight for name in layout.names], np.float32),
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
        return StepData(common, batches, self._tasks(planned), tokens, planned.new_stage)

    def _bounds(self, planned: PlannedStep) -> dict[str, Bounds]:
        """By group name. Tasks that are computed as one, on joint rows or on an accelerator, have none."""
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
        """Each [K, rows, ...]."""
        return {
            group: join_tasks(
                [
                    self._padded(n, planned.rows[n], planned.lengths[group.name], planned.phase)
                    for n in present
                ]
            )
            for group, names in self.layout.members.items()
            if (present := [name for name in names if name in planned.rows])
        }

    def _padded(self, name: str, chosen: np.ndarray, length: int, phase: float = 0.5) -> Batch:
        train, layout = self.config.train, self.layout
        size = -(-train.batch_size // self.devices) * self.devices * train.accumulate
        task, place = layout.tasks[name], layout.places[name]
        return task_batch(task, place, self.rows[name], chosen, size, length, phase=phase)

    def _renumber(self, batches: Batches, joint: bool = False) -> tuple[np.ndarray, Batches]:
        """The distinct token ids, padded to a size that follows from the shapes, and batches that index them.

        Only these rows of the table are read, averaged over devices and updated.
        """
        used = np.unique(np.concatenate([batch.tokens[batch.mask] for batch in batches.values()]))
        places = sum(mask.size for mask in _masks(batches, joint))
        most = min(places, self.vocabulary_size)
        # Heaps' law, with room to spare. Text that beats it costs one more compilation per shape.
        likely = min(most, round(5 * places**0.72))
        padding = self.vocabulary_size + np.arange((likely if len(used) <= likely else most) - len(used))
        renumbered = {
            group: batch._replace(tokens=cast(Any, np.searchsorted(used, batch.tokens).astype(np.int32)))
            for group, batch in batches.items()
        }
        return np.concatenate([used, padding]).astype(np.int32), renumbered


def _masks(batches: Batches, joint: bool) -> list[np.ndarray]:
    """Those of all texts in the step. Joint rows count once."""
    masks: list[Any] = [batch.mask for group, batch in batches.items() if group.level or not joint]
    if joint:
        masks.append(
            np.concatenate([batch.mask for group, batch in batches.items() if not group.level]).any(0)
        )
    return masks
