"""DeBERTa-v2 and v3, which have the same layers, and their checkpoints."""

import dataclasses
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mtl_jax.config import ModelConfig
from mtl_jax.encoders.base import AfterLayer, PretrainedEncoder
from mtl_jax.encoders.checkpoint import Checkpoint, Origins, Settings
from mtl_jax.layers.disentangled import DebertaShape, DisentangledLayer
from mtl_jax.layers.dropout import dropout as drop
from mtl_jax.layers.dropout import fold
from mtl_jax.layers.transformer import gelu
from mtl_jax.system.kernels import product_type

# Settings that every published model has, each with what Transformers takes if config.json lacks it.
_AS_PUBLISHED = {
    "relative_attention": (True, False),
    "position_biased_input": (False, True),
    "share_att_key": (True, False),
    "norm_rel_ebd": ("layer_norm", "none"),
}


class Deberta(PretrainedEncoder):
    """Runs DeBERTa's layers. It knows positions only by the distances between tokens."""

    shape: DebertaShape
    remat: bool = False
    dtype: Any = "float32"
    attention_dropout: float | None = None

    @classmethod
    def describe(cls, source: str) -> dict[str, Any]:
        settings = Settings(source)
        config, size = settings.values, settings.size
        width, positions = size("hidden_size"), size("max_position_embeddings", 512)
        heads, convolution = settings.heads("num_attention_heads", width), config.get("conv_kernel_size") or 0
        settings.require(hidden_act="gelu", type_vocab_size=0, embedding_size=width, conv_groups=1)
        settings.require(attention_head_size=width // heads)
        for name, (wanted, default) in (
            _AS_PUBLISHED | ({"conv_act": ("gelu", "tanh")} if convolution else {})
        ).items():
            if config.get(name, default) != wanted:
                raise settings.unsupported(name, config.get(name, default), wanted)
        terms = config.get("pos_att_type") or []
        if sorted(terms.lower().replace(" ", "").split("|") if isinstance(terms, str) else terms) != [
            "c2p",
            "p2c",
        ]:
            raise settings.unsupported("pos_att_type", terms, "p2c|c2p")
        farthest = config.get("max_relative_positions", -1)
        sizes = (
            size("vocab_size"),
            width,
            size("num_hidden_layers"),
            heads,
            size("intermediate_size"),
            positions,
        )
        distances = (size("position_buckets", least=4), positions if farthest < 1 else farthest)
        return dataclasses.asdict(
            DebertaShape(*sizes, *distances, convolution, config.get("layer_norm_eps", 1e-7))
        )

    @classmethod
    def build(cls, sizes: dict[str, Any], model: ModelConfig) -> Self:
        return cls(DebertaShape(**sizes), model.remat, model.dtype, model.attention_dropout)

    def load(self, source: str) -> tuple[dict[str, Any], np.ndarray]:
        roots = r"embeddings|encoder\.(?:layer|rel_embeddings|LayerNorm|conv)"
        return _read_weights(Checkpoint(source, roots), self.shape)

    def origins(self) -> tuple[dict[str, Any], Any]:
        return _read_weights(Origins(), self.shape)

    def layers_above(self, name: str) -> int:
        return self.depth - 1 - int(name.removeprefix("layer_")) if name.startswith("layer_") else self.depth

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
        shape, key = self.shape, self.dropout_key(dropout)
        embedded = nn.LayerNorm(shape.epsilon, name="input")(vectors) * mask[..., None]
        hidden = embedded = drop(embedded, dropout, fold(key, self.depth))
        table = self.param("distances", nn.initializers.normal(0.02), (2 * shape.buckets, shape.width))
        needed, at = shape.distance_rows(mask.shape[1])
        distances = nn.LayerNorm(shape.epsilon, name="distances_norm")(table[needed])
        layer_type = nn.remat(DisentangledLayer) if self.remat else DisentangledLayer
        settings = (shape, dropout, product_type(self.dtype), self.attention_dropout)
        for index in range(self.depth):
            hidden = layer_type(*settings, name=f"layer_{index}")(
                hidden, mask, distances, at, fold(key, index)
            )
            if shape.convolution and not index:
                nearby = gelu(drop(self._convolved(embedded), dropout, fold(key, self.depth + 1)))
                hidden = nn.LayerNorm(shape.epsilon, name="convolution_norm")(hidden + nearby)
            hidden = after_layer(hidden, index)
        return hidden

    def _convolved(self, embedded: jax.Array) -> jax.Array:
        """Convolves states [B, L, W] along L, as a product that ONNX has a rule for."""
        size, width, length = self.shape.convolution, self.width, embedded.shape[1]
        kernel = self.param("convolution", nn.initializers.normal(0.02), (width, width, size))
        padded = jnp.pad(embedded, [(0, 0), (size // 2, size // 2), (0, 0)])
        windows = jnp.stack([padded[:, shift : shift + length] for shift in range(size)], axis=-1)
        bias = self.param("convolution_bias", nn.initializers.zeros, (width,))
        return jnp.einsum("blik,oik->blo", windows, kernel) + bias[None, None]


def _read_weights(checkpoint: Checkpoint, shape: DebertaShape) -> tuple[dict[str, Any], np.ndarray]:
    width = shape.width
    params: dict[str, Any] = {
        "input": checkpoint.norm("embeddings.LayerNorm", width),
        "distances": checkpoint.tensor("encoder.rel_embeddings.weight", 2 * shape.buckets, width),
        "distances_norm": checkpoint.norm("encoder.LayerNorm", width),
        **{f"layer_{n}": _layer(checkpoint, shape, f"encoder.layer.{n}") for n in range(shape.layers)},
    }
    if shape.convolution:
        params["convolution"] = checkpoint.tensor("encoder.conv.conv.weight", width, width, shape.convolution)
        params["convolution_bias"] = checkpoint.tensor("encoder.conv.conv.bias", width)
        params["convolution_norm"] = checkpoint.norm("encoder.conv.LayerNorm", width)
    return params, checkpoint.tensor("embeddings.word_embeddings.weight", shape.vocab_size, width)


def _layer(checkpoint: Checkpoint, shape: DebertaShape, name: str) -> dict[str, Any]:
    width, inner = shape.width, shape.inner_size
    projections = [f"{name}.attention.self.{part}_proj" for part in ("query", "key", "value")]
    return {
        "query_key_value": checkpoint.dense(projections, width, width),
        "attention_output": checkpoint.dense([f"{name}.attention.output.dense"], width, width),
        "attention_norm": checkpoint.norm(f"{name}.attention.output.LayerNorm", width),
        "inner": checkpoint.dense([f"{name}.intermediate.dense"], width, inner),
        "output": checkpoint.dense([f"{name}.output.dense"], inner, width),
        "output_norm": checkpoint.norm(f"{name}.output.LayerNorm", width),
    }
