"""The rules for operations that move elements: reshaping, slicing, gathering and scattering."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mtl_jax.shipping.translation.quantising import quantised_rows
from mtl_jax.shipping.translation.translator import Translator, Untranslatable, Value, rule

_END = 2**62  # Beyond any axis.


@rule("dim_as_value")
def _size(to: Translator, aval: Any, *, dim: Any) -> str:
    return to.reshape(to.shape([dim]), ())


@rule("iota")
def _iota(to: Translator, aval: Any, *, dimension: int, **_: Any) -> Value:
    size, constant = aval.shape[dimension], to.graph.constant
    counted = to.graph.op("Range", constant(0), to.reshape(to.shape([size]), ()), constant(1))
    held = tuple(size if axis == dimension else 1 for axis in range(len(aval.shape)))
    return Value(to.reshape(to.cast(counted, aval.dtype), held), aval.shape, aval.dtype, held)


@rule("broadcast_in_dim")
def _broadcast(
    to: Translator, aval: Any, value: Value, *, broadcast_dimensions: Sequence[int], **_: Any
) -> Value:
    sizes = dict(zip(broadcast_dimensions, value.held, strict=False))
    held, source = tuple(sizes.get(axis, 1) for axis in range(len(aval.shape))), value.source
    if not isinstance(source, str):
        source = source.reshape(held)
    elif new := [axis for axis in range(len(held)) if axis not in sizes]:
        source = to.graph.op("Unsqueeze", source, to.shape(new))
    return Value(source, aval.shape, aval.dtype, held)


@rule("reshape")
def _reshape(to: Translator, aval: Any, value: Value, *, dimensions: Any, **_: Any) -> str:
    return to.reshape(to.transpose(to.name(value), dimensions or ()), aval.shape)


@rule("squeeze")
def _squeeze(to: Translator, aval: Any, value: Value, *, dimensions: Sequence[int]) -> str:
    return to.graph.op("Squeeze", to.name(value), to.shape(dimensions))


@rule("transpose")
def _transpose(to: Translator, aval: Any, value: Value, *, permutation: Sequence[int]) -> str:
    return to.transpose(to.name(value), permutation)


@rule("concatenate")
def _concatenate(to: Translator, aval: Any, *values: Value, dimension: int) -> str:
    return to.graph.op("Concat", *map(to.name, values), axis=dimension)


@rule("stack")
def _stack(to: Translator, aval: Any, *values: Value, axis: int) -> str:
    rows = (to.graph.op("Unsqueeze", to.name(value), to.shape([axis])) for value in values)
    return to.graph.op("Concat", *rows, axis=axis)


@rule("unstack")
def _unstack(to: Translator, aval: Any, value: Value, *, axis: int) -> list[str]:
    return [
        to.graph.op("Gather", to.name(value), to.graph.constant(at), axis=axis)
        for at in range(value.shape[axis])
    ]


@rule("split")
def _split(to: Translator, aval: Any, value: Value, *, sizes: Sequence[Any], axis: int) -> list[str]:
    return to.graph.ops("Split", [to.name(value), to.shape(sizes)], len(sizes), axis=axis)


@rule("rev")
def _reverse(to: Translator, aval: Any, value: Value, *, dimensions: Sequence[int]) -> str:
    back, ends = (to.shape([number] * len(dimensions)) for number in (-1, -_END))
    return to.graph.op("Slice", to.name(value), back, ends, to.shape(dimensions), back)


@rule("pad")
def _pad(to: Translator, aval: Any, value: Value, filler: Value, *, padding_config: Any) -> str:
    before, after, between = zip(*padding_config, strict=True)
    if any(between):
        raise Untranslatable("padding between elements")
    return to.graph.op("Pad", to.name(value), to.shape([*before, *after]), to.name(filler))


@rule("slice")
def _slice(
    to: Translator, aval: Any, value: Value, *, start_indices: Any, limit_indices: Any, strides: Any
) -> str:
    bounds = (start_indices, limit_indices, range(len(aval.shape)), strides or [1] * len(aval.shape))
    return to.graph.op("Slice", to.name(value), *map(to.shape, bounds))


@rule("dynamic_slice")
def _dynamic_slice(to: Translator, aval: Any, value: Value, *starts: Value, **_: Any) -> str:
    first = to.graph.op("Concat", *(to.reshape(to.name(start), [1]) for start in starts), axis=0)
    return _window(to, to.name(value), first, range(len(starts)), value.shape, aval.shape)


def _window(to: Translator, name: str, starts: str, axes: Sequence[int], whole: Any, sizes: Any) -> str:
    """Returns the part with these `sizes` from `starts` on, which move back if it would not fit."""
    starts = _clipped(to, starts, [whole[axis] - sizes[axis] for axis in axes])
    ends = to.graph.op("Add", starts, to.shape([sizes[axis] for axis in axes]))
    return to.graph.op("Slice", name, starts, ends, to.shape(axes))


def _clipped(to: Translator, indices: str, most: Sequence[Any]) -> str:
    return to.graph.op("Min", to.graph.op("Max", indices, to.graph.constant(0)), to.shape(most))


def _with_batches(to: Translator, indices: Value, batch_axes: Sequence[int]) -> str:
    """Returns indices [..., n] with their own positions along each of the `batch_axes` put first."""

    def joined(indices: jax.Array) -> jax.Array:
        shape = (*indices.shape[:-1], 1)
        return jnp.concatenate(
            [*(jax.lax.broadcasted_iota(indices.dtype, shape, axis) for axis in batch_axes), indices], -1
        )

    return to.name(to.call(joined, indices) if batch_axes else indices)


@rule("gather")
def _gather(
    to: Translator,
    aval: Any,
    value: Value,
    indices: Value,
    *,
    dimension_numbers: Any,
    slice_sizes: Any,
    **_: Any,
) -> str:
    """An index past the end reads the last element, whatever the mode. No model uses what it reads there."""
    numbers, whole = dimension_numbers, value.shape
    indexed = [*numbers.operand_batching_dims, *numbers.start_index_map]
    others = [axis for axis in range(len(whole)) if axis not in indexed]
    batch, dropped = indices.shape[:-1], {*numbers.collapsed_slice_dims, *numbers.operand_batching_dims}
    kept = [axis for axis in range(len(whole)) if axis not in dropped]
    name = to.name(value)
    if cut := [axis for axis in others if slice_sizes[axis] != whole[axis]]:
        name = _window(to, name, to.shape([0] * len(cut)), cut, whole, slice_sizes)
    if math.prod(batch) == 1 and not numbers.operand_batching_dims:
        starts = to.reshape(to.name(indices), [len(indexed)])
        return to.reshape(_window(to, name, starts, indexed, whole, slice_sizes), aval.shape)
    if any(slice_sizes[axis] != 1 for axis in indexed):
        raise Untranslatable("a gather of windows")
    at = _clipped(
        to,
        _with_batches(to, indices, numbers.start_indices_batching_dims),
        [whole[axis] - 1 for axis in indexed],
    )
    if len(indexed) == 1:
        at = to.graph.op("Squeeze", at, to.shape([-1]))
        taken = quantised_rows(to, value, at) if indexed == [0] and not cut else None
        name = taken or to.graph.op("Gather", to.transpose(name, indexed + others), at, axis=0)
    else:
        name = to.graph.op("GatherND", to.transpose(name, indexed + others), at)
    if kept != others:
        name = to.reshape(name, [*batch, *(slice_sizes[axis] for axis in kept)])
    places = [axis for axis in range(len(aval.shape)) if axis not in numbers.offset_dims] + list(
        numbers.offset_dims
    )
    return to.transpose(name, np.argsort(places).tolist())


@rule("scatter-add")
def _scatter_add(
    to: Translator,
    aval: Any,
    value: Value,
    indices: Value,
    updates: Value,
    *,
    dimension_numbers: Any,
    **_: Any,
) -> str:
    numbers = dimension_numbers
    if numbers.update_window_dims:
        raise Untranslatable("a scatter of windows")
    order = [*numbers.operand_batching_dims, *numbers.scatter_dims_to_operand_dims]
    at = _with_batches(to, indices, numbers.scatter_indices_batching_dims)
    added = to.graph.op(
        "ScatterND", to.transpose(to.name(value), order), at, to.name(updates), reduction="add"
    )
    return to.transpose(added, np.argsort(order).tolist())
