"""Stores large weights in 8 bits, with a scale for each output or row, and multiplies in integers."""

import numpy as np
import onnx

from mtl_jax.shipping.translation.translator import Translator, Value

_NARROWEST, _FEWEST_ROWS, _NARROWEST_ROWS = 64, 1000, 16  # Smaller weights would save nothing.
# AVX2 adds two products of 255 and a weight in 16 bits, which larger weights would overflow.
_LARGEST_FACTOR = 64


def quantised_product(to: Translator, rows: str, kernel: np.ndarray) -> str | None:
    """Returns the product of rows [N, I] and a kernel [I, O] in 8 bits, or None if it stays as it is.

    Each row has a scale of its own. With ONNX's usual one for all rows, a text's answer would depend on the
    others in its batch.
    """
    if not to.int8 or min(kernel.shape) < _NARROWEST:
        return None
    op, constant = to.graph.op, to.graph.constant
    integers, scales = _in_8_bits(kernel, 0, _LARGEST_FACTOR)
    largest = op("ReduceMax", op("Abs", rows), to.shape([1]))
    largest = op("Max", largest, constant(1e-20))
    middle = constant(128, np.uint8)
    quantised = op("QuantizeLinear", op("Div", rows, largest), constant(1 / 127), middle)
    summed = op("MatMulInteger", quantised, constant(integers, np.int8), middle)
    return op(
        "Mul", op("Mul", op("Cast", summed, to=onnx.TensorProto.FLOAT), constant(scales[0] / 127)), largest
    )


def quantised_rows(to: Translator, table: Value, indices: str) -> str | None:
    """Returns the rows of an embedding table from 8 bits, or None if it is none or stays as it is."""
    if not to.int8 or table.array is None or table.dtype.kind != "f" or len(table.shape) != 2:
        return None
    if table.shape[0] < _FEWEST_ROWS or table.shape[1] < _NARROWEST_ROWS:
        return None
    op, constant = to.graph.op, to.graph.constant
    integers, scales = _in_8_bits(table.array, 1, 127)
    rows = op("Cast", op("Gather", constant(integers, np.int8), indices), to=onnx.TensorProto.FLOAT)
    return op("Mul", rows, op("Gather", constant(scales), indices))


def _in_8_bits(weights: np.ndarray, axis: int, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns integers up to `largest`, and the scale of each line along `axis`."""
    scales = np.maximum(np.abs(weights).max(axis, keepdims=True), 1e-20) / largest
    return np.rint(weights / scales).astype(np.int8), scales.astype(np.float32)
