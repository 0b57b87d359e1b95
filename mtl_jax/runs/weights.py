"""An export's variables, as safetensors."""

from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from mtl_jax.runs.escaping import escape_keys, unescape_keys
from mtl_jax.runs.faults import damaged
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
