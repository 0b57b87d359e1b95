"""BERT's encoder: embeddings of position and segment, then post-norm transformer layers."""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mtl_jax.layers.dropout import dropout, fold

_normal = nn.initializers.normal(0.02)


@dataclasses.dataclass(frozen=True)
class EncoderShape:
    """All that it takes to rebuild an encoder around its weights."""

    vocab_size: int
    width: int
    layers: int
    heads: int
    inner_size: int  # Of the feed-forward network.
    max_positions: int  # The longest input, special tokens included.
    position_offset: int = 0  # RoBERTa's first position is row 2 of its table.
    segment_types: int = 2
    epsilon: float = 1e-12


def gelu(values: jax.Array) -> jax.Array:
    """The exact GELU. `jax.nn.gelu` goes through erfc, which is slower than erf on a CPU."""
    return values * (0.5 + 0.5 * jax.lax.erf(values * math.sqrt(0.5)))


class _Dense(nn.Module):
    features: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, rows: jax.Array) -> jax.Array:
        kernel = self.param("kernel", _normal, (rows.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return _product("ni,io->no", rows, kernel, self.dtype) + bias[None]


def _product(equation: str, left: jax.Array, right: jax.Array, dtype: DTypeLike) -> jax.Array:
    return jnp.einsum(equation, left.astype(dtype), right.astype(dtype), preferred_element_type=jnp.float32)


class TransformerLayer(nn.Module):
    """Self-attention and a feed-forward network, each followed by a residual sum and LayerNorm."""

    width: int
    heads: int
    inner_size: int
    dropout: float = 0.0
    causal: bool = False
    epsilon: float = 1e-12
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, hidden: jax.Array, mask: jax.Array, key: jax.Array | None = None) -> jax.Array:
        """hidden [batch, length, width], mask [batch, length] -> [batch, length, width]."""
        batch, length, width = hidden.shape
        rows = hidden.reshape(batch * length, width)
        projected = _Dense(3 * width, self.dtype, name="query_key_value")(rows)
        queries, keys, values = projected.reshape(batch, length, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        scores = _product("bhqd,bhkd->bhqk", queries * queries.shape[-1] ** -0.5, keys, self.dtype)
        visible = mask[:, None, None, :]
        if self.causal:
            visible &= jnp.tri(length, dtype=bool)[None, None]
        weights = dropout(jax.nn.softmax(jnp.where(visible, scores, -1e30)), self.dropout, fold(key, 0))
        mixed = _product("bhqk,bhkd->bhqd", weights, values, self.dtype).transpose(0, 2, 1, 3)
        attended = _Dense(width, self.dtype, name="attention_output")(mixed.reshape(rows.shape))
        rows += dropout(attended, self.dropout, fold(key, 1))
        rows = nn.LayerNorm(self.epsilon, name="attention_norm")(rows)
        inner = gelu(_Dense(self.inner_size, self.dtype, name="inner")(rows))
        rows += dropout(_Dense(width, self.dtype, name="output")(inner), self.dropout, fold(key, 2))
        return nn.LayerNorm(self.epsilon, name="output_norm")(rows).reshape(hidden.shape)


class EncoderInput(nn.Module):
    """Adds position and segment embeddings to token vectors. The token table is the caller's."""

    shape: EncoderShape
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, token_vectors: jax.Array, segments: jax.Array, key: jax.Array | None = None
    ) -> jax.Array:
        """token_vectors [batch, length, width], segments [batch, length] -> [batch, length, width]."""
        shape, length = self.shape, token_vectors.shape[1]
        if length > shape.max_positions:
            raise ValueError(f"This encoder reads at most {shape.max_positions} tokens, not {length}.")
        start = shape.position_offset
        positions = self.param("positions", _normal, (start + shape.max_positions, shape.width))
        hidden = token_vectors + positions[None, start : start + length]
        if shape.segment_types:
            table = self.param("segments", _normal, (shape.segment_types, shape.width))
            chosen = jax.nn.one_hot(jnp.minimum(segments, shape.segment_types - 1), shape.segment_types)
            hidden += jnp.matmul(chosen, table, precision="highest")  # A look-up's gradient would scatter.
        return dropout(nn.LayerNorm(shape.epsilon, name="norm")(hidden), self.dropout, key)


class Encoder(nn.Module):
    """BERT, MiniLM, DistilBERT or RoBERTa, from token vectors to the last layer's hidden states."""

    shape: EncoderShape
    dropout: float = 0.0
    remat: bool = False
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self,
        token_vectors: jax.Array,
        segments: jax.Array,
        mask: jax.Array,
        key: jax.Array | None = None,
        after_layer: Callable[[jax.Array, Any], jax.Array] | None = None,
        per_layer: Any = None,
    ) -> jax.Array:
        """token_vectors [batch, length, width], segments and mask [batch, length] -> as token_vectors.

        Padding goes on the right. After layer n, `hidden = after_layer(hidden, per_layer[n])`, where
        `per_layer` is a pytree whose leaves have a leading axis of layers.
        """
        shape = self.shape
        embed = EncoderInput(shape, self.dropout, self.dtype, name="input")
        hidden = embed(token_vectors, segments, fold(key, shape.layers))
        layer_type = nn.remat(TransformerLayer) if self.remat else TransformerLayer
        sizes = (shape.width, shape.heads, shape.inner_size)
        for index in range(shape.layers):
            layer = layer_type(*sizes, self.dropout, False, shape.epsilon, self.dtype, name=f"layer_{index}")
            hidden = layer(hidden, mask, fold(key, index))
            if after_layer is not None:
                hidden = after_layer(hidden, jax.tree.map(operator.itemgetter(index), per_layer))
        return hidden
