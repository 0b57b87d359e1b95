"""A step of the meta stage, and its inputs.

Which tasks a step draws is data, so that it needs no compilation of its own. Each group has a slot for every
episode of the step, and the slots that it does not fill are skipped. A group's K batches are those of its
slots, end to end.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mtl_jax.data.batches import Batch, join_tasks
from mtl_jax.data.batches.episodes import EpisodeSchedule
from mtl_jax.data.batches.groups import Group
from mtl_jax.data.batches.padding import Located
from mtl_jax.data.batches.schedule import PlannedStep
from mtl_jax.models.stacking import StackedParams
from mtl_jax.training.algorithms.meta import MetaAlgorithm
from mtl_jax.training.data_loader import DataLoader, Parts
from mtl_jax.training.gradients import Batches
from mtl_jax.training.rows import Selection, put_back, select
from mtl_jax.training.step import State, StepInputs, StepMetrics, Trainer

_EMPTY = -1  # The task of an empty slot.


@dataclasses.dataclass(frozen=True)
class MetaDataLoader(DataLoader):
    """Builds meta steps, whose batches are those of each group's episodes, followed by empty ones."""

    schedule: EpisodeSchedule

    def _tasks(self, planned: PlannedStep) -> list[str]:
        """Returns the name of each episode's task."""
        return [name for name in self.layout.names for _ in planned.rows.get(name, ())]

    def _locate(self, planned: PlannedStep) -> Parts:
        """Gives a group that the step did not draw one blank batch, from which its empty slots are made."""
        blank = {
            names[0]: np.array([-1])
            for names in self.layout.tasks_by_group.values()
            if planned.rows.keys().isdisjoint(names) and not set(self.schedule.names).isdisjoint(names)
        }
        return super()._locate(planned._replace(rows=planned.rows | blank))

    def _padded(self, name: str, whole: Located) -> Batch:
        batch = super()._padded(name, whole)
        return batch if whole.real.any() else _emptied(batch)

    def _joined(self, batches: list[Batch]) -> Batch:
        room = self.schedule.episodes * self.schedule.batches
        return join_tasks(batches + [_emptied(batches[0])] * (room - len(batches)))

    def first_of_each_shape(self, step: int) -> Iterator[int]:
        by_lengths = {tuple(self.schedule[n].lengths.values()): n for n in super().first_of_each_shape(step)}
        return iter(by_lengths.values())


def _emptied(batch: Batch) -> Batch:
    return jax.tree.map(np.zeros_like, batch)._replace(task=np.array(_EMPTY, np.int32))


class _Carry(NamedTuple):
    """What a step's episodes hand on, each to the next."""

    episodes: jax.Array  # How many are done.
    gradients: StackedParams  # Their sum.
    regularisers: dict[str, Any]
    algorithm: Any


@dataclasses.dataclass(frozen=True)
class MetaTrainer(Trainer):
    """A trainer whose step runs several episodes, each on one task, and descends their summed gradient."""

    algorithm: MetaAlgorithm

    def step(self, state: State, inputs: StepInputs, batches: Batches) -> tuple[State, StepMetrics]:
        selection = self._drawn_selection(state, inputs, batches)
        used, values = select(state.params, selection), {}
        carry = _Carry(jnp.int32(0), optax.tree.zeros_like(used), state.regularisers, state.algorithm)
        for group, batch in batches.items():
            episode = functools.partial(self._episode, state, inputs, selection, used, group, batch)
            slots = batch.task[0, :: self.algorithm.batches]
            carry, values[group] = _over_filled(episode, carry, slots != _EMPTY)
        gradients = self.optimizer.shard(carry.gradients)
        params, moments = self._descend(state, selection, gradients, inputs.learning_rate)
        metrics = {"gradient_norm": optax.tree.norm(carry.gradients)}
        state = State(params, moments, state.balancer, carry.regularisers, carry.algorithm)
        return state, StepMetrics(values, metrics, jnp.ones(self.stack.main_tasks))

    def _drawn_selection(self, state: State, inputs: StepInputs, batches: Batches) -> Selection:
        """Returns the parameters that the step reads, with the rows of the tasks that it drew."""
        selection = dict(self._selection(state, inputs, batches))
        for group, batch in batches.items():
            indices, most = batch.task[0], min(group.size, self.algorithm.tasks_per_step)
            rows = jnp.where(indices == _EMPTY, group.size, self.stack.rows(group, indices))
            rows = jnp.unique(rows, size=most, fill_value=group.size)
            selection |= {name: rows for name in self.stack.read_by_row(group) if name in selection}
        return selection

    def _episode(
        self,
        state: State,
        inputs: StepInputs,
        selection: Selection,
        used: StackedParams,
        group: Group,
        batch: Batch,
        carry: _Carry,
        slot: jax.Array,
    ) -> tuple[_Carry, dict[str, jax.Array]]:
        """Adds the gradient of the episode in a slot, and gives its values to log."""

        def of_slot(array: jax.Array) -> jax.Array:
            """Cuts [accumulated, K, ...] down to [the episode's batches, accumulated, 1, ...]."""
            size = self.algorithm.batches
            return jax.lax.dynamic_slice_in_dim(array, slot * size, size, 1).swapaxes(0, 1)[:, :, None]

        batches = {group: jax.tree.map(of_slot, batch)}
        last = jax.tree.map(lambda array: array[-1], batches)
        row = self.stack.rows(group, last[group].task[0])
        # The subset of the step's selection that this episode reads.
        subset: Selection = {
            name: jnp.searchsorted(selection[name], row) if name in self.stack.read_by_row(group) else None  # type: ignore[arg-type]
            for name in self._selection(state, inputs, last)
        }
        # To dropout and to the regularisers, each episode is a step.
        clock = inputs.clock._replace(step=inputs.clock.step * self.algorithm.tasks_per_step + carry.episodes)
        loss = self._loss_function(
            state._replace(regularisers=carry.regularisers), inputs._replace(clock=clock), batches, subset
        )
        gradients, info, algorithm = self.algorithm.gradient(loss, select(used, subset), carry.algorithm)
        total = put_back(carry.gradients, subset, optax.tree.add(select(carry.gradients, subset), gradients))
        states, values, metrics = self._update_regularisers(carry.regularisers, last, info, clock)
        logged = {name: value[0] for name, value in values[group].items()} | metrics
        return _Carry(carry.episodes + 1, total, states, algorithm), logged


def _over_filled(episode: Any, first: _Carry, filled: jax.Array) -> tuple[_Carry, Any]:
    """Scans `episode` over the slots that are filled, which come first. The other slots' values are 0."""
    episode = jax.jit(episode)  # So that finding its shapes does not trace it a second time.
    shapes = jax.eval_shape(episode, first, jnp.int32(0))[1]

    def of_slot(slot: jax.Array, before: tuple[_Carry, Any]) -> tuple[_Carry, Any]:
        carry, values = episode(before[0], slot)
        return carry, jax.tree.map(lambda table, value: table.at[slot].set(value), before[1], values)

    zeros = jax.tree.map(lambda like: jnp.zeros((len(filled), *like.shape), like.dtype), shapes)
    return jax.lax.fori_loop(jnp.int32(0), filled.sum(dtype=jnp.int32), of_slot, (first, zeros))
