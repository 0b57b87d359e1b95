"""cuDNN's LSTM and attention, on our parameters and masks. N rows have L positions, padded on the right."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jax.typing import DTypeLike

Direction = tuple[jax.Array, jax.Array, jax.Array]  # Input kernel [D, 4H], recurrent one [H, 4H], bias [4H].


def pack_weights(directions: Sequence[Direction]) -> jax.Array:
    """Returns cuDNN's one vector: each direction's matrices, transposed, and then each one's two biases."""
    matrices = [matrix.T.ravel() for *kernels, _ in directions for matrix in kernels]
    biases = [half for *_, bias in directions for half in (bias, jnp.zeros_like(bias))]
    return jnp.concatenate(matrices + biases)


def lstm(inputs: jax.Array, mask: jax.Array, directions: Sequence[Direction]) -> jax.Array:
    """inputs [N, L, D] and mask [N, L] give states [N, L, directions · H], all in float32."""
    from jax.experimental import rnn  # It loads CUDA libraries.

    size, real = len(directions[0][1]), mask[..., None]
    settings = (inputs.shape[-1], size, 1, 0.0, len(directions) == 2, None)

    # cuDNN has no batched form, so under `vmap` the tasks or towers run one after another.
    @sequential_vmap
    def forward(inputs: jax.Array, weights: jax.Array, lengths: jax.Array) -> Any:
        zeros = jnp.zeros((len(directions), len(inputs), size), jnp.float32)
        (states, _, _), residuals = rnn.lstm_fwd(inputs, zeros, zeros, weights, lengths, *settings)
        return states, residuals

    @sequential_vmap
    def backward(residuals: Any, d_states: jax.Array) -> Any:
        zeros = jnp.zeros((len(directions), len(d_states), size), jnp.float32)
        d_inputs, _, _, d_weights, _ = rnn.lstm_bwd(*settings, residuals, (d_states, zeros, zeros))
        return d_inputs, d_weights

    layer = jax.custom_vjp(lambda *arguments: forward(*arguments)[0])
    layer.defvjp(forward, lambda residuals, d_states: (*backward(residuals, d_states), None))
    # Both `where`s keep whatever cuDNN leaves at padded positions out of the states and the gradients.
    states = layer(jnp.where(real, inputs, 0).astype(jnp.float32), pack_weights(directions), _lengths(mask))
    return jnp.where(real, states, 0)


def serves_attention(dtype: DTypeLike, head_size: int, length: int) -> bool:
    """Returns whether cuDNN has an attention kernel for these sizes. It is never used with dropout."""
    return dtype == jnp.bfloat16 and head_size % 8 == 0 and head_size <= 128 and length % 2 == 0


def attention(
    queries: jax.Array, keys: jax.Array, values: jax.Array, mask: jax.Array, causal: bool
) -> jax.Array:
    """Queries, keys and values [N, heads, L, size] give [N, L, heads, size], which is 0 at padding."""
    real, lengths = mask[:, :, None, None], _lengths(mask)
    mixed = jax.nn.dot_product_attention(
        *(jnp.where(real, array.swapaxes(1, 2), 0).astype(jnp.bfloat16) for array in (queries, keys, values)),
        is_causal=causal,
        query_seq_lengths=lengths,
        key_value_seq_lengths=lengths,
        implementation="cudnn",
    )
    return jnp.where(real, mixed, 0).astype(queries.dtype)


def _lengths(mask: jax.Array) -> jax.Array:
    """cuDNN cannot take an empty row, so a row of padding gets one position."""
    return jnp.maximum(mask.sum(-1, dtype=jnp.int32), 1)
