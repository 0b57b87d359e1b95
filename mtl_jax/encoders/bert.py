"""BERT, MiniLM, DistilBERT, RoBERTa, XLM-R, CamemBERT, ELECTRA and MPNet, which have the same layers."""

import dataclasses
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np

from mtl_jax.config import ModelConfig
from mtl_jax.encoders.base import AfterLayer, PretrainedEncoder
from mtl_jax.encoders.bert_weights import encoder_shape, load_encoder, read_weights
from mtl_jax.encoders.checkpoint import Origins
from mtl_jax.layers import transformer
from mtl_jax.system.kernels import product_type


class Bert(PretrainedEncoder):
    """Runs `layers.transformer.Encoder` as a pretrained encoder."""

    shape: transformer.EncoderShape
    remat: bool = False
    dtype: Any = "float32"
    attention_dropout: float | None = None

    @classmethod
    def describe(cls, source: str) -> dict[str, Any]:
        return dataclasses.asdict(encoder_shape(source))

    @classmethod
    def build(cls, sizes: dict[str, Any], model: ModelConfig) -> Self:
        return cls(transformer.EncoderShape(**sizes), model.remat, model.dtype, model.attention_dropout)

    def load(self, source: str) -> tuple[dict[str, Any], np.ndarray]:
        return load_encoder(source)[1:]

    def origins(self) -> tuple[dict[str, Any], Any]:
        return read_weights(Origins(), self.shape)

    def layers_above(self, name: str) -> int:
        if name in ("input", "relative_positions"):
            return self.depth
        return self.depth - 1 - int(name.removeprefix("layer_"))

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
        layers = transformer.Encoder(
            self.shape, dropout, self.remat, product_type(self.dtype), self.attention_dropout
        )
        nn.share_scope(self, layers)
        return layers(vectors, segments, mask, self.dropout_key(dropout), after_layer, np.arange(self.depth))
