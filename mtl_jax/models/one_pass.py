"""Runs tasks that label the same rows through the shared layers once, without the model knowing.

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


def map_jointly(
    stack: TaskStack,
    function: Callable[[Apply, Batch], Any],
    units: StackedParams,
    tables: Mapping[str, jax.Array],
    batches: Mapping[Group, Batch],
    texts: Batch,
    key: jax.Array | None = None,
) -> dict[Group, Any]:
    """Runs `TaskStack.map_tasks` on each group, with `texts` as the inputs and `key` for dropout."""
    inputs = {field: getattr(texts, field) for field in ("tokens", "marks", "mask", "shift")}

    def run(function: Any, units: StackedParams, group: Group, batch: Batch, shared: Any, number: int) -> Any:
        def of_task(apply: Apply, batch: Batch) -> Any:
            batch = batch._replace(**inputs, shared=shared)
            return function(functools.partial(apply, key=fold(key, number)), batch)

        return stack.map_tasks(of_task, units, tables, group, batch)

    shared: dict[str, Any] | None = None
    if len(batches) > 1 and vars(type(stack.model)).get("reuses_passes"):
        # One task alone fills it, outside any `vmap`. The compiler drops the rest of this pass.
        shared, (group, batch) = {}, next(iter(batches.items()))
        own = {name: units[name] for name, own in stack.params_read(group).items() if own and name in units}
        own, batch = jax.tree.map(lambda rows: rows[:1], (own, batch))
        run(
            lambda apply, batch: apply("forward", batch, key is not None),
            units | own,
            group,
            batch,
            shared,
            0,
        )
    return {
        group: run(function, units, group, batch, shared, number)
        for number, (group, batch) in enumerate(batches.items(), 1)
    }
