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

from mtl_jax.layers.attention import self_attention
from mtl_jax.layers.dropout import dropout, fold
from mtl_jax.layers.hooks import PureHook
from mtl_jax.layers.native import native
from mtl_jax.layers.packing import as_rows
from mtl_jax.layers.positions import RELATIVE_BUCKETS, relative_bias
from mtl_jax.layers.products import project
from mtl_jax.system.kernels import current_kernels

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
    embedding_size: int | None = None  # Of the token vectors, where it is not the width, as in ELECTRA.
    relative_positions: bool = False  # MPNet adds to each attention score a term for the tokens' distance.


@jax.custom_jvp
def _exact_gelu(values: jax.Array) -> jax.Array:
    """The exact GELU, through erf: `jax.nn.gelu` takes erfc, which is slower on a CPU."""
    return values * (0.5 + 0.5 * jax.lax.erf(values * math.sqrt(0.5)))


@_exact_gelu.defjvp
def _gelu_derivative(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """One factor for the backward pass to keep, where autodiff would keep three."""
    (values,), (change,) = primals, tangents
    below = 0.5 + 0.5 * jax.lax.erf(values * math.sqrt(0.5))
    density = jnp.exp(-0.5 * values * values) / math.sqrt(2 * math.pi)
    return values * below, change * (below + values * density)


gelu = native("gelu")(_exact_gelu)


def gated_gelu(values: jax.Array) -> jax.Array:
    """[..., 2 · size] -> [..., size]: the first half's GELU times the second half."""
    inputs, gates = jnp.split(values, 2, axis=-1)
    return gelu(inputs) * gates


class Dense(nn.Module):
    """[rows, inputs] -> [rows, features]. It multiplies in `dtype` and sums in float32."""

    features: int
    dtype: DTypeLike
    use_bias: bool = True

    @nn.compact
    def __call__(self, rows: jax.Array) -> jax.Array:
        kernel = self.param("kernel", _normal, (rows.shape[-1], self.features))
        outputs = project(rows, kernel, self.dtype)
        if not self.use_bias:
            return outputs
        return outputs + self.param("bias", nn.initializers.zeros, (self.features,))[None]


def split_heads(projected: jax.Array, mask: jax.Array, heads: int) -> list[jax.Array]:
    """projected [batch, length, 3 · width] -> queries, keys and values [batch, heads, length, size]."""
    parts = jnp.split(projected, 3, axis=-1)
    return [part.reshape(*mask.shape, heads, part.shape[-1] // heads).swapaxes(1, 2) for part in parts]


class TransformerLayer(nn.Module):
    """Self-attention and a feed-forward network, each followed by a residual sum and LayerNorm.

    `dtype` is float32 or bfloat16, and applies to the inputs of matrix products alone.
    """

    width: int
    heads: int
    inner_size: int
    dropout: float = 0.0
    causal: bool = False
    epsilon: float = 1e-12
    dtype: DTypeLike = jnp.float32
    attention_dropout: float | None = None  # By default `dropout`.

    @nn.compact
    def __call__(
        self, hidden: jax.Array, mask: jax.Array, key: jax.Array | None = None, bias: jax.Array | None = None
    ) -> jax.Array:
        """hidden [batch, length, width], mask [batch, length] -> as hidden. No key, no dropout.

        `bias` [heads, length, length] is added to the attention scores.
        """
        pack, unpack = as_rows(mask)
        rows = pack(hidden)
        projected = Dense(3 * self.width, self.dtype, name="query_key_value")(rows)
        mixed = pack(self._attend(unpack(projected), mask, fold(key, 0), bias).reshape(hidden.shape))
        attended = Dense(self.width, self.dtype, name="attention_output")(mixed)
        rows += dropout(attended, self.dropout, fold(key, 1))
        rows = nn.LayerNorm(self.epsilon, name="attention_norm")(rows)
        inner = gelu(Dense(self.inner_size, self.dtype, name="inner")(rows))
        rows += dropout(Dense(self.width, self.dtype, name="output")(inner), self.dropout, fold(key, 2))
        return unpack(nn.LayerNorm(self.epsilon, name="output_norm")(rows))

    def _attend(
        self, projected: jax.Array, mask: jax.Array, key: jax.Array | None, bias: jax.Array | None
    ) -> jax.Array:
        """projected [batch, length, 3 · width] -> [batch, length, heads, width / heads]."""
        if self.width % self.heads:
            raise ValueError(f"A width of {self.width} does not divide into {self.heads} heads.")
        rate = self.dropout if self.attention_dropout is None else self.attention_dropout
        queries, keys, values = split_heads(projected, mask, self.heads)
        return self_attention(
            queries, keys, values, mask, self.dtype, rate, key, causal=self.causal, bias=bias
        )


class EncoderInput(nn.Module):
    """Adds position and segment embeddings to token vectors. The token table is the caller's."""

    shape: EncoderShape
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, token_vectors: jax.Array, segments: jax.Array, key: jax.Array | None = None
    ) -> jax.Array:
        """token_vectors [batch, length, size], segments [batch, length] -> [batch, length, width]."""
        shape, length = self.shape, token_vectors.shape[1]
        if length > shape.max_positions:
            raise ValueError(f"This encoder reads at most {shape.max_positions} tokens, not {length}.")
        start, size = shape.position_offset, shape.embedding_size or shape.width
        positions = self.param("positions", _normal, (start + shape.max_positions, size))
        hidden = token_vectors + positions[None, start : start + length]
        if shape.segment_types:
            table = self.param("segments", _normal, (shape.segment_types, size))
            chosen = jax.nn.one_hot(jnp.minimum(segments, shape.segment_types - 1), shape.segment_types)
            hidden += jnp.matmul(chosen, table, precision="highest")  # A look-up's gradient would scatter.
        hidden = dropout(nn.LayerNorm(shape.epsilon, name="norm")(hidden), self.dropout, key)
        if shape.embedding_size:
            rows = Dense(shape.width, self.dtype, name="projection")(hidden.reshape(-1, size))
            hidden = rows.reshape(*hidden.shape[:2], shape.width)
        return hidden


class Encoder(nn.Module):
    """BERT or one of its relatives, from token vectors to the last layer's hidden states."""

    shape: EncoderShape
    dropout: float = 0.0
    remat: bool = False
    dtype: DTypeLike = jnp.float32
    attention_dropout: float | None = None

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
        """token_vectors [batch, length, size], segments and mask [batch, length] -> [batch, length, width].

        Padding goes on the right. After layer n, `hidden = after_layer(hidden, per_layer[n])`, where
        `per_layer` is a pytree whose leaves have a leading axis of layers.
        """
        shape = self.shape
        embed = EncoderInput(shape, self.dropout, self.dtype, name="input")
        hidden = embed(token_vectors, segments, fold(key, shape.layers))
        bias = None
        if shape.relative_positions:
            table = self.param("relative_positions", _normal, (RELATIVE_BUCKETS, shape.heads))
            bias = relative_bias(table, mask.shape[1])
        settings = (
            shape.width,
            shape.heads,
            shape.inner_size,
            self.dropout,
            False,
            shape.epsilon,
            self.dtype,
        )
        # On a CPU a scan compiles no faster, and its step is slower.
        if (
            isinstance(after_layer, PureHook)
            and current_kernels().few_launches
            and not self.is_initializing()
        ):
            alike = TransformerLayer(*settings, self.attention_dropout, parent=None)

            def run(params: Any, hidden: jax.Array, index: jax.Array) -> Any:
                return alike.apply({"params": params}, hidden, mask, fold(key, index), bias)

            params: list[Any] = [
                self.get_variable("params", f"layer_{index}") for index in range(shape.layers)
            ]
            return after_layer.scan(
                jax.checkpoint(run, prevent_cse=False) if self.remat else run, params, hidden
            )
        layer_type = nn.remat(TransformerLayer) if self.remat else TransformerLayer
        for index in range(shape.layers):
            layer = layer_type(*settings, self.attention_dropout, name=f"layer_{index}")
            hidden = layer(hidden, mask, fold(key, index), bias)
            if after_layer is not None:
                hidden = after_layer(hidden, jax.tree.map(operator.itemgetter(index), per_layer))
        return hidden
