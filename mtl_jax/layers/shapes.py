"""Embeds what a mark says about a word's shape and affixes."""

from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp

_WIDTH = 24


class ShapeEmbedding(nn.Module):
    """Turns codes [B, L], each of which packs one index for every table, into vectors [B, L, features]."""

    sizes: Mapping[str, int]  # Of the tables, from the code's lowest digits up.
    features: int

    @nn.compact
    def __call__(self, codes: jax.Array) -> jax.Array:
        parts = []
        for name, size in self.sizes.items():
            # From zeros, so that an affix that training never saw adds nothing.
            table = self.param(name, nn.initializers.zeros, (size, _WIDTH))
            parts.append(jnp.asarray(table)[codes % size] * (codes % size > 0)[..., None])
            codes //= size
        return nn.Dense(self.features, False, kernel_init=nn.initializers.normal(0.3))(
            jnp.concatenate(parts, -1)
        )
