"""The LSTM: input projections hoisted out of the scan, both directions in one scan, its own gradient.

The scan in this file is the CPU's. `stacked_lstm.py` has the accelerators', and `cudnn.py` calls cuDNN's.
Inside this file arrays are time-major: L positions, N rows, H units. Gates are ordered i, f, g, o.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mtl_jax.layers import cudnn, stacked_lstm
from mtl_jax.layers.native import native
from mtl_jax.layers.packing import Packing, capacity, move_rows
from mtl_jax.layers.products import kernel_gradient, product, project
from mtl_jax.layers.stacked_lstm import Arrays
from mtl_jax.system.kernels import current_kernels


class BiLSTM(nn.Module):
    """Turns inputs [..., L, D] into states [..., L, 2H]. Padding is on the right, and its states are 0.

    >>> layer = BiLSTM(hidden_size=8)
    >>> inputs, mask = jnp.ones((2, 5, 3)), jnp.ones((2, 5), bool)
    >>> layer.apply(layer.init(jax.random.key(0), inputs, mask), inputs, mask).shape
    (2, 5, 16)
    """

    hidden_size: int
    bidirectional: bool = True  # If not, only the forward direction runs and the output is [..., L, H].
    dtype: Any = jnp.float32  # Of the matrix products. The cell state is always float32 or wider.

    @nn.compact
    def __call__(self, inputs: jax.Array, mask: jax.Array) -> jax.Array:
        chex.assert_shape(mask, inputs.shape[:-1])
        *rows, length, width = inputs.shape
        size, names = self.hidden_size, ("forward", "reverse")[: 1 + self.bidirectional]
        directions = [
            (
                self.param(f"{name}_input", _uniform, (width, 4 * size)),
                self.param(f"{name}_recurrent", _uniform, (size, 4 * size)),
                self.param(f"{name}_bias", _open_forget_gate, (4 * size,)),
            )
            for name in names
        ]
        tokens = None if current_kernels().few_launches else capacity(mask)
        inputs, mask = jnp.reshape(inputs, (-1, length, width)), jnp.reshape(mask, (-1, length))
        if current_kernels().portable:
            states = _portable(inputs, mask, directions)
        elif current_kernels().cudnn_lstm:
            states = cudnn.lstm(inputs, mask.astype(bool), directions)
        elif tokens:
            states = _packed(inputs, mask.astype(bool), directions, self.dtype, tokens)
        else:
            states = _by_scan(inputs, mask, directions, self.dtype)
        return states.reshape(*rows, length, states.shape[-1])


def _by_scan(
    inputs: jax.Array, mask: jax.Array, directions: Sequence[cudnn.Direction], dtype: Any
) -> jax.Array:
    """inputs [N, L, D] and mask [N, L] give states [N, L, directions · H]."""
    (_, length, width), (input_kernels, kernels, biases) = inputs.shape, zip(*directions, strict=True)
    flat = inputs.swapaxes(0, 1).reshape(-1, width)
    real = mask.astype(biases[0].dtype).T[..., None]
    projections = [
        project(flat, kernel, dtype).astype(real.dtype).reshape(length, -1, kernel.shape[1])
        for kernel in input_kernels
    ]
    scan = stacked_lstm.recur if current_kernels().few_launches else recur
    states = scan(projections, [kernel.astype(dtype) for kernel in kernels], list(biases), real)
    return jnp.concatenate(states, axis=-1).swapaxes(0, 1)


@native("lstm")
def _portable(inputs: jax.Array, mask: jax.Array, directions: Sequence[cudnn.Direction]) -> jax.Array:
    return _by_scan(inputs, mask, directions, jnp.float32)


def _packed(
    inputs: jax.Array, mask: jax.Array, directions: Sequence[cudnn.Direction], dtype: Any, tokens: int
) -> jax.Array:
    """Returns what `_by_scan` does, but projects only the real tokens.

    The rows are taken from the longest down. So a position's real tokens come first, and the next position's
    can follow them at once in one table [C, 4H]. N spare rows let the last position read N like any other.
    """
    rows, length, _ = inputs.shape
    input_kernels, kernels, biases = zip(*directions, strict=True)
    order, counts = jnp.argsort(-mask.sum(1)), mask.sum(0)
    ranks, starts = jnp.argsort(order), jnp.cumsum(counts) - counts
    packing = Packing.of(mask, tokens + rows, starts[None] + ranks[:, None])
    flat, real = packing.pack(inputs), jnp.asarray(mask)[order].astype(biases[0].dtype).T[..., None]
    projections = [project(flat, kernel, dtype).astype(real.dtype) for kernel in input_kernels]
    row, position = packing.sources // length, packing.sources % length
    layout = _Layout(starts.astype(jnp.uint32), position, ranks.at[row].get(mode="clip"))
    states = recur(projections, [kernel.astype(dtype) for kernel in kernels], list(biases), real, layout)
    to_rows = (jnp.arange(length)[None] * rows + ranks[:, None]).ravel()
    to_positions = (order[None] * length + jnp.arange(length)[:, None]).ravel()
    moved = [move_rows(state.reshape(-1, state.shape[-1]), to_rows, to_positions) for state in states]
    return jnp.concatenate(moved, axis=-1).reshape(rows, length, -1)


def _uniform(key: jax.Array, shape: tuple[int, int]) -> jax.Array:
    bound = shape[0] ** -0.5
    return jax.random.uniform(key, shape, minval=-bound, maxval=bound)


def _open_forget_gate(key: jax.Array, shape: tuple[int]) -> jax.Array:
    return jnp.repeat(jnp.array([0.0, 1.0, 0.0, 0.0]), shape[0] // 4)


def _activate(logits: jax.Array) -> jax.Array:
    """All four gates in one kernel, since sigmoid(x) = tanh(x / 2) / 2 + 1 / 2."""
    scale = np.repeat(np.array([0.5, 0.5, 1, 0.5], logits.dtype), logits.shape[-1] // 4)[None]
    return jnp.tanh(logits * scale) * scale + (1 - scale)


class _Layout(NamedTuple):
    """Says where the tokens of a packed table [C, 4H] belong among the padded states."""

    starts: jax.Array  # [L]: each position's first row in it.
    positions: jax.Array  # [C]: where its rows' tokens are among the states.
    rows: jax.Array  # [C]


@jax.custom_vjp
def recur(
    projections: Arrays, kernels: Arrays, biases: Arrays, real: jax.Array, layout: _Layout | None = None
) -> Arrays:
    """Projections [L, N, 4H], kernels [H, 4H], biases [4H] and real [L, N, 1] give states [L, N, H].

    With a layout, the projections are packed, [C, 4H].
    """
    return _recur_forward(projections, kernels, biases, real, layout)[0]


def _walk(step: Callable[..., Any], carries: list[Any], length: int, backwards: bool = False) -> list[Any]:
    """One scan for all directions, of `step(direction, position, following position, *carry)`."""

    def body(carries: list[Any], count: jax.Array) -> Any:
        moves = [(count, count + 1), (length - 1 - count, length - 2 - count)]
        return [step(way, *moves[way ^ backwards], *carry) for way, carry in enumerate(carries)], None

    return lax.scan(body, carries, jnp.arange(length, dtype=jnp.uint32))[0]


def _read(table: jax.Array, at: int | jax.Array) -> jax.Array:
    return lax.dynamic_index_in_dim(table, at, 0, keepdims=False)


def _write(table: jax.Array, at: jax.Array, row: jax.Array) -> jax.Array:
    return lax.dynamic_update_index_in_dim(table, row, at, 0)


def _table_access(real: jax.Array, layout: _Layout | None) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`read(table, position)` and `write(table, position, new, old)`, of [N, 4H]."""
    if layout is None:
        return _read, lambda table, at, new, old: _write(table, at, new)

    def read(table: jax.Array, at: Any) -> jax.Array:
        return lax.dynamic_slice_in_dim(table, _read(layout.starts, at), real.shape[1])

    def write(table: jax.Array, at: jax.Array, new: jax.Array, old: jax.Array) -> jax.Array:
        """Writes only the rows that have not ended, since the rest belong to later positions."""
        merged = jnp.where(_read(real, at) > 0, new, old)
        return lax.dynamic_update_slice_in_dim(table, merged, _read(layout.starts, at), 0)

    return read, write


def _recur_forward(
    projections: Arrays, kernels: Arrays, biases: Arrays, real: jax.Array, layout: _Layout | None
) -> Any:
    """One table holds the projections, then the gates, and at last the logits' gradients."""
    read, write = _table_access(real, layout)

    def step(way: int, at: jax.Array, _: jax.Array, *carry: jax.Array) -> Any:
        state, cell, table, cells, states = carry
        projected = read(table, at)
        recurrent = product("nh,hg->ng", state, kernels[way], kernels[way].dtype).astype(real.dtype)
        logits = projected + biases[way][None] + recurrent
        gates = _activate(logits)
        table = write(table, at, gates, projected)
        i, f, g, o = jnp.split(gates, 4, axis=-1)
        new_cell = (f * cell + i * g) * _read(real, at)  # A zero cell also zeroes the state.
        state = o * jnp.tanh(new_cell)
        return state, new_cell, table, _write(cells, at, cell), _write(states, at, state)

    zeros = jnp.zeros((*real.shape[:2], len(kernels[0])), real.dtype)
    start = [(zeros[0], zeros[0], table, zeros, zeros) for table in projections]
    *_, gates, cells, states = map(list, zip(*_walk(step, start, real.shape[0]), strict=True))
    return states, (states, gates, cells, kernels, real, layout)


def _recur_backward(residuals: Any, d_states: Arrays) -> Any:
    """The scan computes only what depends on order. Weight gradients are one product each, after it."""
    states, tables, cells, kernels, real, layout = residuals
    read, write = _table_access(real, layout)
    dtype = kernels[0].dtype

    def step(way: int, at: jax.Array, following: jax.Array, *carry: jax.Array) -> Any:
        d_state, d_cell, gates, table = carry
        (i, f, g, o), cell = jnp.split(gates, 4, axis=-1), _read(cells[way], at)
        squashed = jnp.tanh(f * cell + i * g)
        d_state = (d_state + _read(d_states[way], at)) * _read(real, at)
        d_cell = d_cell * _read(real, at) + d_state * o * (1 - squashed**2)
        d_gates = [
            d_cell * g * i * (1 - i),
            d_cell * cell * f * (1 - f),
            d_cell * i * (1 - g**2),
            d_state * squashed * o * (1 - o),
        ]
        d_logits = jnp.concatenate(d_gates, axis=-1)
        table = write(table, at, d_logits, gates)
        # With the kernel on the left, the library need not rearrange it anew at each position.
        d_state = lax.optimization_barrier(product("hg,gn->hn", kernels[way], d_logits.T, dtype)).T
        return d_state.astype(real.dtype), d_cell * f, read(table, following), table

    zeros = jnp.zeros_like(states[0][0])
    start = [
        (zeros, zeros, read(table, 0 if way else len(real) - 1), table) for way, table in enumerate(tables)
    ]
    d_logits = [carry[-1] for carry in _walk(step, start, len(real), backwards=True)]
    flat = functools.partial(lax.collapse, start_dimension=0, stop_dimension=-1)
    d_kernels = [
        kernel_gradient(flat(_previous(states[way], bool(way), layout)), flat(table), dtype).astype(dtype)
        for way, table in enumerate(d_logits)
    ]
    return d_logits, d_kernels, [flat(table).sum(0) for table in d_logits], jnp.zeros_like(real), None


def _previous(states: jax.Array, reverse: bool, layout: _Layout | None) -> jax.Array:
    """Returns, for each of the table's rows, the previous state, from which its logits were computed."""
    shift = (-1, 1, 0) if reverse else (1, -1, 0)
    previous = lax.pad(states, states.dtype.type(0), [shift, (0, 0, 0), (0, 0, 0)])
    return previous if layout is None else previous[layout.positions, layout.rows]


recur.defvjp(_recur_forward, _recur_backward)
