"""An export's parameters, as safetensors."""

from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from mtl_jax.errors import UserError
from mtl_jax.models.parts import Params
from mtl_jax.runs.storage import Store


def weights_file(member: int) -> str:
    return f"weights_{member}.safetensors"


def flat_weights(params: Params) -> dict[str, np.ndarray]:
    return {
        name: np.ascontiguousarray(array)
        for name, array in traverse_util.flatten_dict(params, sep="/").items()
    }


def nested_weights(weights: dict[str, Any]) -> Params:
    return traverse_util.unflatten_dict(weights, sep="/")


def write_weights(store: Store, member: int, params: Params) -> None:
    store.write(weights_file(member), safetensors.numpy.save(flat_weights(params)))


def read_weights(store: Store, member: int) -> Params:
    try:
        return nested_weights(safetensors.numpy.load(store.read(weights_file(member))))
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{store / weights_file(member)} is damaged ({error}). Export the run again."
        ) from None
