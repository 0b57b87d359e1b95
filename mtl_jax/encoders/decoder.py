"""The decoders Llama and Qwen3 as encoders, and their checkpoints. SmolLM2 is a Llama."""

import dataclasses
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np

from mtl_jax.config import ModelConfig
from mtl_jax.encoders.base import AfterLayer, PretrainedEncoder
from mtl_jax.encoders.checkpoint import Checkpoint, Origins, Settings
from mtl_jax.layers.decoder import DecoderLayer, DecoderShape
from mtl_jax.layers.dropout import fold
from mtl_jax.system.kernels import product_type

_STRETCH = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")


class Decoder(PretrainedEncoder):
    """Runs a decoder's layers and its last norm. A token sees only those before it."""

    shape: DecoderShape
    remat: bool = False
    dtype: Any = "float32"
    attention_dropout: float | None = None

    @classmethod
    def describe(cls, source: str) -> dict[str, Any]:
        settings = Settings(source)
        settings.require(hidden_act="silu", use_sliding_window=False)
        config, size, qwen = settings.values, settings.size, settings.values["model_type"] == "qwen3"
        # Transformers 5 has one entry for what 4 has in two.
        rotation = config.get("rope_parameters") or config.get("rope_scaling") or {}
        if (form := rotation.get("rope_type", rotation.get("type", "default"))) not in ("default", "llama3"):
            raise settings.unsupported("rope_type", form, "default or llama3")
        width, heads = size("hidden_size"), size("num_attention_heads")
        shape = DecoderShape(
            vocab_size=size("vocab_size"),
            width=width,
            layers=size("num_hidden_layers"),
            heads=heads,
            key_heads=config.get("num_key_value_heads") or heads,
            head_size=config.get("head_dim") or (128 if qwen else width // heads),
            inner_size=size("intermediate_size"),
            max_positions=size("max_position_embeddings", 2048),
            base=float(rotation.get("rope_theta") or config.get("rope_theta") or 10_000),
            epsilon=config.get("rms_norm_eps", 1e-6),
            attention_bias=config.get("attention_bias", False),
            inner_bias=config.get("mlp_bias", False) and not qwen,
            norms_heads=qwen,
        )
        return dataclasses.asdict(shape) | {
            "stretch": [rotation[key] for key in _STRETCH if form == "llama3"]
        }

    @classmethod
    def build(cls, sizes: dict[str, Any], model: ModelConfig) -> Self:
        sizes = sizes | {"stretch": tuple(sizes["stretch"])}  # A module must be hashable.
        return cls(DecoderShape(**sizes), model.remat, model.dtype, model.attention_dropout)

    def load(self, source: str) -> tuple[dict[str, Any], np.ndarray]:
        return _read_weights(Checkpoint(source, "embed_tokens|layers|norm"), self.shape)

    def origins(self) -> tuple[dict[str, Any], Any]:
        return _read_weights(Origins(), self.shape)

    def layers_above(self, name: str) -> int:
        return 0 if name == "final_norm" else self.depth - 1 - int(name.removeprefix("layer_"))

    @property
    def width(self) -> int:
        return self.shape.width

    @property
    def depth(self) -> int:
        return self.shape.layers

    @property
    def projection_size(self) -> int:
        return self.shape.projection_size

    @property
    def looks_ahead(self) -> bool:
        return False

    @nn.compact
    def __call__(
        self,
        vectors: jax.Array,
        mask: jax.Array,
        segments: jax.Array,
        dropout: float,
        after_layer: AfterLayer,
    ) -> jax.Array:
        hidden, key = vectors, self.dropout_key(dropout)
        layer_type = nn.remat(DecoderLayer) if self.remat else DecoderLayer
        settings = (self.shape, dropout, product_type(self.dtype), self.attention_dropout)
        for index in range(self.depth):
            hidden = layer_type(*settings, name=f"layer_{index}")(hidden, mask, fold(key, index))
            if index == self.depth - 1:  # Before the hook, whose last result is what the heads read.
                hidden = nn.RMSNorm(self.shape.epsilon, name="final_norm")(hidden)
            hidden = after_layer(hidden, index)
        return hidden


def _read_weights(checkpoint: Checkpoint, shape: DecoderShape) -> tuple[dict[str, Any], np.ndarray]:
    params = {f"layer_{index}": _layer(checkpoint, shape, f"layers.{index}") for index in range(shape.layers)}
    params["final_norm"] = checkpoint.norm("norm", shape.width, bias=False)
    return params, checkpoint.tensor("embed_tokens.weight", shape.vocab_size, shape.width)


def _layer(checkpoint: Checkpoint, shape: DecoderShape, name: str) -> dict[str, Any]:
    width, inner, attention, bias = shape.width, shape.inner_size, f"{name}.self_attn", shape.attention_bias
    sizes = [heads * shape.head_size for heads in (shape.heads, shape.key_heads, shape.key_heads)]
    gated = [f"{name}.mlp.gate_proj", f"{name}.mlp.up_proj"]
    params = {
        "attention_norm": checkpoint.norm(f"{name}.input_layernorm", width, bias=False),
        "query_key_value": checkpoint.dense(
            [f"{attention}.{part}_proj" for part in "qkv"], width, sizes, bias
        ),
        "attention_output": checkpoint.dense([f"{attention}.o_proj"], sizes[0], width, bias),
        "inner_norm": checkpoint.norm(f"{name}.post_attention_layernorm", width, bias=False),
        "inner": checkpoint.dense(gated, width, inner, shape.inner_bias),
        "output": checkpoint.dense([f"{name}.mlp.down_proj"], inner, width, shape.inner_bias),
    }
    for part in ("query", "key") if shape.norms_heads else ():
        params[f"{part}_norm"] = checkpoint.norm(f"{attention}.{part[0]}_norm", shape.head_size, bias=False)
    return params
