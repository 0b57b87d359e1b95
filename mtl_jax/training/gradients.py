"""A step's gradient, summed over accumulated batches and devices, and combined over tasks by the balancer.

T is the number of main tasks, and K the number of a group's tasks in the step.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.losses import STATISTIC, Clock, Statistics
from mtl_jax.models.stacking import TaskStack, Units
from mtl_jax.system.devices import AXIS
from mtl_jax.training.balancers import Balancer
from mtl_jax.training.freezing import NOTHING, Held
from mtl_jax.training.objective import LABELLED, OBJECTIVE, Objective
from mtl_jax.training.rows import Selection
from mtl_jax.training.turns import in_turns, take_turns

Batches = dict[Group, Batch]  # Each [accumulated batches, K, ...].
Values = dict[Group, dict[str, jax.Array]]  # Each term's values, [K] or [K, T].
_WHOLE_SUM = functools.partial(jax.lax.psum, axis_name=AXIS)


class Evaluation(NamedTuple):
    """What comes with a gradient."""

    values: Values
    tables: dict[str, jax.Array]  # The model's.
    weights: jax.Array  # [T]: the balancer's.
    balancer: Any  # Its next state.
    metrics: dict[str, jax.Array]  # Of the step as a whole, to be logged.


@dataclasses.dataclass(frozen=True)
class Problem:
    """One step on one device, as an algorithm sees it."""

    objective: Objective
    batches: Batches
    selection: Selection  # Which units and rows `params` are.
    frozen: Units  # What else the model reads.
    balancer: Balancer
    balancer_state: Any
    key: jax.Array  # The same on every device.
    held: Held = NOTHING
    total: Callable[[Units], Units] = _WHOLE_SUM  # Of the devices' gradients.

    @property
    def stack(self) -> TaskStack:
        return self.objective.stack

    @property
    def clock(self) -> Clock:
        return self.objective.clock

    def gradient(self, params: Units) -> tuple[Units, Evaluation]:
        """Of the step's balanced losses. It is the same on every device."""
        if self.balancer.needs_gradients:
            return self._combine_gradients(params)
        assert self.balancer.weights is not None
        weights = self.balancer.weights(self.balancer_state)
        gradients, values, tables = self._weighted_gradient(params, self.batches, weights)
        _, state = self.balancer.update(self.balancer_state, *self._by_task(values), None, self.key)
        return gradients, Evaluation(values, tables, weights, state, {})

    def _weighted_gradient(
        self, params: Units, batches: Batches, weights: jax.Array
    ) -> tuple[Units, Values, dict[str, jax.Array]]:
        """Of the objectives' sum, main task t's times `weights[t]`."""

        def loss(params: Units, batches: Batches, key: jax.Array) -> tuple[jax.Array, Any]:
            params = self.frozen | self.held.without_gradient(params, self.stack)
            tables, total = self.stack.tables(params), jnp.zeros(())
            values = self.objective.of_step(params, tables, batches, key)
            for group, batch in batches.items():
                total += (values[group][OBJECTIVE] * (1 if group.level else weights[batch.task])).sum()
            return total, (values, tables)

        def one(batches: Batches, key: jax.Array) -> Any:
            gradient = functools.partial(jax.grad(loss, has_aux=True), key=key)
            if not take_turns(batches):
                return gradient(params, batches)
            gradients, values = in_turns(gradient, self.stack, params, batches)
            return gradients, (values, self.stack.tables(self.frozen | params))

        own_key = jax.random.fold_in(self.key, 1 + jax.lax.axis_index(AXIS))
        gradients, (values, tables) = _accumulate(one, batches, own_key)
        gradients, values = self.total(gradients), jax.lax.psum(values, AXIS)
        count = len(next(iter(batches.values())).task)
        return gradients, values, jax.tree.map(lambda total: total / count, tables)

    def _combine_gradients(self, params: Units) -> tuple[Units, Evaluation]:
        """Auxiliary tasks are not balanced: their gradient is added as it is."""
        shared, own, values = self._task_gradients(params)
        weights, state = self.balancer.update(
            self.balancer_state, *self._by_task(values), gram_matrix(shared), self.key
        )
        gradients = jax.tree.map(
            lambda rows: jnp.tensordot(weights.shared, rows, 1, precision="highest"), shared
        )
        for group, units in own.items():
            gradients |= jax.vmap(optax.tree.scale)(weights.own[np.array(group.places)], units)
        if auxiliary := {group: batch for group, batch in self.batches.items() if group.level}:
            extra, more_values, _ = self._weighted_gradient(params, auxiliary, weights.own)
            gradients = extra | optax.tree.add(gradients, {name: extra[name] for name in gradients})
            values |= more_values
        return gradients, Evaluation(
            values, self.stack.tables(self.frozen | params), weights.shared, state, {}
        )

    def _task_gradients(self, params: Units) -> tuple[Units, dict[Group, Units], Values]:
        """Each main task's own gradient: the shared units [T, ...], and each group's own with their K rows.

        The tasks take turns, which costs little more than one pass over all of them together.
        """
        stack, ones = self.stack, jnp.ones(self.stack.main_tasks)
        shared = {name: unit for name, unit in params.items() if not stack.is_own(name)}
        stacks, own_gradients, values = [], {}, {}
        for group in stack.main_groups:
            own = {name: params[name] for name in stack.reach(group) if stack.is_own(name)}

            def one(inputs: tuple[Units, Batch], group: Group = group) -> Any:
                own, batch = inputs
                own = jax.tree.map(lambda row: row[None], own)
                batch = jax.tree.map(lambda rows: rows[:, None], batch)
                gradients, values, _ = self._weighted_gradient(shared | own, {group: batch}, ones)
                rows = jax.tree.map(operator.itemgetter(0), ({n: gradients[n] for n in own}, values[group]))
                return {name: gradients[name] for name in shared}, *rows

            by_task = jax.tree.map(lambda rows: rows.swapaxes(0, 1), self.batches[group])
            of_shared, own_gradients[group], values[group] = jax.lax.map(one, (own, by_task))
            stacks.append(of_shared)
        places = np.concatenate([group.places for group in stack.main_groups])
        order = slice(None) if np.all(np.diff(places) > 0) else np.argsort(places)
        return jax.tree.map(lambda *rows: jnp.concatenate(rows)[order], *stacks), own_gradients, values

    def _by_task(self, values: Values) -> tuple[jax.Array, jax.Array]:
        """Each main task's objective [T], and whether it is in the step."""
        losses, present = jnp.zeros(self.stack.main_tasks), jnp.zeros(self.stack.main_tasks, bool)
        for group, batch in self.batches.items():
            if not group.level:
                places = batch.task[0]
                losses, present = (
                    losses.at[places].set(values[group][OBJECTIVE]),
                    present.at[places].set(values[group].get(LABELLED, 1) > 0),
                )
        return losses, present


def _accumulate(function: Callable[[Batches, jax.Array], Any], batches: Batches, key: jax.Array) -> Any:
    """The sum of `function` over the leading axis."""
    count = len(next(iter(batches.values())).task)
    first = jax.tree.map(operator.itemgetter(0), batches)
    if count == 1:
        return function(first, key)

    def add(total: Any, inputs: tuple[Batches, jax.Array]) -> tuple[Any, None]:
        return optax.tree.add(total, function(*inputs)), None

    zeros = optax.tree.zeros_like(jax.eval_shape(function, first, key))
    return jax.lax.scan(add, zeros, (batches, jax.random.split(key, count)))[0]


def split_statistics(batches: Batches, values: Values) -> tuple[Values, Statistics | None]:
    """The values to log, and those for the regularisers' states, which a step of auxiliary tasks lacks."""
    logged, found = {}, []
    for group, own in values.items():
        logged[group] = {name: value for name, value in own.items() if not name.startswith(STATISTIC)}
        if not group.level:
            sums = {name.removeprefix(STATISTIC): own[name] for name in own.keys() - logged[group].keys()}
            found.append(Statistics(batches[group].task[0], sums))
    return logged, jax.tree.map(lambda *parts: jnp.concatenate(parts), *found) if found else None


def gram_matrix(stacked: Units) -> jax.Array:
    """The inner products [T, T] of gradients stacked by task."""
    rows = [leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(stacked)]
    return jnp.stack([jnp.matmul(row, row.T, precision="highest") for row in rows]).sum(0)
