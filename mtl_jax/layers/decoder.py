"""The layer of Llama and Qwen3: pre-norm, causal, with rotary positions and grouped keys and values."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from mtl_jax.layers.attention import self_attention
from mtl_jax.layers.dropout import dropout, fold
from mtl_jax.layers.packing import as_rows
from mtl_jax.layers.positions import rotary_rates, turn
from mtl_jax.layers.transformer import Dense


@dataclasses.dataclass(frozen=True)
class DecoderShape:
    """All that it takes to rebuild a decoder around its weights."""

    vocab_size: int
    width: int
    layers: int
    heads: int
    key_heads: int  # Each serves `heads / key_heads` heads of queries.
    head_size: int
    inner_size: int  # Of the feed-forward network, after its gate.
    max_positions: int
    base: float  # Of the rotation.
    # Llama 3's slower rotation: its factor, the low and high factors of frequency, and the original length.
    stretch: tuple[float, ...] = ()
    epsilon: float = 1e-6
    attention_bias: bool = False
    inner_bias: bool = False
    norms_heads: bool = False  # Qwen3 normalises each head's queries and keys.

    @property
    def projection_size(self) -> int:
        return (self.heads + 2 * self.key_heads) * self.head_size

    @property
    def rates(self) -> np.ndarray:
        """The angle by which each pair of a head's units turns from one position to the next."""
        rates = rotary_rates(self.head_size, self.base)
        if not self.stretch:
            return rates
        factor, low, high, length = self.stretch
        unchanged = np.clip((length * rates / (2 * np.pi) - low) / (high - low), 0, 1)
        return (rates * (unchanged + (1 - unchanged) / factor)).astype(np.float32)


class DecoderLayer(nn.Module):
    """One layer of a decoder. `dtype`, float32 or bfloat16, applies to the inputs of matrix products."""

    shape: DecoderShape
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32
    attention_dropout: float | None = None  # By default `dropout`.

    @nn.compact
    def __call__(self, hidden: jax.Array, mask: jax.Array, key: jax.Array | None = None) -> jax.Array:
        """hidden [batch, length, width], mask [batch, length] -> as hidden. No key, no dropout."""
        shape, dtype = self.shape, self.dtype
        pack, unpack = as_rows(mask)
        rows = pack(hidden)
        normed = nn.RMSNorm(shape.epsilon, name="attention_norm")(rows)
        projected = Dense(shape.projection_size, dtype, shape.attention_bias, name="query_key_value")(normed)
        mixed = self._attend(unpack(projected), mask, fold(key, 0))
        mixed = pack(mixed.reshape(*mask.shape, shape.heads * shape.head_size))
        attended = Dense(shape.width, dtype, shape.attention_bias, name="attention_output")(mixed)
        rows += dropout(attended, self.dropout, fold(key, 1))
        normed = nn.RMSNorm(shape.epsilon, name="inner_norm")(rows)
        gates, inner = jnp.split(
            Dense(2 * shape.inner_size, dtype, shape.inner_bias, name="inner")(normed), 2, -1
        )
        output = Dense(shape.width, dtype, shape.inner_bias, name="output")(nn.silu(gates) * inner)
        return unpack(rows + dropout(output, self.dropout, fold(key, 2)))

    def _attend(self, projected: jax.Array, mask: jax.Array, key: jax.Array | None) -> jax.Array:
        """projected [batch, length, projection size] -> [batch, length, heads, head size]."""
        shape = self.shape
        heads = projected.reshape(*mask.shape, -1, shape.head_size).swapaxes(1, 2)
        queries, keys, values = jnp.split(heads, [shape.heads, shape.heads + shape.key_heads], axis=1)
        if shape.norms_heads:
            queries = nn.RMSNorm(shape.epsilon, name="query_norm")(queries)
            keys = nn.RMSNorm(shape.epsilon, name="key_norm")(keys)
        queries, keys = turn(queries, shape.rates), turn(keys, shape.rates)
        keys, values = (array.repeat(shape.heads // shape.key_heads, axis=1) for array in (keys, values))
        rate = self.dropout if self.attention_dropout is None else self.attention_dropout
        return self_attention(queries, keys, values, mask, self.dtype, rate, key, causal=True)
