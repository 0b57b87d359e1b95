"""The LSTM's scan for accelerators: one product and one elementwise kernel a position, forward or backward.

The W directions are stacked, the reverse one flipped in time, so that one batched product serves both.
Arrays are time-major: L positions, N rows, H units. Gates are ordered i, f, g, o.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from mtl_jax.system.kernels import UNROLL

Arrays = Sequence[jax.Array]  # One per direction: forward, then reverse.


def recur(projections: Arrays, kernels: Arrays, biases: Arrays, real: jax.Array) -> Arrays:
    """Projections [L, N, 4H], kernels [H, 4H], biases [4H] and real [L, N, 1] give states [L, N, H]."""

    def stack(arrays: Arrays) -> jax.Array:
        return jnp.stack([array[::-1] if way else array for way, array in enumerate(arrays)], axis=1)

    drive = stack([projected + bias[None, None] for projected, bias in zip(projections, biases, strict=True)])
    states = _scan(drive, jnp.stack(list(kernels)), stack([real] * len(kernels)))
    return [states[::-1, way] if way else states[:, way] for way in range(len(kernels))]


def _unrolling(length: Any) -> int:
    return 1 if jax.export.is_symbolic_dim(length) else UNROLL


@jax.custom_vjp
def _scan(drive: jax.Array, kernel: jax.Array, real: jax.Array) -> jax.Array:
    """drive [L, W, N, 4H], kernel [W, H, 4H] and real [L, W, N, 1] give states [L, W, N, H]."""
    return _forward(drive, kernel, real)[0]


def _gates(logits: jax.Array) -> tuple[jax.Array, ...]:
    i, f, g, o = jnp.split(logits, 4, axis=-1)
    return jax.nn.sigmoid(i), jax.nn.sigmoid(f), jnp.tanh(g), jax.nn.sigmoid(o)


def _product(equation: str, values: jax.Array, operand: jax.Array) -> jax.Array:
    """Multiplies in the type of `operand`, and sums in that of `values`."""
    return jnp.einsum(equation, values.astype(operand.dtype), operand, preferred_element_type=values.dtype)


def _before(array: jax.Array) -> jax.Array:
    return jnp.concatenate([jnp.zeros_like(array[:1]), array[:-1]])


def _forward(drive: jax.Array, kernel: jax.Array, real: jax.Array) -> Any:
    def step(carry: tuple[jax.Array, jax.Array], inputs: tuple[jax.Array, jax.Array]) -> Any:
        (state, cell), (drive, real) = carry, inputs
        i, f, g, o = _gates(drive + _product("wnh,whg->wng", state, kernel))
        cell = (f * cell + i * g) * real  # A zero cell also zeroes the state.
        state = o * jnp.tanh(cell)
        return (state, cell), (state, cell)

    zeros = jnp.zeros((*drive.shape[1:3], kernel.shape[1]), drive.dtype)
    states, cells = lax.scan(step, (zeros, zeros), (drive, real), unroll=_unrolling(drive.shape[0]))[1]
    return states, (drive, kernel, real, states, cells)


def _backward(residuals: Any, d_states: jax.Array) -> Any:
    """The gates are recomputed for all positions at once, which leaves the scan only multiplying."""
    drive, kernel, real, states, cells = residuals
    earlier, squashed = _before(states), jnp.tanh(cells)
    i, f, g, o = _gates(drive + _product("lwnh,whg->lwng", earlier, kernel))
    slopes = [g * i * (1 - i), _before(cells) * f * (1 - f), i * (1 - g**2), squashed * o * (1 - o)]

    def step(carry: tuple[jax.Array, jax.Array], inputs: tuple[jax.Array, ...]) -> Any:
        (d_state, d_cell), (d_output, to_cell, to_logits, kept) = carry, inputs
        d_state += d_output
        d_cell += d_state * to_cell
        d_logits = jnp.concatenate([d_cell, d_cell, d_cell, d_state], axis=-1) * to_logits
        return (_product("wng,whg->wnh", d_logits, kernel), d_cell * kept), d_logits

    factors = (d_states, o * (1 - squashed**2), jnp.concatenate(slopes, axis=-1) * real, f * real)
    zeros = jnp.zeros_like(states[0])
    d_logits = lax.scan(step, (zeros, zeros), factors, reverse=True, unroll=_unrolling(drive.shape[0]))[1]
    d_kernel = _product("lwng,lwnh->whg", d_logits, earlier.astype(kernel.dtype))
    return d_logits, d_kernel.astype(kernel.dtype), jnp.zeros_like(real)


_scan.defvjp(_forward, _backward)
