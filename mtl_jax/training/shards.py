"""Splits the optimiser over D devices, each of which keeps and updates one shard of Adam's moments.

Each named parameter, such as the encoder, is one flat buffer: its arrays end to end, then zeros. A shard
is a D-th of that. Where a parameter has R rows, such as one for each task, each row is such a buffer, so that
`select` and `put_back` serve for shards too.
"""

import dataclasses
import itertools
import math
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
        return sum_scatter({name: self._cut(name, tree) for name, tree in gradients.items()})

    def shard(self, arrays: StackedParams) -> StackedParams:
        return {
            name: jax.lax.dynamic_index_in_dim(self._cut(name, tree), device_index(), keepdims=False)
            for name, tree in arrays.items()
        }

    def norm(self, gradients: StackedParams) -> jax.Array:
        return jnp.sqrt(all_sum(optax.tree.norm(gradients, squared=True)))

    def gather(self, shards: StackedParams, like: StackedParams) -> StackedParams:
        return {name: self._joined(name, pieces, like[name]) for name, pieces in all_gather(shards).items()}

    def split(self, state: Any) -> Any:
        """Returns a whole state as the devices' shards, [D, ...]."""

        def split_moments(name: str, adam: Any) -> Any:
            count = adam.count[None].repeat(self.devices, 0)
            return optax.ScaleByAdamState(count, self._cut(name, adam.mu), self._cut(name, adam.nu))

        return {name: split_moments(name, adam) for name, adam in state.items()} if self.adam else state

    def join(self, state: Any, params: StackedParams) -> Any:
        """Undoes `split`, for any number of devices. `params` give the shapes."""

        def join_moments(name: str, adam: Any) -> Any:
            moments = (self._joined(name, moment, params[name]) for moment in (adam.mu, adam.nu))
            return optax.ScaleByAdamState(adam.count[0, ...], *moments)

        return {name: join_moments(name, adam) for name, adam in state.items()} if self.adam else state

    def _cut(self, name: str, tree: Any) -> Any:
        """Cuts a parameter's arrays into shards [D, size], or those with rows [R, ...] into [D, R, size]."""
        leaves, row_axes = jax.tree.leaves(tree), int(self.has_rows(name))
        numpy, rows = _numpy_for(leaves[0]), leaves[0].shape[:row_axes]
        flat = [leaf.reshape(*rows, -1) for leaf in leaves]
        if missing := -sum(part.shape[-1] for part in flat) % self.devices:
            flat.append(numpy.zeros((*rows, missing), flat[0].dtype))
        # `jnp.concatenate` would copy everything twice to join many arrays.
        buffer = jax.lax.concatenate(flat, row_axes) if numpy is jnp else np.concatenate(flat, row_axes)
        return buffer.reshape(*rows, self.devices, -1).swapaxes(0, row_axes)

    def _joined(self, name: str, pieces: Any, like: Any) -> Any:
        """Undoes `_cut`."""
        (leaves, structure), row_axes = jax.tree.flatten(like), int(self.has_rows(name))
        buffer = pieces.swapaxes(0, row_axes).reshape(*leaves[0].shape[:row_axes], -1)
        ends = list(itertools.accumulate(math.prod(leaf.shape[row_axes:]) for leaf in leaves))
        parts = zip(_numpy_for(buffer).split(buffer, ends, -1), leaves, strict=False)  # The last is padding.
        return jax.tree.unflatten(structure, [part.reshape(leaf.shape) for part, leaf in parts])


def _numpy_for(array: Any) -> Any:
    return jnp if isinstance(array, jax.Array) else np
