"""Lets a step move only what it used: some units, some tasks' rows, and some rows of the embedding."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import optax

from mtl_jax.models.stacking import StackedParams

# The units that a step uses, each with its rows in use, or None for all of it. Rows are ascending and
# distinct; those past the end are padding.
Selection = Mapping[str, jax.Array | None]


def select(tree: StackedParams, selection: Selection) -> StackedParams:
    return {name: tree[name] if rows is None else _take(tree[name], rows) for name, rows in selection.items()}


def put_back(tree: StackedParams, selection: Selection, selected: StackedParams) -> StackedParams:
    def put(unit: Any, rows: jax.Array | None, new: Any) -> Any:
        if rows is None:
            return new
        return jax.tree.map(lambda stack, values: stack.at[rows].set(values, mode="drop"), unit, new)

    return tree | {name: put(tree[name], rows, selected[name]) for name, rows in selection.items()}


def by_rows(
    inner: optax.GradientTransformation, has_rows: Callable[[str], bool]
) -> optax.GradientTransformation:
    """Gives each unit, and each row of those that have rows, a state of its own.

    So `select` and `put_back` serve for the state too, and a row that sits a step out does not count it.
    """

    def each(function: Any, name: str) -> Any:
        return jax.vmap(function) if has_rows(name) else function

    def init(params: Any) -> StackedParams:
        return {name: each(inner.init, name)(unit) for name, unit in params.items()}

    def update(updates: Any, state: Any, params: Any = None) -> tuple[StackedParams, StackedParams]:
        found = {name: each(inner.update, name)(updates[name], state[name]) for name in updates}
        return {name: own[0] for name, own in found.items()}, {name: own[1] for name, own in found.items()}

    return optax.GradientTransformation(init, update)


def _take(unit: Any, rows: jax.Array) -> Any:
    def take() -> Any:
        return jax.tree.map(lambda stack: stack.at[rows].get(mode="clip"), unit)

    def take_now() -> Any:
        return jax.lax.cond(rows[0] >= 0, take, lambda: optax.tree.zeros_like(jax.eval_shape(take)))

    # On a CPU, XLA fuses the read of one row into each of its readers, and must then copy all tasks' rows
    # before it can write that one. It removes optimisation barriers first, but never fuses through a branch.
    return jax.lax.platform_dependent(cpu=take_now, default=take) if len(rows) == 1 else take()
