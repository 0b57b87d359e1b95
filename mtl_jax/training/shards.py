"""Splits the optimiser over D devices, each of which keeps and updates one shard of every array.

A shard is a piece of the flattened array, padded with zeros. Where a parameter has R rows, such as one for
each task, it is a piece of each row, so that `select` and `put_back` serve for shards too.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mtl_jax.models.stacking import StackedParams
from mtl_jax.system.collectives import all_gather, all_sum, device_index, sum_scatter
from mtl_jax.training.optimizer import Optimizer


@dataclasses.dataclass(frozen=True)
class ShardedOptimizer(Optimizer):
    """An optimiser whose `update` takes this device's shard of the gradients and of the moments.

    `sum_gradients` makes that shard from each device's gradients, and `shard` from their whole sum.
    """

    devices: int = 1

    def sum_gradients(self, gradients: StackedParams) -> StackedParams:
        def scatter(row_axes: int, leaf: jax.Array) -> jax.Array:
            return sum_scatter(_cut(self.devices, row_axes, leaf))

        return self._map(scatter, gradients)

    def shard(self, arrays: StackedParams) -> StackedParams:
        def on_this_device(row_axes: int, leaf: jax.Array) -> jax.Array:
            pieces = _cut(self.devices, row_axes, leaf)
            return jax.lax.dynamic_index_in_dim(pieces, device_index(), keepdims=False)

        return self._map(on_this_device, arrays)

    def norm(self, gradients: StackedParams) -> jax.Array:
        return jnp.sqrt(all_sum(optax.tree.norm(gradients, squared=True)))

    def gather(self, shards: StackedParams, like: StackedParams) -> StackedParams:
        return self._map(_joined, all_gather(shards), like)

    def split(self, state: Any) -> Any:
        """Returns a whole state as the devices' shards, [D, ...]."""

        def split_moments(name: str, adam: Any) -> Any:
            cut = functools.partial(_cut, self.devices, int(self.has_rows(name)))
            count = adam.count[None].repeat(self.devices, 0)
            return optax.ScaleByAdamState(count, *jax.tree.map(cut, (adam.mu, adam.nu)))

        return {name: split_moments(name, adam) for name, adam in state.items()} if self.adam else state

    def join(self, state: Any, params: StackedParams) -> Any:
        """Undoes `split`. `params` give the shapes."""

        def join_moments(name: str, adam: Any) -> Any:
            joined = functools.partial(_joined, int(self.has_rows(name)))
            moments = (jax.tree.map(joined, moment, params[name]) for moment in (adam.mu, adam.nu))
            return optax.ScaleByAdamState(adam.count[0, ...], *moments)

        return {name: join_moments(name, adam) for name, adam in state.items()} if self.adam else state

    def _map(self, function: Callable[..., Any], *trees: StackedParams) -> StackedParams:
        """Maps `function(row_axes, *leaves)` over the trees. `row_axes` is 1 for a parameter with rows."""
        return {
            name: jax.tree.map(
                functools.partial(function, int(self.has_rows(name))), *(tree[name] for tree in trees)
            )
            for name in trees[0]
        }


def _cut(devices: int, row_axes: int, leaf: Any) -> Any:
    """Cuts an array into shards [D, size], or one with rows [R, ...] into [D, R, size]."""
    numpy: Any = jnp if isinstance(leaf, jax.Array) else np
    flat = leaf.reshape(*leaf.shape[:row_axes], -1)
    if missing := -flat.shape[-1] % devices:
        flat = numpy.pad(flat, [(0, 0)] * row_axes + [(0, missing)])
    return flat.reshape(*leaf.shape[:row_axes], devices, -1).swapaxes(0, row_axes)


def _joined(row_axes: int, pieces: Any, like: Any) -> Any:
    flat = pieces.swapaxes(0, row_axes).reshape(*like.shape[:row_axes], -1)
    return flat[..., : math.prod(like.shape[row_axes:])].reshape(like.shape)
