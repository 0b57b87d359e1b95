"""The rules for loops."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from mtl_jax.shipping.translation.graph import Graph, described
from mtl_jax.shipping.translation.translator import Translator, Value, is_static, rule


@rule("scan")
def _scan(
    to: Translator,
    aval: Any,
    *values: Value,
    jaxpr: Any,
    num_consts: int,
    num_carry: int,
    length: Any,
    reverse: bool,
    **_: Any,
) -> list[Any]:
    constants, carries, inputs = (
        values[:num_consts],
        values[num_consts:][:num_carry],
        values[num_consts + num_carry :],
    )
    if (
        not inputs and len(jaxpr.out_avals) == num_carry and is_static([length])
    ):  # A `fori_loop` is written out.
        for _step in range(length):
            carries = tuple(to.run(jaxpr, [*constants, *carries]))
        return list(carries)
    body = dataclasses.replace(to, graph=Graph(to.graph))
    arguments = [
        Value(body.graph.new_name("step"), each.shape, each.dtype) for each in jaxpr.in_avals[num_consts:]
    ]
    results = body.run(jaxpr, [*constants, *arguments])
    graph = body.graph.finished(
        [described(str(value.source), value.dtype, value.shape) for value in arguments],
        [
            (body.name(value), described(body.graph.new_name("next"), value.dtype, value.shape))
            for value in results
        ],
    )
    directions = {"scan_input_directions": [int(reverse)] * len(inputs)}
    if outputs := len(results) - num_carry:
        directions["scan_output_directions"] = [int(reverse)] * outputs
    names = [to.name(value) for value in (*carries, *inputs)]
    return to.graph.ops("Scan", names, len(results), body=graph, num_scan_inputs=len(inputs), **directions)


@rule("cummax")
def _running_maximum(to: Translator, aval: Any, value: Value, *, axis: int, reverse: bool) -> Value:
    def by_scan(array: jax.Array) -> jax.Array:
        rows = jnp.moveaxis(array, axis, 0)
        running = jax.lax.scan(
            lambda most, row: (jnp.maximum(most, row),) * 2, rows.min(0), rows, reverse=reverse
        )
        return jnp.moveaxis(running[1], 0, axis)

    return to.call(by_scan, value)
