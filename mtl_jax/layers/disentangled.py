"""DeBERTa's layer (He et al. 2021), whose attention also reads the distance between two tokens."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from mtl_jax.layers.dropout import dropout, fold
from mtl_jax.layers.packing import as_rows
from mtl_jax.layers.positions import offsets
from mtl_jax.layers.products import product
from mtl_jax.layers.transformer import Dense, gelu, split_heads


@dataclasses.dataclass(frozen=True)
class DebertaShape:
    """All that it takes to rebuild a DeBERTa-v2 or v3 around its weights."""

    vocab_size: int
    width: int
    layers: int
    heads: int
    inner_size: int
    max_positions: int
    buckets: int  # Of distances in each direction. The nearer half have one distance each.
    farthest: int  # The distance at which the buckets end.
    convolution: int = 0  # The size of the kernel beside the first layer, in v2.
    epsilon: float = 1e-7

    def distance_rows(self, length: int) -> tuple[slice, jax.Array]:
        """Returns the rows of the table of distances that a text needs, and each pair's row [L, L]."""
        half, distances = self.buckets // 2, np.arange(self.max_positions, dtype=np.float32)
        growth = np.log(np.maximum(distances, half) / half) / np.log(np.float32((self.farthest - 1) / half))
        buckets = np.where(distances <= half, distances, np.ceil(growth * (half - 1)) + half).astype(np.int32)
        reach = (
            self.buckets if jax.export.is_symbolic_dim(length) else min(buckets[length - 1] + 1, self.buckets)
        )
        offset = offsets(length)
        rows = reach - jnp.sign(offset) * jnp.asarray(buckets)[jnp.abs(offset)]
        return slice(self.buckets - reach, self.buckets + reach), jnp.clip(rows, 0, 2 * reach - 1)


class DisentangledLayer(nn.Module):
    """One layer of DeBERTa. `dtype`, float32 or bfloat16, applies to the inputs of matrix products."""

    shape: DebertaShape
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32
    attention_dropout: float | None = None  # By default `dropout`.

    @nn.compact
    def __call__(
        self, hidden: jax.Array, mask: jax.Array, distances: jax.Array, at: jax.Array, key: jax.Array | None
    ) -> jax.Array:
        """hidden [B, L, width], mask [B, L] -> as hidden. `at` [L, L] indexes `distances` [R, width]."""
        shape, dtype = self.shape, self.dtype
        pack, unpack = as_rows(mask)
        rows, project = pack(hidden), Dense(3 * shape.width, dtype, name="query_key_value")
        of_distances = project(dropout(distances, self.dropout, fold(key, 3)))
        mixed = self._attend(unpack(project(rows)), mask, of_distances, at, fold(key, 0))
        attended = Dense(shape.width, dtype, name="attention_output")(pack(mixed.reshape(hidden.shape)))
        rows += dropout(attended, self.dropout, fold(key, 1))
        rows = nn.LayerNorm(shape.epsilon, name="attention_norm")(rows)
        inner = gelu(Dense(shape.inner_size, dtype, name="inner")(rows))
        rows += dropout(Dense(shape.width, dtype, name="output")(inner), self.dropout, fold(key, 2))
        return unpack(nn.LayerNorm(shape.epsilon, name="output_norm")(rows))

    def _attend(
        self,
        projected: jax.Array,
        mask: jax.Array,
        distances: jax.Array,
        at: jax.Array,
        key: jax.Array | None,
    ) -> jax.Array:
        """Returns [B, L, heads, size], from the projections of the tokens and of the distances."""
        heads, dtype = self.shape.heads, self.dtype
        queries, keys, values = split_heads(projected, mask, heads)
        distance_queries, distance_keys, _ = jnp.unstack(
            distances.reshape(len(distances), 3, heads, -1), axis=1
        )

        def by_distance(tokens: jax.Array, table: jax.Array, at: jax.Array) -> jax.Array:
            return jnp.take_along_axis(
                product("bhqd,rhd->bhqr", tokens, table, dtype), at[None, None], -1, mode="clip"
            )

        scores = product("bhqd,bhkd->bhqk", queries, keys, dtype) + by_distance(queries, distance_keys, at)
        scores += by_distance(keys, distance_queries, at.T).swapaxes(2, 3)
        scores = scores * (3 * queries.shape[-1]) ** -0.5 + jnp.where(mask[:, None, None], 0, -1e30)
        rate = self.dropout if self.attention_dropout is None else self.attention_dropout
        return product("bhqk,bhkd->bhqd", dropout(nn.softmax(scores), rate, key), values, dtype).swapaxes(
            1, 2
        )
