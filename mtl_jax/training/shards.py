"""The optimiser split over D devices: each keeps the moments of a share of every array, and moves that share.

A share is a piece of the flattened array, padded with zeros. Where a unit has R rows, such as one for each
task, it is a piece of each row, so that `select` and `put_back` serve for shares too.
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
from mtl_jax.training.rows import Selection, put_back, select


@dataclasses.dataclass(frozen=True)
class ShardedOptimizer(Optimizer):
    """Gradients reach `update` as shares, by `sum_gradients` or `shard`."""

    devices: int = 1

    def sum_gradients(self, gradients: StackedParams) -> StackedParams:
        def scatter(rows: int, leaf: jax.Array) -> jax.Array:
            return sum_scatter(_cut(self.devices, rows, leaf))

        return self._each(scatter, gradients)

    def shard(self, units: StackedParams) -> StackedParams:
        def own(rows: int, leaf: jax.Array) -> jax.Array:
            pieces = _cut(self.devices, rows, leaf)
            return jax.lax.dynamic_index_in_dim(pieces, device_index(), keepdims=False)

        return self._each(own, units)

    def norm(self, gradients: StackedParams) -> jax.Array:
        return jnp.sqrt(all_sum(optax.tree.norm(gradients, squared=True)))

    def update(
        self,
        params: StackedParams,
        state: Any,
        selection: Selection,
        gradients: StackedParams,
        rate: jax.Array,
    ) -> tuple[StackedParams, Any]:
        used = select(params, selection)
        moved, moments = self.descend(self.shard(used), select(state, selection), gradients, rate)
        whole = self._each(_joined, all_gather(moved), used)
        return put_back(params, selection, whole), put_back(state, selection, moments)

    def split(self, state: Any) -> Any:
        """A whole state as every device's part of it, [D, ...]."""

        def of_unit(name: str, own: Any) -> Any:
            cut = functools.partial(_cut, self.devices, int(self.has_rows(name)))
            count = own.count[None].repeat(self.devices, 0)
            return optax.ScaleByAdamState(count, *jax.tree.map(cut, (own.mu, own.nu)))

        return {name: of_unit(name, own) for name, own in state.items()} if self.adam else state

    def join(self, state: Any, params: StackedParams) -> Any:
        def of_unit(name: str, own: Any) -> Any:
            joined = functools.partial(_joined, int(self.has_rows(name)))
            moments = (jax.tree.map(joined, each, params[name]) for each in (own.mu, own.nu))
            return optax.ScaleByAdamState(own.count[0, ...], *moments)

        return {name: of_unit(name, own) for name, own in state.items()} if self.adam else state

    def _each(
        self, function: Callable[..., Any], units: StackedParams, *others: StackedParams
    ) -> StackedParams:
        """`function(number of row axes, *leaves)`"""
        return {
            name: jax.tree.map(
                functools.partial(function, int(self.has_rows(name))),
                unit,
                *(other[name] for other in others),
            )
            for name, unit in units.items()
        }


def _cut(devices: int, rows: int, leaf: Any) -> Any:
    """[...] gives [D, share], and with rows [R, ...] gives [D, R, share]."""
    numpy: Any = jnp if isinstance(leaf, jax.Array) else np
    flat = leaf.reshape(*leaf.shape[:rows], -1)
    if missing := -flat.shape[-1] % devices:
        flat = numpy.pad(flat, [(0, 0)] * rows + [(0, missing)])
    return flat.reshape(*leaf.shape[:rows], devices, -1).swapaxes(0, rows)


def _joined(rows: int, pieces: Any, like: Any) -> Any:
    flat = pieces.swapaxes(0, rows).reshape(*like.shape[:rows], -1)
    return flat[..., : math.prod(like.shape[rows:])].reshape(like.shape)
