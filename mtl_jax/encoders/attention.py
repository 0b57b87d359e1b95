"""A stack of transformer layers that starts at random."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.encoders.base import AfterLayer, Encoder
from mtl_jax.layers.transformer import TransformerLayer
from mtl_jax.system.kernels import product_type


class AttentionEncoder(Encoder):
    """Projects the vectors, adds sinusoidal positions, and runs `blocks` transformer layers."""

    hidden_size: int = 64  # Half its width, which is then a BiLSTM's.
    blocks: int = 2
    attention_heads: int = 4
    causal: bool = False
    remat: bool = False
    dtype: Any = "float32"
    attention_dropout: float | None = None

    learning_rate = 2e-3
    perturbation = 0.0

    @property
    def width(self) -> int:
        return 2 * self.hidden_size

    @property
    def depth(self) -> int:
        return self.blocks

    @property
    def looks_ahead(self) -> bool:
        return not self.causal

    @nn.compact
    def __call__(
        self,
        vectors: jax.Array,
        mask: jax.Array,
        segments: jax.Array,
        dropout: float,
        after_layer: AfterLayer,
    ) -> jax.Array:
        hidden = nn.Dense(self.width, name="input")(vectors) + sinusoids(vectors.shape[1], self.width)[None]
        layer_type = nn.remat(TransformerLayer) if self.remat else TransformerLayer
        # With dropout in three places, an LSTM's rate would keep a transformer from learning.
        sizes = (self.width, self.attention_heads, 4 * self.width, dropout / 4, self.causal)
        for block in range(self.blocks):
            layer = layer_type(
                *sizes,
                dtype=product_type(self.dtype),
                attention_dropout=self.attention_dropout,
                name=f"block_{block}",
            )
            hidden = after_layer(layer(hidden, mask, self.dropout_key(dropout)), block)
        return hidden


def sinusoids(length: int, width: int) -> jax.Array:
    """Returns position vectors [length, width], which exist for any length."""
    angles = jnp.arange(length)[:, None] * 1e-4 ** (jnp.arange(0, width, 2) / width)[None]
    return 0.3 * jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)
