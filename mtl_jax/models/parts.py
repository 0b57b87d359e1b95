"""The pieces that every network is put together from.

Shapes: K tasks of one group, B rows, S sentences a row, L tokens, W units a token.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.data.batches.groups import Group

Params = dict[str, Any]  # By part.
Key = jax.Array | None  # None turns dropout off.


@dataclasses.dataclass(frozen=True)
class Part:
    """One named entry of the parameters. A step sees, and moves, only the parts that its batches reach."""

    module: nn.Module
    inputs: tuple[Any, ...]  # Example arguments, for the shapes.
    readers: tuple[Group, ...]  # The groups whose batches reach it.
    copies: int = 0  # If not 0, so many are stacked on a leading axis.
    own: bool = False  # Its copies belong to its one reader's tasks, and a step gets only its K tasks' own.
    level: int | None = None  # Its place in the hierarchy, for JMT: the embedding is 0.
    learning_rate_scale: float = 1.0
    training_only: bool = False

    @classmethod
    def per_task(cls, module: nn.Module, inputs: tuple[Any, ...], group: Group) -> "Part":
        return cls(module, inputs, (group,), copies=group.size, own=True)

    def init(self, key: jax.Array) -> Any:
        def one(key: jax.Array) -> Any:
            return self.module.lazy_init(key, *self.inputs)["params"]

        return jax.vmap(one)(jax.random.split(key, self.copies)) if self.copies else one(key)

    def apply(self, params: Any, *inputs: Any, **options: Any) -> Any:
        """One copy."""
        return self.module.apply({"params": params}, *inputs, **options)

    def apply_each(self, params: Any, *inputs: Any) -> Any:
        """Each of the K stacked copies on its own inputs, [K, ...]."""
        return over_tasks(self.apply, params, *inputs)


def over_tasks(function: Callable[..., Any], *stacked: Any) -> Any:
    """`jax.vmap`, except that one task skips it: tracing a batched scan takes several times as long."""
    if len(jax.tree.leaves(stacked)[0]) > 1:
        return jax.vmap(function)(*stacked)
    outputs = function(*jax.tree.map(lambda array: array[0], stacked))
    return jax.tree.map(lambda array: array[None], outputs)


def example(*shape: int, dtype: Any = jnp.float32) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)


class Term(NamedTuple):
    """A loss term or, with no weight, a figure that is only logged.

    `value` is [K], or [K, T] for a figure about each other main task. It must be a sum over the rows
    of the batch, weighted by `batch.share` or `batch.weights`, so that devices can add theirs up.
    """

    value: jax.Array
    weight: float | None = None


Terms = dict[str, Term]

# A term whose name begins so may be [K, ...] of any shape. It is not logged, and updates the side state.
STATISTIC = "statistic/"


class Statistics(NamedTuple):
    """Those terms, summed over a whole step."""

    tasks: jax.Array  # [K]: the places of the step's main tasks, of all groups.
    sums: dict[str, jax.Array]  # [K, ...], by the rest of each name.


class Features(NamedTuple):
    """What the heads and the mechanisms' losses read."""

    words: jax.Array  # [K, B, S, L, W]
    pooled: jax.Array | None = None  # [K, B, 2W], for sentence-level tasks.
    shared: tuple[jax.Array, ...] = ()  # Each shared layer's states, [K, B, S, L, W].
    private: jax.Array | None = None  # [K, B, S, L, W]
    figures: Terms | None = None
