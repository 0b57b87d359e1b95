"""A step's gradient, summed over accumulated batches and devices, and combined over tasks.

`trained` holds the selected parts and rows that get a gradient; `fixed` holds the rest that is read.
T is the number of main tasks.
"""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.devices import AXIS
from mtl_jax.layers.dropout import fold
from mtl_jax.models.network import TASK_LOSS, Network
from mtl_jax.models.parts import STATISTIC, Params, Statistics

Batches = dict[Group, Batch]  # Each with a leading axis of accumulated batches.
Values = dict[Group, dict[str, jax.Array]]  # Each term's values, [K] or [K, T].
OBJECTIVE = "objective"  # Among the values: each task's weighted sum of terms.


@dataclasses.dataclass(frozen=True)
class Objective:
    """One step's losses on one device."""

    network: Network
    fixed: Params
    side: Any
    task_weights: jax.Array  # Of every task, auxiliary ones too.
    key: jax.Array

    def gradient(
        self, trained: Params, batches: Batches, weights: jax.Array
    ) -> tuple[Params, Values, Params]:
        """Of the objectives' sum, main task t's times `weights[t]`. Also the values and derived entries."""

        def loss(trained: Params, batches: Batches, key: jax.Array) -> tuple[jax.Array, Any]:
            derived = self.network.derive(trained)
            total, values = jnp.zeros(()), {}
            for group, batch in batches.items():
                values[group] = self._values(trained | derived, group, batch, fold(key, group.first))
                total += (
                    values[group][OBJECTIVE] * (1 if group.level else weights[group.first + batch.task])
                ).sum()
            return total, (values, derived)

        def one(batches: Batches, key: jax.Array) -> Any:
            return jax.grad(loss, has_aux=True)(trained, batches, key)

        gradients, (values, derived) = _accumulate(one, batches, self.key)
        gradients, values = jax.lax.psum((gradients, values), AXIS)
        count = len(next(iter(batches.values())).task)
        return gradients, values, jax.tree.map(lambda total: total / count, derived)

    def task_gradients(self, trained: Params, batches: Batches) -> tuple[Params, Params, Values]:
        """Each main task's own gradient: shared parts [T, ...], and own parts with their K rows.

        The tasks take turns, which costs little more than one pass over all of them together.
        """
        owned = {name for name, part in self.network.parts.items() if part.own}
        shared = {name: part for name, part in trained.items() if name not in owned}
        ones = jnp.ones(self.network.main_tasks)
        own_gradients: Params = {}
        stacks, values = [], {}
        for group, batch in batches.items():
            own = {
                name: trained[name]
                for name in trained
                if name in owned and group in self.network.parts[name].readers
            }

            def one(inputs: tuple[Params, Batch], group: Group = group) -> Any:
                own, batch = inputs
                own = jax.tree.map(lambda row: row[None], own)
                batch = jax.tree.map(lambda rows: rows[:, None], batch)
                alone = dataclasses.replace(self, key=jax.random.fold_in(self.key, batch.task[0, 0]))
                gradients, values, _ = alone.gradient(shared | own, {group: batch}, ones)
                rows = jax.tree.map(operator.itemgetter(0), ({n: gradients[n] for n in own}, values[group]))
                return {name: gradients[name] for name in shared}, *rows

            by_task = jax.tree.map(lambda rows: rows.swapaxes(0, 1), batch)
            stack, rows, values[group] = jax.lax.map(one, (own, by_task))
            stacks.append(stack)
            own_gradients |= rows
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), *stacks), own_gradients, values

    def _values(self, params: Params, group: Group, batch: Batch, key: Any) -> dict[str, jax.Array]:
        terms = self.network.terms(self.fixed | params, self.side, group, batch, key)
        objective = terms[TASK_LOSS].value * self.task_weights[group.first + batch.task]
        for name, term in terms.items():
            if term.weight and name != TASK_LOSS:
                objective += term.weight * term.value
        return {OBJECTIVE: objective} | {name: term.value for name, term in terms.items()}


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
    """The values to log, and those for the side state, which a step of auxiliary tasks lacks."""
    logged, found = {}, []
    for group, own in values.items():
        logged[group] = {name: value for name, value in own.items() if not name.startswith(STATISTIC)}
        if not group.level:
            sums = {name.removeprefix(STATISTIC): own[name] for name in own.keys() - logged[group].keys()}
            found.append(Statistics(group.first + batches[group].task[0], sums))
    return logged, jax.tree.map(lambda *parts: jnp.concatenate(parts), *found) if found else None


def gram_matrix(stacked: Params) -> jax.Array:
    """The inner products [T, T] of gradients stacked by task."""
    rows = [leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(stacked)]
    return jnp.stack([jnp.matmul(row, row.T, precision="highest") for row in rows]).sum(0)


def by_task(network: Network, batches: Batches, values: Values) -> tuple[jax.Array, jax.Array]:
    """Each main task's objective [T], and whether it is in the step."""
    losses, present = jnp.zeros(network.main_tasks), jnp.zeros(network.main_tasks, bool)
    for group, batch in batches.items():
        if not group.level:
            places = group.first + batch.task[0]
            losses, present = losses.at[places].set(values[group][OBJECTIVE]), present.at[places].set(True)
    return losses, present
