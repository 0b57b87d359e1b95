"""One task's tower in Li et al.'s framework: its private extractor, and its task extractor."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.layers.alignment import align
from mtl_jax.layers.dropout import dropout, fold
from mtl_jax.layers.lstm import BiLSTM


class Tower(nn.Module):
    hidden_size: int
    pair: bool
    dropout: float
    dtype: Any

    @nn.compact
    def __call__(
        self, embedded: jax.Array, shared: Sequence[jax.Array], mask: jax.Array, key: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """Inputs [B, S, L, ...] give the private states p and the task states p̂, each [B, S, L, 2h].

        Any tower takes one sentence or two, since under the gate it reads the other tasks' inputs.
        """
        private = self._lstm("private")(embedded, mask)
        if self.pair:
            merge = nn.Dense(self.hidden_size, dtype=self.dtype, name="merge")
            merged = nn.relu(merge(align(private, mask)))
            private = self._lstm("compose")(dropout(merged, self.dropout, fold(key, 0)), mask)
        inputs = jnp.concatenate([dropout(private, self.dropout, fold(key, 1)), *shared], axis=-1)
        return private, self._lstm("task")(inputs, mask)

    def _lstm(self, name: str) -> BiLSTM:
        return BiLSTM(self.hidden_size, dtype=self.dtype, name=name)
