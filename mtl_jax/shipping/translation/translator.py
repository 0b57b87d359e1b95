"""Walks a jaxpr, works out what is constant, and hands each other equation to its rule."""

import ast
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from mtl_jax.layers.native import NATIVE
from mtl_jax.shipping.translation.graph import Graph, element_type

Shape = tuple[Any, ...]  # Each size is a number, or one of `jax.export`'s symbolic expressions.
Rule = Callable[
    ..., Any
]  # `rule(translator, result's aval, *values, **parameters)` gives a name or `Value`s.

RULES: dict[str, Rule] = {}
_CALLS = {  # The parameter that holds each one's jaxpr.
    **dict.fromkeys(("jit", "pjit", "checkpoint", "remat2"), "jaxpr"),
    **dict.fromkeys(("custom_jvp_call", "custom_vjp_call", "closed_call"), "call_jaxpr"),
    "custom_vmap_call": "call",
}
_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Pow: "Pow"}
_FUNCTIONS = {"floordiv": "Div", "mod": "Mod", "min": "Min", "max": "Max"}


class Untranslatable(Exception):
    """The function uses an operation, or a form of one, that has no rule. The message names it."""


def rule(*primitives: str) -> Callable[[Rule], Rule]:
    """Returns a decorator that makes a function the rule of these primitives."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """An array of the traced function: a constant, or the name of a node's result."""

    source: str | np.ndarray
    shape: Shape
    dtype: np.dtype
    # The shape that `source` has, if it still has to be broadcast. Most readers do that by themselves.
    compact: Shape | None = None

    @classmethod
    def of(cls, constant: Any, dtype: Any = None) -> "Value":
        array = np.asarray(constant, dtype)
        return cls(array, array.shape, array.dtype)

    @property
    def held(self) -> Shape:
        return self.shape if self.compact is None else self.compact

    @property
    def array(self) -> np.ndarray | None:
        """Its numbers, if they are all known."""
        if isinstance(self.source, str) or not is_static(self.shape):
            return None
        return np.broadcast_to(self.source, self.shape)


def is_static(shape: Sequence[Any]) -> bool:
    return not any(map(jax.export.is_symbolic_dim, shape))


@dataclasses.dataclass
class Translator:
    """Adds the nodes of traced functions to a graph.

    Attributes:
        graph: Where the nodes go.
        sizes: For each symbolic size, the name of a tensor [1] with its value.
        int8: Whether large weights are stored and multiplied in 8 bits.
    """

    graph: Graph
    sizes: Mapping[str, str]
    int8: bool = False

    def call(self, function: Callable[..., Any], *values: Value) -> Any:
        """Translates a JAX function of these values, and returns its tree of results as values."""
        arguments = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in values]
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        return jax.tree.unflatten(jax.tree.structure(shapes), self.run(jaxpr, values))

    def run(self, closed: Any, values: Sequence[Value]) -> list[Value]:
        """Translates a jaxpr, and returns its results."""
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        known = {
            var: Value.of(array, var.aval.dtype)
            for var, array in zip(jaxpr.constvars, constants, strict=True)
        }
        known.update(zip(jaxpr.invars, values, strict=True))

        def read(atom: Any) -> Value:
            aval = atom.aval
            return Value.of(atom.val, aval.dtype) if isinstance(atom, Literal) else known[atom]

        for equation in _needed(jaxpr):
            known.update(
                zip(
                    equation.outvars, self._translate(equation, list(map(read, equation.invars))), strict=True
                )
            )
        return list(map(read, jaxpr.outvars))

    def name(self, value: Value) -> str:
        """Returns the name of a tensor with the value's whole shape."""
        if value.held == value.shape:
            return self.compact_name(value)
        return self.graph.op("Expand", self.compact_name(value), self.shape(value.shape))

    def compact_name(self, value: Value) -> str:
        """Returns the name of a tensor that broadcasts to the value."""
        return value.source if isinstance(value.source, str) else self.graph.constant(value.source)

    def cast(self, name: str, dtype: Any) -> str:
        return self.graph.op("Cast", name, to=element_type(dtype))

    def shape(self, sizes: Sequence[Any]) -> str:
        """Returns the name of a vector of these sizes."""
        if is_static(sizes):
            return self.graph.constant(np.array(sizes, np.int64))
        parts = [self._size(ast.parse(str(size).replace("^", "**"), mode="eval").body) for size in sizes]
        return self.graph.op("Concat", *parts, axis=0)

    def reshape(self, name: str, shape: Sequence[Any]) -> str:
        if sum(map(jax.export.is_symbolic_dim, shape)) == 1:  # That one follows from the others.
            shape = [-1 if jax.export.is_symbolic_dim(size) else size for size in shape]
        return self.graph.op("Reshape", name, self.shape(shape), allowzero=int(0 in shape))

    def transpose(self, name: str, order: Sequence[int]) -> str:
        return name if list(order) == sorted(order) else self.graph.op("Transpose", name, perm=list(order))

    def _size(self, term: Any) -> str:
        if isinstance(term, ast.Name):
            return self.sizes[term.id]
        if isinstance(term, ast.Constant):
            return self.shape([term.value])
        if isinstance(term, ast.UnaryOp):
            return self.graph.op("Neg", self._size(term.operand))
        if isinstance(term, ast.BinOp):
            return self.graph.op(_ARITHMETIC[type(term.op)], self._size(term.left), self._size(term.right))
        return self.graph.op(_FUNCTIONS[term.func.id], *map(self._size, term.args))

    def _translate(self, equation: Any, values: list[Value]) -> list[Value]:
        primitive, parameters, avals = (
            equation.primitive.name,
            equation.params,
            [v.aval for v in equation.outvars],
        )
        if primitive in _CALLS:
            if not str(parameters.get("name")).startswith(NATIVE):
                return self.run(parameters[_CALLS[primitive]], values)
            primitive, parameters = parameters["name"], {}
        elif primitive not in _NEVER_FOLDED and _is_constant(values, avals):
            folded = equation.primitive.bind(*(value.array for value in values), **parameters)
            return list(map(Value.of, folded if equation.primitive.multiple_results else [folded]))
        if primitive not in RULES:
            raise Untranslatable(primitive)
        results = RULES[primitive](self, avals[0], *values, **parameters)
        return [
            result if isinstance(result, Value) else Value(result, aval.shape, aval.dtype)
            for result, aval in zip(results if isinstance(results, list) else [results], avals, strict=True)
        ]


# The first depends on a symbolic size, and the others' rules keep a constant without copying it.
_NEVER_FOLDED = ("dim_as_value", "broadcast_in_dim", "convert_element_type")


def _is_constant(inputs: list[Value], results: list[Any]) -> bool:
    return all(value.array is not None for value in inputs) and all(is_static(aval.shape) for aval in results)


def _needed(jaxpr: Any) -> list[Any]:
    """Returns the equations on which the results depend. The rest, such as a loss's terms, need no rule."""
    live, needed = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if live.intersection(map(id, equation.outvars)):
            live.update(map(id, equation.invars))
            needed.append(equation)
    return needed[::-1]
