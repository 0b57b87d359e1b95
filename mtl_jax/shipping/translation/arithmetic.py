"""The rules for operations on each element, and for reductions."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from mtl_jax.shipping.translation.graph import stored_type
from mtl_jax.shipping.translation.translator import Translator, Untranslatable, Value, rule

_SAME = {
    **{
        name: name.title()
        for name in ("abs", "add", "cos", "div", "erf", "exp", "floor", "log", "max", "min")
    },
    **{name: name.title() for name in ("mul", "neg", "pow", "sign", "sin", "sqrt", "sub", "tanh")},
    **{"add_any": "Add", "logistic": "Sigmoid", "eq": "Equal", "lt": "Less", "gt": "Greater"},
    **{"le": "LessOrEqual", "ge": "GreaterOrEqual"},
}
_IN_OTHER_WORDS = {
    "ne": lambda a, b: ~(a == b),
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / jnp.sqrt(x),
    "log1p": lambda x: jnp.log(1 + x),
    "expm1": lambda x: jnp.exp(x) - 1,
    "is_finite": lambda x: abs(x) < np.inf,
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
_REDUCTIONS |= {"reduce_prod": "ReduceProd", "reduce_or": "ReduceMax", "reduce_and": "ReduceMin"}


def _result(name: str, aval: Any, values: Sequence[Value]) -> Value:
    """Returns the result of an operation on compact values, which is only as large as they are together."""
    shapes = [value.held for value in values if value.held] or [(1,) * len(aval.shape)]
    held = tuple(next((size for size in sizes if size != 1), 1) for sizes in zip(*shapes, strict=True))
    return Value(name, aval.shape, aval.dtype, held if any(value.held for value in values) else ())


def _elementwise(kind: str, to: Translator, aval: Any, *values: Value, **_: Any) -> Value:
    names = [to.compact_name(value) for value in values]
    if values[0].dtype == bool and kind != "Equal":
        names = [to.cast(name, int) for name in names]
    name = to.graph.op(kind, *names)
    if aval.dtype == bool and kind in ("Max", "Min", "Mul", "Add"):
        name = to.cast(name, bool)
    elif aval.dtype.kind == "u":  # It wraps round, as the keys of TF-IDF's terms rely on.
        name = to.graph.op("BitwiseAnd", name, to.graph.constant(np.iinfo(aval.dtype).max))
    return _result(name, aval, values)


def _logical(kind: str, to: Translator, aval: Any, *values: Value) -> Value:
    kind = kind if aval.dtype == bool else f"Bitwise{kind}"
    return _result(to.graph.op(kind, *map(to.compact_name, values)), aval, values)


def _reworded(function: Any, to: Translator, aval: Any, *values: Value, **_: Any) -> Value:
    return to.call(function, *values)


def _reduction(kind: str, to: Translator, aval: Any, value: Value, *, axes: Sequence[int], **_: Any) -> str:
    name = to.cast(to.name(value), int) if value.dtype == bool else to.name(value)
    name = to.graph.op(kind, name, to.shape(axes), keepdims=0, noop_with_empty_axes=1)
    return to.cast(name, bool) if value.dtype == bool else name


_TABLES: list[tuple[dict[str, Any], Callable[..., Any]]] = [
    (_SAME, _elementwise),
    ({name: name.title() for name in ("and", "or", "xor", "not")}, _logical),
    (_IN_OTHER_WORDS, _reworded),
    (_REDUCTIONS, _reduction),
]
for _table, _function in _TABLES:
    for _primitive, _meaning in _table.items():
        rule(_primitive)(functools.partial(_function, _meaning))


@rule("stop_gradient", "copy", "name", "reduce_precision")
def _unchanged(to: Translator, aval: Any, value: Value, **_: Any) -> Value:
    return value


@rule("convert_element_type")
def _convert(to: Translator, aval: Any, value: Value, **_: Any) -> Value:
    if not isinstance(value.source, str):
        return dataclasses.replace(
            value, source=value.source.astype(aval.dtype, copy=False), dtype=aval.dtype
        )
    same = stored_type(value.dtype) == stored_type(aval.dtype)
    return dataclasses.replace(
        value, source=value.source if same else to.cast(value.source, aval.dtype), dtype=aval.dtype
    )


@rule("rem")
def _remainder(to: Translator, aval: Any, value: Value, divisor: Value) -> Value:
    name = to.graph.op("Mod", to.compact_name(value), to.compact_name(divisor), fmod=1)
    return _result(name, aval, [value, divisor])


@rule("integer_pow")
def _power(to: Translator, aval: Any, value: Value, *, y: int) -> Value:
    return _elementwise("Pow", to, aval, value, Value.of(y, value.dtype))


@rule("select_n")
def _select(to: Translator, aval: Any, which: Value, *cases: Value) -> Value:
    if which.dtype != bool or len(cases) != 2:
        raise Untranslatable("a choice among more than two arrays")
    if aval.dtype == bool:
        return to.call(lambda which, no, yes: (which & yes) | (~which & no), which, *cases)
    return _result(to.graph.op("Where", *map(to.compact_name, (which, *cases[::-1]))), aval, [which, *cases])


@rule("argmax")
def _argmax(to: Translator, aval: Any, value: Value, *, axes: Sequence[int], **_: Any) -> str:
    name = to.name(value) if value.dtype.kind == "f" else to.cast(to.name(value), float)
    return to.graph.op("ArgMax", name, axis=axes[0], keepdims=0)


@rule("cumsum")
def _running_sum(to: Translator, aval: Any, value: Value, *, axis: int, reverse: bool) -> str:
    return to.graph.op("CumSum", to.name(value), to.graph.constant(axis), reverse=int(reverse))


@rule("sort")
def _sort(to: Translator, aval: Any, *values: Value, dimension: int, **_: Any) -> str:
    if len(values) > 1:
        raise Untranslatable("a sort of several arrays together")
    count = to.shape([aval.shape[dimension]])
    return to.graph.ops("TopK", [to.name(values[0]), count], 2, axis=dimension, largest=0)[0]
