"""Cuts the state down to the parameters and rows that a step reads, and writes the results back."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import optax

from mtl_jax.models.stacking import StackedParams

# The names of the parameters that a step reads, each with the rows that it reads, or None for all. A row is a
# task's in a stack, or a token's in the embedding. Rows ascend, and those past the end are padding.
Selection = Mapping[str, jax.Array | None]


def select(tree: StackedParams, selection: Selection) -> StackedParams:
    """Returns the selected entries and rows of `tree`, which holds parameters, gradients or moments."""
    return {name: tree[name] if rows is None else _take(tree[name], rows) for name, rows in selection.items()}


def put_back(tree: StackedParams, selection: Selection, selected: StackedParams) -> StackedParams:
    """Returns `tree` with the selected entries and rows replaced by `selected`. Padding rows are dropped."""

    def put(subtree: Any, rows: jax.Array | None, new: Any) -> Any:
        if rows is None:
            return new
        return jax.tree.map(lambda stack, values: stack.at[rows].set(values, mode="drop"), subtree, new)

    return tree | {name: put(tree[name], rows, selected[name]) for name, rows in selection.items()}


def by_rows(
    inner: optax.GradientTransformation, has_rows: Callable[[str], bool]
) -> optax.GradientTransformation:
    """Returns `inner` with a separate state for each named parameter, and for each row if it `has_rows`.

    So `select` and `put_back` serve for the state too, and a row that sits a step out does not count it.
    """

    def per_row(function: Any, name: str) -> Any:
        return jax.vmap(function) if has_rows(name) else function

    def init(params: Any) -> StackedParams:
        return {name: per_row(inner.init, name)(subtree) for name, subtree in params.items()}

    def update(updates: Any, state: Any, params: Any = None) -> tuple[StackedParams, StackedParams]:
        results = {name: per_row(inner.update, name)(updates[name], state[name]) for name in updates}
        return {name: results[name][0] for name in results}, {name: results[name][1] for name in results}

    return optax.GradientTransformation(init, update)


def _take(subtree: Any, rows: jax.Array) -> Any:
    def take() -> Any:
        return jax.tree.map(lambda stack: stack.at[rows].get(mode="clip"), subtree)

    def take_now() -> Any:
        return jax.lax.cond(rows[0] >= 0, take, lambda: optax.tree.zeros_like(jax.eval_shape(take)))

    # On a CPU, XLA fuses the read of one row into each of its readers, and must then copy all tasks' rows
    # before it can write that one. It removes optimisation barriers first, but never fuses through a branch.
    return jax.lax.platform_dependent(cpu=take_now, default=take) if len(rows) == 1 else take()
