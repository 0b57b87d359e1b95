"""The rules for matrix products, and for the layers that ONNX has as operations of their own."""

import math
from typing import Any

import numpy as np
import onnx

from mtl_jax.layers.native import NATIVE
from mtl_jax.shipping.translation.quantising import quantised_product
from mtl_jax.shipping.translation.translator import Translator, Untranslatable, Value, rule

_GATES = [0, 3, 1, 2]  # ONNX's order, i o f c, among our i f g o.


@rule("dot_general")
def _product(
    to: Translator, aval: Any, left: Value, right: Value, *, dimension_numbers: Any, precision: Any, **_: Any
) -> str:
    """Every product becomes a `MatMul`, which has the fast kernels."""
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    rows = [axis for axis in range(len(left.shape)) if axis not in (*left_summed, *left_batch)]
    columns = [axis for axis in range(len(right.shape)) if axis not in (*right_summed, *right_batch)]

    def arranged(value: Value, batch: Any, first: Any, second: Any) -> tuple[list[int], list[Any]]:
        sizes = [math.prod(value.shape[axis] for axis in axes) for axes in (first, second)]
        return [*batch, *first, *second], [*(value.shape[axis] for axis in batch), *sizes]

    def matrices(value: Value, order: list[int], shape: list[Any]) -> str:
        if value.array is not None:
            return to.graph.constant(value.array.transpose(order).reshape(shape), np.float32)
        name = to.transpose(
            to.name(value) if value.dtype.kind == "f" else to.cast(to.name(value), float), order
        )
        return name if shape == [value.shape[axis] for axis in order] else to.reshape(name, shape)

    first = matrices(left, *arranged(left, left_batch, rows, left_summed))
    order, shape = arranged(right, right_batch, right_summed, columns)
    name = None
    if right.array is not None and not right_batch and precision is None:
        name = quantised_product(to, first, right.array.transpose(order).reshape(shape))
    name = name or to.graph.op("MatMul", first, matrices(right, order, shape))
    name = name if len(rows) == len(columns) == 1 else to.reshape(name, aval.shape)
    return name if aval.dtype.kind == "f" else to.cast(name, aval.dtype)


@rule(f"{NATIVE}gelu")
def _gelu(to: Translator, aval: Any, values: Value) -> str:
    return to.graph.op("Gelu", to.name(values))


@rule(f"{NATIVE}softmax")
def _softmax(to: Translator, aval: Any, scores: Value) -> str:
    return to.graph.op("Softmax", to.name(scores), axis=-1)


@rule(f"{NATIVE}layer_norm")
def _layer_norm(to: Translator, aval: Any, values: Value, scale: Value, bias: Value, epsilon: Value) -> str:
    inputs = map(to.name, (values, scale, bias))
    return to.graph.op("LayerNormalization", *inputs, axis=-1, epsilon=float(epsilon.source))


@rule(f"{NATIVE}lstm")
def _lstm(to: Translator, aval: Any, inputs: Value, mask: Value, *weights: Value) -> str:
    """inputs [N, L, D] and mask [N, L] give states [N, L, directions · H]."""
    if any(weight.array is None for weight in weights):
        raise Untranslatable("an LSTM whose weights depend on the text")

    def stacked(part: int) -> np.ndarray:
        """Returns each direction's kernel or bias as [directions, 4H, ...], with ONNX's order of gates."""
        arrays = np.stack([np.asarray(weight.array).T for weight in weights[part::3]])
        return arrays.reshape(len(arrays), 4, -1, *arrays.shape[2:])[:, _GATES].reshape(arrays.shape)

    graph, (kernels, recurrent, biases) = to.graph, map(stacked, range(3))
    constants = map(graph.constant, (kernels, recurrent, np.concatenate([biases, 0 * biases], axis=1)))
    lengths = graph.op("ReduceSum", to.cast(to.name(mask), int), to.shape([1]), keepdims=0)
    states = graph.op(  # [L, directions, N, H], with 0 past a row's length.
        "LSTM",
        to.transpose(to.name(inputs), [1, 0, 2]),
        *constants,
        graph.op("Cast", lengths, to=onnx.TensorProto.INT32),
        hidden_size=recurrent.shape[-1],
        direction="bidirectional" if len(kernels) == 2 else "forward",
    )
    return to.reshape(to.transpose(states, [2, 0, 1, 3]), aval.shape)
