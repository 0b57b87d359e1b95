"""An ONNX graph under construction. Equal nodes and constants are made once, and unused ones are dropped."""

import collections
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 20, 9


def stored_type(dtype: Any) -> np.dtype:
    """Returns the type in which the graph holds a JAX type. ONNX Runtime has few kernels for the others."""
    return np.dtype({"b": bool, "i": np.int64, "u": np.int64}.get(np.dtype(dtype).kind, np.float32))


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(stored_type(dtype))


def described(name: str, dtype: Any, shape: Sequence[Any]) -> onnx.ValueInfoProto:
    """Returns the description of a graph's input or output. A symbolic size goes by its text."""
    sizes = [size if isinstance(size, int) else str(size) for size in shape]
    return helper.make_tensor_value_info(name, element_type(dtype), sizes)


class Graph:
    """The nodes of a graph, or of the body of a loop or branch, which may read those of its `parent`."""

    def __init__(self, parent: "Graph | None" = None) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._made: collections.ChainMap[Any, list[str]] = (
            parent._made.new_child() if parent else collections.ChainMap()
        )
        self._constants: dict[str, np.ndarray] = parent._constants if parent else {}
        self._numbers: Iterator[int] = parent._numbers if parent else itertools.count()
        self._is_body = parent is not None

    def new_name(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"

    def constant(self, value: Any, dtype: Any = None) -> str:
        """Returns the name of a constant, in `dtype` or else in its `stored_type`."""
        array = np.asarray(value, dtype or stored_type(np.asarray(value).dtype), order="C")
        digest = hashlib.sha256(repr((array.dtype, array.shape)).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
        self._constants.setdefault(name := f"c_{digest.hexdigest()[:24]}", array)
        return name

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """Returns the name of the one result of an ONNX operation."""
        return self.ops(kind, inputs, 1, **attributes)[0]

    def ops(self, kind: str, inputs: Sequence[str], results: int, **attributes: Any) -> list[str]:
        """Returns the names of the results of an ONNX operation."""
        node = helper.make_node(kind, inputs, [""] * results, **attributes)
        if (key := node.SerializeToString()) not in self._made:
            node.output[:] = self._made[key] = [self.new_name(kind) for _ in range(results)]
            self._nodes.append(node)
        return self._made[key]

    def finished(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[tuple[str, onnx.ValueInfoProto]]
    ) -> onnx.GraphProto:
        """Returns the graph in which each of `outputs` describes the result with the name before it."""
        nodes = [helper.make_node("Identity", [name], [output.name]) for name, output in outputs]
        needed = {name for name, _ in outputs}
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(_names_read(node))
        constants = [] if self._is_body else sorted(needed & self._constants.keys())
        tensors = [numpy_helper.from_array(self._constants[name], name) for name in constants]
        return helper.make_graph(
            nodes[::-1], self.new_name("graph"), inputs, [info for _, info in outputs], tensors
        )


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _names_read(inner)
