"""Every operation by which devices exchange arrays, inside a function that `Devices.spread` compiles.

D is the number of devices. Each takes an array or a tree of them. An exchange costs time however small it is,
so a tree's small arrays travel together, in one flat buffer.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

AXIS = "devices"
_LARGE = 2**22  # An array of so many numbers travels alone, which saves copying it.


def device_index() -> jax.Array:
    """Returns this device's number, from 0."""
    return jax.lax.axis_index(AXIS)


def all_sum(tree: Any) -> Any:
    """Returns the sum over all devices."""
    return tree if jax.lax.axis_size(AXIS) == 1 else _in_buffers(jax.lax.psum, tree)


def all_max(tree: Any) -> Any:
    """Returns the largest value over all devices."""
    return jax.lax.pmax(tree, AXIS)


def all_gather(tree: Any) -> Any:
    """Returns every device's arrays, on a new axis [D, ...]."""
    return _in_buffers(jax.lax.all_gather, tree)


def sum_scatter(tree: Any) -> Any:
    """Sums arrays [D, ...] over all devices, and returns this device's row of the sum."""
    return _in_buffers(jax.lax.psum_scatter, tree, kept_axes=1)


def _in_buffers(collective: Callable[..., jax.Array], tree: Any, kept_axes: int = 0) -> Any:
    """Applies `collective` to a tree's arrays, flattened behind `kept_axes` axes and joined by type."""
    leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, tree))
    exchange, buffers = functools.partial(collective, axis_name=AXIS), dict[Any, list[int]]()
    for number, leaf in enumerate(leaves):
        buffers.setdefault((leaf.dtype, number if leaf.size >= _LARGE else None), []).append(number)
    for numbers in buffers.values():
        if len(numbers) == 1:
            leaves[numbers[0]] = exchange(leaves[numbers[0]])
            continue
        shapes = [leaves[number].shape[kept_axes:] for number in numbers]
        sizes = list(map(math.prod, shapes))
        flat = [
            leaves[n].reshape(*leaves[n].shape[:kept_axes], size)
            for n, size in zip(numbers, sizes, strict=True)
        ]
        parts = jnp.split(exchange(jnp.concatenate(flat, -1)), list(itertools.accumulate(sizes[:-1])), -1)
        for number, shape, part in zip(numbers, shapes, parts, strict=True):
            leaves[number] = part.reshape(*part.shape[:-1], *shape)
    return jax.tree.unflatten(structure, leaves)
