"""A step of several tasks on a CPU: they take turns, and none is padded to the length of another.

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
from mtl_jax.models.stacking import TaskStack, Units

# From parameters and batches [K, ...] to the gradient, each group's values [K, ...] and the model's tables.
Gradient = Callable[[Units, dict[Group, Batch]], tuple[Units, tuple[Any, Any]]]


def take_turns(batches: Mapping[Group, Batch]) -> bool:
    """A lone task with one bucket has no turn to wait for, and nothing to choose."""
    return any(own.buckets and len(own.task) * len(own.buckets.lengths) > 1 for own in batches.values())


def in_turns(gradient: Gradient, stack: TaskStack, params: Units, batches: Mapping[Group, Batch]) -> Any:
    """The gradient and the values that `gradient(params, batches)` gives."""
    shared = {name: unit for name, unit in params.items() if not stack.is_own(name)}
    total, own_gradients, values = optax.tree.zeros_like(shared), Units(), {}
    for group, batch in batches.items():
        own = {name: params[name] for name in stack.reach(group) if name in params and name not in shared}

        def turn(total: Units, inputs: tuple[Units, Batch], group: Group = group) -> Any:
            own, batch = inputs

            def on(batch: Batch) -> Any:
                found, (values, _) = gradient(shared | own, {group: batch})
                return found, values[group]

            found, values = _in_its_bucket(on, batch)
            rest = jax.tree.map(lambda row: row[0], ({name: found[name] for name in own}, values))
            return optax.tree.add(total, {name: found[name] for name in total}), rest

        by_task = jax.tree.map(lambda rows: rows[:, None], (own, batch))
        total, (found, values[group]) = jax.lax.scan(turn, total, by_task)
        own_gradients |= found
    return optax.tree.zeros_like(params) | total | own_gradients, values


def _in_its_bucket(function: Callable[[Batch], Any], batch: Batch) -> Any:
    assert batch.buckets
    buckets = list(zip(batch.buckets.lengths, batch.buckets.tokens, strict=True))
    fits = jnp.stack([fits_bucket(batch, *bucket) for bucket in buckets])
    branches = [lambda bucket=bucket: function(in_bucket(batch, *bucket)) for bucket in buckets]
    try:
        return jax.lax.switch(fits.argmax(), branches)
    except TypeError:  # A user's term has an axis of positions, so the branches' results differ in shape.
        return function(batch._replace(buckets=None))
