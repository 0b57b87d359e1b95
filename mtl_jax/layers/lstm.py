"""The LSTM: input projections hoisted out of the scan, both directions in one scan, its own gradient.

Inside this file arrays are time-major: L positions, N rows, H units. Gates are ordered i, f, g, o.
"""

import functools
from collections.abc import Sequence
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Arrays = Sequence[jax.Array]  # One per direction: forward, then reverse.


class BiLSTM(nn.Module):
    """[..., L, D] to [..., L, 2H]. Rows are padded on the right, and padded outputs are zero.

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
        inputs = jnp.asarray(inputs, self.dtype).reshape(-1, length, width).swapaxes(0, 1).reshape(-1, width)
        projections, kernels, biases = [], [], []
        for name in names:
            input_kernel = self.param(f"{name}_input", _uniform, (width, 4 * size))
            projections.append((inputs @ input_kernel.astype(self.dtype)).reshape(length, -1, 4 * size))
            kernels.append(self.param(f"{name}_recurrent", _uniform, (size, 4 * size)).astype(self.dtype))
            biases.append(self.param(f"{name}_bias", _open_forget_gate, (4 * size,)))
        real = jnp.asarray(mask, biases[0].dtype).reshape(-1, length).T[..., None]
        states = jnp.concatenate(recur(projections, kernels, biases, real), axis=-1)
        return states.swapaxes(0, 1).reshape(*rows, length, states.shape[-1])


def _uniform(key: jax.Array, shape: tuple[int, int]) -> jax.Array:
    bound = shape[0] ** -0.5
    return jax.random.uniform(key, shape, minval=-bound, maxval=bound)


def _open_forget_gate(key: jax.Array, shape: tuple[int]) -> jax.Array:
    return jnp.repeat(jnp.array([0.0, 1.0, 0.0, 0.0]), shape[0] // 4)


def _activate(logits: jax.Array) -> jax.Array:
    """All four gates in one kernel, since sigmoid(x) = tanh(x / 2) / 2 + 1 / 2."""
    scale = np.repeat(np.array([0.5, 0.5, 1, 0.5], logits.dtype), logits.shape[-1] // 4)[None]
    return jnp.tanh(logits * scale) * scale + (1 - scale)


def _positions(length: int, directions: int) -> list[jax.Array]:
    """The position that each direction visits at each step of the scan."""
    steps = jnp.arange(length, dtype=jnp.uint32)
    return [steps, steps[::-1]][:directions]


@jax.custom_vjp
def recur(projections: Arrays, kernels: Arrays, biases: Arrays, real: jax.Array) -> Arrays:
    """Projections [L, N, 4H], kernels [H, 4H], biases [4H] and real [L, N, 1] give states [L, N, H]."""
    return _recur_forward(projections, kernels, biases, real)[0]


def _recur_forward(projections: Arrays, kernels: Arrays, biases: Arrays, real: jax.Array) -> Any:
    def step(carries: Any, positions: Arrays) -> Any:
        new_carries, saved = [], []
        for (state, cell), at, projection, kernel, bias in zip(
            carries, positions, projections, kernels, biases, strict=True
        ):
            gates = _activate(projection[at] + bias[None] + state.astype(kernel.dtype) @ kernel)
            i, f, g, o = jnp.split(gates, 4, axis=-1)
            new_cell = (f * cell + i * g) * real[at]  # A zero cell also zeroes the state.
            new_state = o * jnp.tanh(new_cell)
            new_carries.append((new_state, new_cell))
            saved.append((new_state, gates, cell))
        return new_carries, saved

    length, rows, _ = real.shape
    zeros = jnp.zeros((rows, kernels[0].shape[0]), real.dtype)
    _, saved = lax.scan(step, [(zeros, zeros)] * len(kernels), _positions(length, len(kernels)))
    states = [state[::-1] if reverse else state for reverse, (state, _, _) in enumerate(saved)]
    return states, (states, [history[1:] for history in saved], kernels, real)


def _recur_backward(residuals: Any, d_states: Arrays) -> Any:
    """The scan carries only what depends on order. Weight gradients are one product each, after it."""
    states, saved, kernels, real = residuals
    transposed = [kernel.T for kernel in kernels]

    def step(carries: Any, inputs: Any) -> Any:
        new_carries = []
        for (d_state, d_cell, d_logits), at, (gates, cell), d_outputs, kernel in zip(
            carries, *inputs, d_states, transposed, strict=True
        ):
            i, f, g, o = jnp.split(gates, 4, axis=-1)
            squashed = jnp.tanh(f * cell + i * g)
            d_state = (d_state + d_outputs[at]) * real[at]
            d_cell = d_cell * real[at] + d_state * o * (1 - squashed**2)
            d_gates = [
                d_cell * g * i * (1 - i),
                d_cell * cell * f * (1 - f),
                d_cell * i * (1 - g**2),
                d_state * squashed * o * (1 - o),
            ]
            here = jnp.concatenate(d_gates, axis=-1).astype(kernel.dtype)
            d_logits = lax.dynamic_update_index_in_dim(d_logits, here, at, 0)
            new_carries.append(((here @ kernel).astype(real.dtype), d_cell * f, d_logits))
        return new_carries, None

    zeros = jnp.zeros_like(states[0][0])
    start = [(zeros, zeros, lax.empty(saved[0][0].shape, kernel.dtype)) for kernel in kernels]
    carries, _ = lax.scan(step, start, (_positions(len(real), len(kernels)), saved), reverse=True)
    d_projections = [d_logits for _, _, d_logits in carries]
    d_kernels = [
        _kernel_gradient(state, d_logits, bool(reverse))
        for reverse, (state, d_logits) in enumerate(zip(states, d_projections, strict=True))
    ]
    d_biases = [d_logits.sum((0, 1), dtype=real.dtype) for d_logits in d_projections]
    return d_projections, d_kernels, d_biases, jnp.zeros_like(real)


def _kernel_gradient(states: jax.Array, d_logits: jax.Array, reverse: bool) -> jax.Array:
    """Each step's logits read the state of the step before."""
    shift = (-1, 1, 0) if reverse else (1, -1, 0)
    previous = lax.pad(states.astype(d_logits.dtype), d_logits.dtype.type(0), [shift, (0, 0, 0), (0, 0, 0)])
    flat = functools.partial(lax.collapse, start_dimension=0, stop_dimension=2)
    return flat(previous).T @ flat(d_logits)


recur.defvjp(_recur_forward, _recur_backward)
