"""ModernBERT's layer: pre-norm, with rotary positions, a gated feed-forward network and perhaps a window."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mtl_jax.layers.attention import self_attention
from mtl_jax.layers.dropout import dropout, fold
from mtl_jax.layers.packing import as_rows
from mtl_jax.layers.positions import rotate
from mtl_jax.layers.transformer import Dense, gated_gelu, split_heads


@dataclasses.dataclass(frozen=True)
class RotaryShape:
    """All that it takes to rebuild a ModernBERT around its weights."""

    vocab_size: int
    width: int
    layers: int
    heads: int
    inner_size: int  # Of the feed-forward network, after its gate.
    max_positions: int  # The longest input, special tokens included.
    global_layers: tuple[int, ...]  # These see the whole text.
    reach: int  # The other layers see this many tokens on each side.
    global_base: float  # Of the rotation.
    local_base: float
    epsilon: float = 1e-5
    norm_bias: bool = False
    attention_bias: bool = False
    inner_bias: bool = False


def layer_norm(shape: RotaryShape, name: str) -> nn.LayerNorm:
    # A few units grow very large along the residual path, so the variance is taken about the mean.
    return nn.LayerNorm(shape.epsilon, use_bias=shape.norm_bias, use_fast_variance=False, name=name)


class RotaryLayer(nn.Module):
    """One layer of ModernBERT. `dtype`, float32 or bfloat16, applies to the inputs of matrix products."""

    shape: RotaryShape
    index: int
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32
    attention_dropout: float | None = None  # By default `dropout`.

    @nn.compact
    def __call__(self, hidden: jax.Array, mask: jax.Array, key: jax.Array | None = None) -> jax.Array:
        """hidden [batch, length, width], mask [batch, length] -> as hidden. No key, no dropout."""
        shape, dtype = self.shape, self.dtype
        pack, unpack = as_rows(mask)
        rows = pack(hidden)
        # The first layer's input has just been normalised.
        normed = layer_norm(shape, "attention_norm")(rows) if self.index else rows
        projected = Dense(3 * shape.width, dtype, shape.attention_bias, name="query_key_value")(normed)
        mixed = pack(self._attend(unpack(projected), mask, fold(key, 0)).reshape(hidden.shape))
        attended = Dense(shape.width, dtype, shape.attention_bias, name="attention_output")(mixed)
        rows += dropout(attended, self.dropout, fold(key, 1))
        normed = layer_norm(shape, "inner_norm")(rows)
        inner = gated_gelu(Dense(2 * shape.inner_size, dtype, shape.inner_bias, name="inner")(normed))
        inner = dropout(inner, self.dropout, fold(key, 2))
        rows += Dense(shape.width, dtype, shape.inner_bias, name="output")(inner)
        return unpack(rows)

    def _attend(self, projected: jax.Array, mask: jax.Array, key: jax.Array | None) -> jax.Array:
        """projected [batch, length, 3 · width] -> [batch, length, heads, width / heads]."""
        shape = self.shape
        queries, keys, values = split_heads(projected, mask, shape.heads)
        local = self.index not in shape.global_layers
        base, reach = (shape.local_base, shape.reach) if local else (shape.global_base, None)
        rate = self.dropout if self.attention_dropout is None else self.attention_dropout
        return self_attention(
            rotate(queries, base), rotate(keys, base), values, mask, self.dtype, rate, key, reach=reach
        )
