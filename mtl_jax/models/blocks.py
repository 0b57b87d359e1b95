"""The hidden layers of Yang's stack, with the interface of the pretrained `Encoder`."""

import operator
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.config import ModelConfig
from mtl_jax.layers.dropout import dropout, fold
from mtl_jax.layers.lstm import BiLSTM
from mtl_jax.layers.transformer import TransformerLayer


def block_width(model: ModelConfig) -> int:
    return model.hidden_size * (1 if model.block == "lstm" and model.causal else 2)


class Blocks(nn.Module):
    model: ModelConfig

    @nn.compact
    def __call__(
        self,
        hidden: jax.Array,
        mask: jax.Array,
        key: jax.Array | None = None,
        after_layer: Callable[[jax.Array, Any], jax.Array] | None = None,
        per_layer: Any = None,
    ) -> jax.Array:
        """Embedded tokens [N, L, D] and mask [N, L] give [N, L, W]."""
        model, width = self.model, block_width(self.model)
        rate, dtype = model.dropout or 0.0, jnp.dtype(model.dtype)
        if model.block == "attention":
            hidden = nn.Dense(width, name="input")(hidden) + sinusoids(hidden.shape[1], width)[None]
        for number in range(model.blocks):
            name, own_key = f"block_{number}", fold(key, number)
            if model.block == "attention":
                layer = nn.remat(TransformerLayer) if model.remat else TransformerLayer
                # With dropout in three places, an LSTM's rate would keep a transformer from learning.
                sizes = (width, model.attention_heads, 4 * width, rate / 4, model.causal)
                hidden = layer(*sizes, dtype=dtype, name=name)(hidden, mask, own_key)
            else:
                inputs = dropout(hidden, rate if number else 0.0, own_key)
                hidden = BiLSTM(model.hidden_size, not model.causal, dtype, name=name)(inputs, mask)
            if after_layer:
                hidden = after_layer(hidden, jax.tree.map(operator.itemgetter(number), per_layer))
        return hidden


def sinusoids(length: int, width: int) -> jax.Array:
    """Position vectors [length, width] that exist for any length."""
    angles = jnp.arange(length)[:, None] * 1e-4 ** (jnp.arange(0, width, 2) / width)[None]
    return 0.3 * jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)
