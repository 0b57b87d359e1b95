"""Groups of tasks, and the passage between a model's arrays and the hooks' [K, B, S, L, ...]."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mtl_jax.data.batches import Batch
from mtl_jax.tasks import Task


@dataclasses.dataclass(frozen=True, order=True)
class Group:
    """All tasks of one kind."""

    first: int  # Its first task's place among all tasks.
    kind: str
    pair: bool
    level: int
    classes: tuple[int, ...]
    name: str
    word_level: bool
    widest: Task = dataclasses.field(compare=False)

    @property
    def size(self) -> int:
        return len(self.classes)


class GroupBatch(NamedTuple):
    task: Any  # [K]: rows in the group.
    tokens: Any  # [K, B, S, L]
    marks: Any
    mask: Any
    share: Any  # [K, B]: see `Batch.example_weights`.
    starts: Any = None
    labels: Any = None
    weights: Any = None
    heads: Any = None


def lift(tree: Any) -> Any:
    return jax.tree.map(lambda array: jnp.asarray(array)[None], tree)


def first_of(tree: Any) -> Any:
    return jax.tree.map(lambda array: array[0], tree)


def with_texts(tree: Any, apart: bool) -> Any:
    """[B, L, ...], or a pair's [B, 2, L, ...], becomes [1, B, S, L, ...]."""
    return jax.tree.map(lambda array: array[None] if apart else array[None, :, None], tree)


def without_texts(tree: Any, apart: bool) -> Any:
    return jax.tree.map(lambda array: array[0] if apart else array[0, :, 0], tree)


def grouped(batch: Batch, group: Group) -> GroupBatch:
    rest = (batch.example_weights, batch.starts, batch.labels, batch.label_weights, batch.heads)
    inputs = with_texts((batch.tokens, batch.marks, batch.mask), group.pair)
    return GroupBatch(lift(batch.task - group.first), *inputs, *lift(rest))


def ungrouped(batch: GroupBatch, group: Group) -> Batch:
    return Batch(group.first + batch.task[0], *without_texts(batch[1:4], group.pair), *first_of(batch[4:]))
