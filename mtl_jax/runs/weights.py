"""An export's variables, as safetensors."""

from collections.abc import Collection
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from mtl_jax.layers.hashed_keys import hashed_key
from mtl_jax.models.base import TASKS
from mtl_jax.models.stacking import entry_of
from mtl_jax.runs.escaping import escape_keys, unescape_keys
from mtl_jax.runs.faults import damaged
from mtl_jax.runs.spec import Stage
from mtl_jax.runs.storage import Store


def weights_file(stage: int) -> str:
    return f"weights_{stage}.safetensors"


def flat_weights(variables: dict[str, Any]) -> dict[str, np.ndarray]:
    """Returns the variables by their paths, as the file and the exported functions have them."""
    flat = traverse_util.flatten_dict(escape_keys(variables), sep="/")
    return {name: np.ascontiguousarray(array) for name, array in flat.items()}


def nested_weights(weights: dict[str, Any]) -> dict[str, Any]:
    """Returns the Flax variables that `flat_weights` flattened."""
    return unescape_keys(traverse_util.unflatten_dict(weights, sep="/"))


def write_weights(store: Store, stage: int, variables: dict[str, Any]) -> None:
    store.write(weights_file(stage), safetensors.numpy.save(flat_weights(variables)))


def read_weights(store: Store, stage: int) -> dict[str, Any]:
    try:
        return nested_weights(safetensors.numpy.load(store.read(weights_file(stage))))
    except safetensors.SafetensorError as error:
        raise damaged(store / weights_file(stage), error, "Export the run again.") from None


def of_tasks(stage: Stage, variables: dict[str, Any], served: Collection[str]) -> dict[str, Any]:
    """Returns the variables without the other tasks' own parameters, unless a served task reads them."""
    stack, params = stage.stack, variables["params"]
    if TASKS not in params or params[TASKS].keys() <= set(served):
        return variables
    groups = {stage.layout.group_of[name] for name in served}
    read = {
        entry_of(name)
        for group in groups
        for name, by_row in stack.params_read(group).items()
        if stack.group_of(name) and not by_row
    }
    kept = {
        task: {entry: value for entry, value in entries.items() if task in served or entry in read}
        for task, entries in params[TASKS].items()
    }
    return variables | {
        "params": params | {TASKS: {task: entries for task, entries in kept.items() if entries}}
    }


def with_all_tasks(stage: Stage, variables: dict[str, Any]) -> dict[str, Any]:
    """Undoes `of_tasks` with zeros, which no served task reads, so that the tasks can be stacked."""
    params, stack, names = variables["params"], stage.stack, stage.layout.names
    if TASKS not in params or len({frozenset(params[TASKS].get(name, ())) for name in names}) == 1:
        return variables
    shapes = jax.eval_shape(lambda: stack.unstack(stack.init(hashed_key(0), {}), names))[TASKS]
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    filled = {
        name: {entry: value for entry, value in entries.items() if entry not in stage.model.training_only}
        | params[TASKS].get(name, {})
        for name, entries in zeros.items()
    }
    return variables | {"params": params | {TASKS: filled}}
