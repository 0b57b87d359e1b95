"""Runs tasks that label the same rows (joint rows) through the shared layers once.

Within a group, `vmap` does it: all tasks get one copy of the texts and one dropout key, so nothing has a task
axis until it meets a task's own parameters. Between groups, a model keeps what it computes under `once`.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.layers.dropout import fold
from mtl_jax.models.stacking import Apply, StackedParams, TaskStack


def texts_of(batches: Mapping[Group, Batch]) -> Batch:
    """Merges batches [K, B, ...], each blank where its task has no label, into their inputs [B, ...]."""

    def merged(field: str) -> jax.Array:
        return jnp.concatenate([getattr(batch, field) for batch in batches.values()]).max(0)

    return Batch(None, merged("tokens"), merged("marks"), merged("mask"), None)  # type: ignore[arg-type]


def map_groups(
    stack: TaskStack,
    function: Callable[[Apply, Batch], Any],
    params: StackedParams,
    tables: Mapping[str, jax.Array],
    batches: Mapping[Group, Batch],
    texts: Batch,
    key: jax.Array | None = None,
) -> dict[Group, Any]:
    """Returns the result of `TaskStack.map_tasks` for each group, with `texts` as every task's inputs.

    `key` is for dropout. The other arguments are those of `map_tasks`.
    """
    inputs = {field: getattr(texts, field) for field in ("tokens", "marks", "mask", "shift")}
    reuses = len(batches) > 1 and vars(type(stack.model)).get("reuses_passes")
    cache: dict[str, Any] | None = {} if reuses else None

    def on_texts(function: Any, number: int, apply: Apply, batch: Batch) -> Any:
        return function(
            functools.partial(apply, key=fold(key, number)), batch._replace(**inputs, shared=cache)
        )

    if reuses:  # One task alone fills the cache, outside any `vmap`. The compiler drops the rest of its pass.
        group, batch = next(iter(batches.items()))
        stacks = {name: params[name] for name in stack.read_by_row(group) if name in params}
        stacks, batch = jax.tree.map(lambda rows: rows[:1], (stacks, batch))
        fill = functools.partial(on_texts, lambda apply, batch: apply("forward", batch, key is not None), 0)
        stack.map_tasks(fill, params | stacks, tables, group, batch)
    return {
        group: stack.map_tasks(functools.partial(on_texts, function, number), params, tables, group, batch)
        for number, (group, batch) in enumerate(batches.items(), 1)
    }
