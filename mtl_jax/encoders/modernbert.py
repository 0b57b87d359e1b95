"""ModernBERT. It has no table of positions or segments: a pair's texts are told apart by the separator."""

import dataclasses
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np

from mtl_jax.config import ModelConfig
from mtl_jax.encoders.base import AfterLayer, PretrainedEncoder
from mtl_jax.encoders.checkpoint import Origins
from mtl_jax.encoders.modernbert_weights import encoder_shape, load_weights, read_weights
from mtl_jax.layers.dropout import dropout as drop
from mtl_jax.layers.dropout import fold
from mtl_jax.layers.rotary_transformer import RotaryLayer, RotaryShape, layer_norm
from mtl_jax.system.kernels import product_type


class ModernBert(PretrainedEncoder):
    """Runs ModernBERT's rotary layers, between a first and a last LayerNorm."""

    shape: RotaryShape
    remat: bool = False
    dtype: Any = "float32"
    attention_dropout: float | None = None

    @classmethod
    def describe(cls, source: str) -> dict[str, Any]:
        shape = encoder_shape(source)
        return dataclasses.asdict(shape) | {"global_layers": list(shape.global_layers)}

    @classmethod
    def build(cls, sizes: dict[str, Any], model: ModelConfig) -> Self:
        sizes = sizes | {"global_layers": tuple(sizes["global_layers"])}  # A module must be hashable.
        return cls(RotaryShape(**sizes), model.remat, model.dtype, model.attention_dropout)

    def load(self, source: str) -> tuple[dict[str, Any], np.ndarray]:
        return load_weights(source)

    def origins(self) -> tuple[dict[str, Any], Any]:
        return read_weights(Origins(), self.shape)

    def layers_above(self, name: str) -> int:
        if name.startswith("layer_"):
            return self.depth - 1 - int(name.removeprefix("layer_"))
        return {"input": self.depth, "final_norm": 0}[name]

    @property
    def width(self) -> int:
        return self.shape.width

    @property
    def depth(self) -> int:
        return self.shape.layers

    @nn.compact
    def __call__(
        self,
        vectors: jax.Array,
        mask: jax.Array,
        segments: jax.Array,
        dropout: float,
        after_layer: AfterLayer,
    ) -> jax.Array:
        key = self.dropout_key(dropout)
        hidden = drop(layer_norm(self.shape, "input")(vectors), dropout, fold(key, self.depth))
        layer_type = nn.remat(RotaryLayer) if self.remat else RotaryLayer
        for index in range(self.depth):
            layer = layer_type(
                self.shape,
                index,
                dropout,
                product_type(self.dtype),
                self.attention_dropout,
                name=f"layer_{index}",
            )
            hidden = layer(hidden, mask, fold(key, index))
            if index == self.depth - 1:  # Before the hook, whose last result is what the heads read.
                hidden = layer_norm(self.shape, "final_norm")(hidden)
            hidden = after_layer(hidden, index)
        return hidden
