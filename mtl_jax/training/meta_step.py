"""A step of the meta stage, and its inputs.

Which tasks a step draws is data, so that it needs no compilation of its own. Each group has a slot for every
episode of the step, and the slots that it does not fill are skipped. A group's K batches are those of its
slots, end to end.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mtl_jax.data.batches import Batch, join_tasks
from mtl_jax.data.batches.episodes import EpisodeSchedule
from mtl_jax.data.batches.groups import Group
from mtl_jax.data.batches.schedule import PlannedStep
from mtl_jax.models.stacking import StackedParams
from mtl_jax.training.algorithms.meta import MetaAlgorithm
from mtl_jax.training.data_loader import DataLoader
from mtl_jax.training.gradients import Batches
from mtl_jax.training.rows import Selection, put_back, select
from mtl_jax.training.step import State, StepInputs, StepMetrics, Trainer

_EMPTY = -1  # The task of an empty slot.


@dataclasses.dataclass(frozen=True)
class MetaDataLoader(DataLoader):
    schedule: EpisodeSchedule

    def _tasks(self, planned: PlannedStep) -> list[str]:
        """One for each episode."""
        return [name for name in self.layout.names for _ in planned.rows.get(name, ())]

    def _batches(self, planned: PlannedStep) -> Batches:
        batches, room = {}, self.schedule.episodes * self.schedule.batches
        for group, names in self.layout.members.items():
            if not set(self.schedule.names).isdisjoint(names):
                padded = functools.partial(
                    self._padded, length=planned.lengths[group.name], phase=planned.phase
                )
                own = [
                    padded(name, chosen)
                    for name in names
                    for episode in planned.rows.get(name, ())
                    for chosen in episode
                ]
                like = padded(names[0], np.array([self.rows[names[0]].longest.argmin()]))
                empty = jax.tree.map(np.zeros_like, like)._replace(task=np.array(_EMPTY, np.int32))
                batches[group] = join_tasks(own + [empty] * (room - len(own)))
        return batches


class _Sofar(NamedTuple):
    """What a step's episodes hand on, each to the next."""

    episodes: jax.Array  # How many are done.
    gradients: StackedParams  # Their sum.
    regularisers: dict[str, Any]
    algorithm: Any


@dataclasses.dataclass(frozen=True)
class MetaTrainer(Trainer):
    algorithm: MetaAlgorithm

    def step(self, state: State, common: StepInputs, batches: Batches) -> tuple[State, StepMetrics]:
        selection = self._drawn(state, common, batches)
        used, values = select(state.params, selection), {}
        sofar = _Sofar(jnp.int32(0), optax.tree.zeros_like(used), state.regularisers, state.algorithm)
        for group, batch in batches.items():
            episode = functools.partial(self._episode, state, common, selection, used, group, batch)
            slots = batch.task[0, :: self.algorithm.batches]
            sofar, values[group] = _over_filled(episode, sofar, slots != _EMPTY)
        gradients = self.optimizer.shard(sofar.gradients)
        params, moments = self._descend(state, selection, gradients, common.learning_rate)
        metrics = {"gradient_norm": optax.tree.norm(sofar.gradients)}
        state = State(params, moments, state.balancer, sofar.regularisers, sofar.algorithm)
        return state, StepMetrics(values, metrics, jnp.ones(self.stack.main_tasks))

    def _drawn(self, state: State, common: StepInputs, batches: Batches) -> Selection:
        """What the step reaches, with the rows of the tasks that it drew."""
        selection = dict(self._selection(state, common, batches))
        for group, batch in batches.items():
            places, most = batch.task[0], min(group.size, self.algorithm.tasks_per_step)
            rows = jnp.where(places == _EMPTY, group.size, self.stack.rows(group, places))
            rows = jnp.unique(rows, size=most, fill_value=group.size)
            selection |= {name: rows for name in self._own(group) if name in selection}
        return selection

    def _episode(
        self,
        state: State,
        common: StepInputs,
        selection: Selection,
        used: StackedParams,
        group: Group,
        batch: Batch,
        sofar: _Sofar,
        slot: jax.Array,
    ) -> tuple[_Sofar, dict[str, jax.Array]]:
        """Adds the gradient of the episode in a slot, and gives its values to log."""

        def of_slot(array: jax.Array) -> jax.Array:
            """[accumulated, K, ...] to [the episode's batches, accumulated, 1, ...]."""
            size = self.algorithm.batches
            return jax.lax.dynamic_slice_in_dim(array, slot * size, size, 1).swapaxes(0, 1)[:, :, None]

        batches = {group: jax.tree.map(of_slot, batch)}
        last = jax.tree.map(lambda array: array[-1], batches)
        row = self.stack.rows(group, last[group].task[0])
        # The task's own part of what the step reaches.
        part: Selection = {
            name: jnp.searchsorted(selection[name], row) if name in self._own(group) else None  # type: ignore[arg-type]
            for name in self._selection(state, common, last)
        }
        # To dropout and to the regularisers, each episode is a step.
        clock = common.clock._replace(step=common.clock.step * self.algorithm.tasks_per_step + sofar.episodes)
        problem = self._loss_function(
            state._replace(regularisers=sofar.regularisers), common._replace(clock=clock), batches, part
        )
        gradients, found, algorithm = self.algorithm.gradient(problem, select(used, part), sofar.algorithm)
        total = put_back(sofar.gradients, part, optax.tree.add(select(sofar.gradients, part), gradients))
        states, values, metrics = self._update_regularisers(sofar.regularisers, last, found, clock)
        logged = {name: value[0] for name, value in values[group].items()} | metrics
        return _Sofar(sofar.episodes + 1, total, states, algorithm), logged

    def _own(self, group: Group) -> list[str]:
        return [name for name, own in self.stack.params_read(group).items() if own]


def _over_filled(episode: Any, sofar: _Sofar, filled: jax.Array) -> tuple[_Sofar, Any]:
    """A scan of `episode` over the slots that are filled, which come first. The others' values are 0."""
    episode = jax.jit(episode)  # So that finding its shapes does not trace it a second time.
    shapes = jax.eval_shape(episode, sofar, jnp.int32(0))[1]

    def one(slot: jax.Array, carry: tuple[_Sofar, Any]) -> tuple[_Sofar, Any]:
        sofar, values = episode(carry[0], slot)
        return sofar, jax.tree.map(lambda table, value: table.at[slot].set(value), carry[1], values)

    zeros = jax.tree.map(lambda like: jnp.zeros((len(filled), *like.shape), like.dtype), shapes)
    return jax.lax.fori_loop(jnp.int32(0), filled.sum(dtype=jnp.int32), one, (sofar, zeros))
