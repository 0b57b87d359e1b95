"""Takes the gradients of a step's tasks one after another, each on its own batch.

A balancer that compares the tasks' gradients needs that. A CPU does it too, so that no task is padded to the
length of another: the step is then compiled once, with a branch for each bucket of each group.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.data.batches.padding import fits_bucket, in_bucket
from mtl_jax.models.stacking import StackedParams, TaskStack
from mtl_jax.training.objective import Values

LossAux = tuple[Values, dict[str, jax.Array]]  # What comes with a gradient: the loss terms, and the tables.
Gradient = Callable[[StackedParams, dict[Group, Batch]], tuple[StackedParams, LossAux]]


def runs_sequentially(batches: Mapping[Group, Batch]) -> bool:
    """Returns whether a step has several tasks or several buckets to choose among."""
    return any(
        batch.buckets and len(batch.task) * len(batch.buckets.lengths) > 1 for batch in batches.values()
    )


def sequential_gradient(
    gradient: Gradient, stack: TaskStack, params: StackedParams, batches: Mapping[Group, Batch]
) -> tuple[StackedParams, Values]:
    """Returns the gradient and loss terms of `gradient(params, batches)`, each task at its padded length."""
    in_buckets = functools.partial(_in_its_bucket, gradient)
    total, of_private, values = optax.tree.zeros_like(stack.split_private(params)[0]), StackedParams(), {}
    for group, batch in batches.items():
        total, private, values[group] = task_gradients(in_buckets, stack, params, group, batch, total=total)
        of_private |= private
    return optax.tree.zeros_like(params) | total | of_private, values


def task_gradients(
    gradient: Gradient,
    stack: TaskStack,
    params: StackedParams,
    group: Group,
    batch: Batch,
    task_axis: int = 0,
    total: StackedParams | None = None,
) -> tuple[StackedParams, StackedParams, dict[str, jax.Array]]:
    """Calls `gradient` on a group's K tasks one by one, in a `jax.lax.scan` over `batch`'s `task_axis`.

    Returns:
        The gradients of the shared parameters, those of the private stacks, and the loss terms, all [K, ...].
        With a `total`, the first are added to it and not stacked, which saves K copies of them.
    """
    shared, private = stack.split_private(params)
    private = {name: private[name] for name in stack.params_read(group) if name in private}

    def of_task(total: StackedParams | None, inputs: tuple[StackedParams, Batch]) -> Any:
        task_params = jax.tree.map(lambda row: row[None], inputs[0])
        task_batch = jax.tree.map(lambda array: jnp.expand_dims(array, task_axis), inputs[1])
        gradients, (values, _) = gradient(shared | task_params, {group: task_batch})
        of_shared, of_private = stack.split_private(gradients)
        if total is not None:
            total, of_shared = optax.tree.add(total, of_shared), {}
        return total, (of_shared, *jax.tree.map(lambda rows: rows[0], (of_private, values[group])))

    by_task = jax.tree.map(lambda array: jnp.moveaxis(array, task_axis, 0), batch)
    total, (of_shared, of_private, values) = jax.lax.scan(of_task, total, (private, by_task))
    return of_shared if total is None else total, of_private, values


def _in_its_bucket(gradient: Gradient, params: StackedParams, batches: dict[Group, Batch]) -> Any:
    """Calls `gradient` on one task's batch, cut down to the shortest bucket that holds it."""
    ((group, batch),) = batches.items()

    def on_batch(batch: Batch) -> tuple[StackedParams, LossAux]:
        gradients, (values, _) = gradient(params, {group: batch})
        return gradients, (values, {})  # The branches need not compute the tables.

    assert batch.buckets
    buckets = list(zip(batch.buckets.lengths, batch.buckets.tokens, strict=True))
    fits = jnp.stack([fits_bucket(batch, *bucket) for bucket in buckets])
    branches = [lambda bucket=bucket: on_batch(in_bucket(batch, *bucket)) for bucket in buckets]
    try:
        return jax.lax.switch(fits.argmax(), branches)
    except TypeError:  # A user's term has an axis of positions, so the branches' results differ in shape.
        return on_batch(batch._replace(buckets=None))
