"""A step's gradient: summed over accumulated batches and devices, and combined over tasks by the balancer.

T is the number of main tasks, and K the number of a group's tasks in the step.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.losses import Clock
from mtl_jax.models.stacking import StackedParams, TaskStack
from mtl_jax.system.collectives import all_sum, device_index
from mtl_jax.training.balancers import Balancer
from mtl_jax.training.freezing import FreezeMask
from mtl_jax.training.objective import LABELLED, OBJECTIVE, Objective, Values
from mtl_jax.training.rows import Selection
from mtl_jax.training.sequential import LossAux, runs_sequentially, sequential_gradient, task_gradients

Batches = dict[Group, Batch]  # Each [accumulated batches, K, ...].


class LossInfo(NamedTuple):
    """What is computed along with a gradient."""

    values: Values  # Of each loss term.
    tables: dict[str, jax.Array]  # The result of `MultiTaskModel.tables`.
    weights: jax.Array  # [T]: the weight that the balancer gave each main task.
    balancer: Any  # The balancer's next state.
    metrics: dict[str, jax.Array]  # Of the step as a whole, to be logged.


@dataclasses.dataclass(frozen=True)
class LossFunction:
    """The loss of one step on one device, whose gradient an algorithm may take at any parameters."""

    objective: Objective
    batches: Batches
    selection: Selection  # Which parameters, and which of their rows, the gradient is taken for.
    frozen: StackedParams  # The parameters that the model reads and training leaves alone.
    balancer: Balancer
    balancer_state: Any
    key: jax.Array  # The same on every device.
    freeze_mask: FreezeMask
    sum_gradients: Callable[[StackedParams], StackedParams] = all_sum  # Over the devices.

    @property
    def stack(self) -> TaskStack:
        return self.objective.stack

    @property
    def clock(self) -> Clock:
        return self.objective.clock

    def gradient(self, params: StackedParams) -> tuple[StackedParams, LossInfo]:
        """Returns the gradient of the tasks' balanced losses, summed over all devices.

        Args:
            params: The parameters that the step reads, at any values.

        Returns:
            A gradient with the structure of `params`, and the loss terms and all else that came with it.

        Example:
            gradients, info = problem.gradient(params)
        """
        if self.balancer.needs_gradients:
            return self._combine_task_gradients(params)
        assert self.balancer.weights is not None
        weights = self.balancer.weights(self.balancer_state)
        gradients, (values, tables) = self._weighted_gradient(params, self.batches, weights)
        _, state = self.balancer.update(self.balancer_state, *self._task_losses(values), None, self.key)
        return gradients, LossInfo(values, tables, weights, state, {})

    def _weighted_gradient(
        self, params: StackedParams, batches: Batches, weights: jax.Array
    ) -> tuple[StackedParams, LossAux]:
        """Returns the gradient of the summed objectives, in which main task t counts `weights[t]` times."""

        def loss(params: StackedParams, batches: Batches, key: jax.Array) -> tuple[jax.Array, Any]:
            params = self.frozen | self.freeze_mask.stop_gradient(params, self.stack)
            tables, total = self.stack.tables(params), jnp.zeros(())
            values = self.objective.of_step(params, tables, batches, key)
            for group, batch in batches.items():
                total += (values[group][OBJECTIVE] * (1 if group.level else weights[batch.task])).sum()
            return total, (values, tables)

        def gradient_of(batches: Batches, key: jax.Array) -> Any:
            gradient = functools.partial(jax.grad(loss, has_aux=True), key=key)
            if not runs_sequentially(batches):
                return gradient(params, batches)
            gradients, values = sequential_gradient(gradient, self.stack, params, batches)
            return gradients, (values, self.stack.tables(self.frozen | params))

        device_key = jax.random.fold_in(self.key, 1 + device_index())
        gradients, (values, tables) = _accumulate(gradient_of, batches, device_key)
        gradients, values = self.sum_gradients(gradients), all_sum(values)
        count = len(next(iter(batches.values())).task)
        return gradients, (values, jax.tree.map(lambda total: total / count, tables))

    def _combine_task_gradients(self, params: StackedParams) -> tuple[StackedParams, LossInfo]:
        """Lets the balancer weigh each main task's gradient. The auxiliary tasks' is added as it is."""
        shared, private, values = self._task_gradients(params)
        weights, state = self.balancer.update(
            self.balancer_state, *self._task_losses(values), gram_matrix(shared), self.key
        )
        gradients = jax.tree.map(
            lambda rows: jnp.tensordot(weights.shared, rows, 1, precision="highest"), shared
        )
        for group, rows in private.items():
            gradients |= jax.vmap(optax.tree.scale)(weights.own[np.array(group.indices)], rows)
        if auxiliary := {group: batch for group, batch in self.batches.items() if group.level}:
            extra, (more_values, _) = self._weighted_gradient(params, auxiliary, weights.own)
            gradients = extra | optax.tree.add(gradients, {name: extra[name] for name in gradients})
            values |= more_values
        return gradients, LossInfo(values, self.stack.tables(self.frozen | params), weights.shared, state, {})

    def _task_gradients(
        self, params: StackedParams
    ) -> tuple[StackedParams, dict[Group, StackedParams], Values]:
        """Returns the main tasks' shared gradients [T, ...], their private ones by group, and their terms."""
        stack, ones = self.stack, jnp.ones(self.stack.main_tasks)
        gradient = functools.partial(self._weighted_gradient, weights=ones)
        of_shared, of_private, values = [], {}, {}
        for group in stack.main_groups:
            outputs = task_gradients(gradient, stack, params, group, self.batches[group], task_axis=1)
            shared, of_private[group], values[group] = outputs
            of_shared.append(shared)
        indices = np.concatenate([group.indices for group in stack.main_groups])
        order = slice(None) if np.all(np.diff(indices) > 0) else np.argsort(indices)
        return jax.tree.map(lambda *rows: jnp.concatenate(rows)[order], *of_shared), of_private, values

    def _task_losses(self, values: Values) -> tuple[jax.Array, jax.Array]:
        """Returns each main task's objective [T], and whether it is in the step."""
        losses, present = jnp.zeros(self.stack.main_tasks), jnp.zeros(self.stack.main_tasks, bool)
        for group, batch in self.batches.items():
            if not group.level:
                losses = losses.at[batch.task[0]].set(values[group][OBJECTIVE])
                present = present.at[batch.task[0]].set(values[group].get(LABELLED, 1) > 0)
        return losses, present


@dataclasses.dataclass(frozen=True)
class Algorithm:
    """Finds the gradient that the optimiser descends. This class is plain joint training.

    A subclass's fields are its config keys, `options.NAME.KEY`, and must be hashable.
    """

    second_order: ClassVar[bool] = False  # Whether it differentiates gradients, which cuDNN's kernels cannot.

    def init(self, stack: TaskStack, params: StackedParams) -> Any:
        """Returns any state of its own, which checkpoints keep."""
        return {}

    def begin_stage(self, stack: TaskStack, params: StackedParams, state: Any) -> Any:
        """Returns its state for a new stage of the schedule. It is called between steps."""
        return state

    def gradient(
        self, problem: LossFunction, params: StackedParams, state: Any
    ) -> tuple[StackedParams, LossInfo, Any]:
        """Returns the gradient to descend, what was computed along with it, and the next state.

        Args:
            problem: The step's loss. `problem.gradient` may be called at any values of `params`.
            params: The parameters that this step reads.
            state: What `init` or the last step returned.
        """
        return *problem.gradient(params), state


def _accumulate(function: Callable[[Batches, jax.Array], Any], batches: Batches, key: jax.Array) -> Any:
    """Returns the sum of `function` over the batches' leading axis."""
    count = len(next(iter(batches.values())).task)
    first = jax.tree.map(operator.itemgetter(0), batches)
    if count == 1:
        return function(first, key)

    def add(total: Any, inputs: tuple[Batches, jax.Array]) -> tuple[Any, None]:
        return optax.tree.add(total, function(*inputs)), None

    zeros = optax.tree.zeros_like(jax.eval_shape(function, first, key))
    return jax.lax.scan(add, zeros, (batches, jax.random.split(key, count)))[0]


def gram_matrix(stacked: StackedParams) -> jax.Array:
    """Returns the inner products [T, T] of gradients that are stacked by task."""
    rows = [leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(stacked)]
    return jnp.stack([jnp.matmul(row, row.T, precision="highest") for row in rows]).sum(0)
