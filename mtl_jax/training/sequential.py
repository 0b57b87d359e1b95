"""A step of several tasks on a CPU: they run one after another, so none is padded to the length of another.

The step is compiled once, with a branch for each bucket of each group.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.data.batches.padding import fits_bucket, in_bucket
from mtl_jax.models.stacking import StackedParams, TaskStack

# From parameters and batches [K, ...] to the gradient, each group's values [K, ...] and the model's tables.
Gradient = Callable[[StackedParams, dict[Group, Batch]], tuple[StackedParams, tuple[Any, Any]]]


def runs_sequentially(batches: Mapping[Group, Batch]) -> bool:
    """Returns whether a step has several tasks or several buckets to choose among."""
    return any(
        batch.buckets and len(batch.task) * len(batch.buckets.lengths) > 1 for batch in batches.values()
    )


def sequential_gradient(
    gradient: Gradient, stack: TaskStack, params: StackedParams, batches: Mapping[Group, Batch]
) -> Any:
    """Returns the gradient and the values that `gradient(params, batches)` gives, one task at a time."""

    def of_task(total: StackedParams, params: StackedParams, batches: dict[Group, Batch]) -> Any:
        ((group, batch),) = batches.items()

        def on_batch(batch: Batch) -> Any:
            gradients, (values, _) = gradient(params, {group: batch})
            return gradients, values[group]

        gradients, values = _in_its_bucket(on_batch, batch)
        shared, private = stack.split_private(gradients)
        return optax.tree.add(total, shared), jax.tree.map(lambda rows: rows[0], (private, values))

    total, of_private, values = optax.tree.zeros_like(stack.split_private(params)[0]), StackedParams(), {}
    for group, batch in batches.items():
        total, (private, values[group]) = stack.scan_tasks(of_task, total, params, group, batch)
        of_private |= private
    return optax.tree.zeros_like(params) | total | of_private, values


def _in_its_bucket(function: Callable[[Batch], Any], batch: Batch) -> Any:
    assert batch.buckets
    buckets = list(zip(batch.buckets.lengths, batch.buckets.tokens, strict=True))
    fits = jnp.stack([fits_bucket(batch, *bucket) for bucket in buckets])
    branches = [lambda bucket=bucket: function(in_bucket(batch, *bucket)) for bucket in buckets]
    try:
        return jax.lax.switch(fits.argmax(), branches)
    except TypeError:  # A user's term has an axis of positions, so the branches' results differ in shape.
        return function(batch._replace(buckets=None))
