"""A stack of BiLSTMs."""

from typing import Any

import flax.linen as nn
import jax

from mtl_jax.encoders.base import AfterLayer, Encoder
from mtl_jax.layers.dropout import dropout as drop
from mtl_jax.layers.lstm import BiLSTM
from mtl_jax.system.kernels import product_type


class LSTMEncoder(Encoder):
    """Runs `blocks` BiLSTMs, with dropout between them."""

    hidden_size: int = 64
    blocks: int = 2
    causal: bool = False  # Only the forward direction, as Yang's Eq. 1 has it.
    dtype: Any = "float32"

    @property
    def width(self) -> int:
        return self.hidden_size * (1 if self.causal else 2)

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
        hidden = vectors
        for block in range(self.blocks):
            if block:  # The vectors have had their dropout.
                hidden = drop(hidden, dropout, self.dropout_key(dropout))
            layer = BiLSTM(self.hidden_size, not self.causal, product_type(self.dtype), name=f"block_{block}")
            hidden = after_layer(layer(hidden, mask), block)
        return hidden
