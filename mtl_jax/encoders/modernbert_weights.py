"""Reads the checkpoints of Hugging Face Transformers into the parameters of `ModernBert`."""

from typing import Any

import numpy as np

from mtl_jax.encoders.checkpoint import Checkpoint, Settings
from mtl_jax.errors import UserError
from mtl_jax.layers.rotary_transformer import RotaryShape

_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


def encoder_shape(source: str) -> RotaryShape:
    """Returns a ModernBERT's shape from its config.json alone, as Transformers 4 or 5 writes it."""
    settings = Settings(source)
    settings.require(hidden_activation="gelu", rope_scaling=None, is_causal=False)
    config, size = settings.values, settings.size
    width, layers = size("hidden_size"), size("num_hidden_layers")
    return RotaryShape(
        vocab_size=size("vocab_size"),
        width=width,
        layers=layers,
        heads=settings.heads("num_attention_heads", width),
        inner_size=size("intermediate_size"),
        max_positions=size("max_position_embeddings", 8192),
        global_layers=_global_layers(settings, layers),
        reach=size("local_attention", 128) // 2,
        global_base=_rotary_base(settings, _GLOBAL, config.get("global_rope_theta", 160_000)),
        local_base=_rotary_base(settings, _LOCAL, config.get("local_rope_theta", 10_000)),
        epsilon=config.get("norm_eps", 1e-5),
        norm_bias=config.get("norm_bias", False),
        attention_bias=config.get("attention_bias", False),
        inner_bias=config.get("mlp_bias", False),
    )


def _global_layers(settings: Settings, layers: int) -> tuple[int, ...]:
    kinds = settings.values.get("layer_types")
    if kinds is None:
        return tuple(range(0, layers, settings.size("global_attn_every_n_layers", 3)))
    if len(kinds) != layers or any(kind not in (_GLOBAL, _LOCAL) for kind in kinds):
        raise UserError(
            f"The config.json of {settings.source} needs {_GLOBAL} or {_LOCAL} in layer_types for each of "
            f"its {layers} layers."
        )
    return tuple(index for index, kind in enumerate(kinds) if kind == _GLOBAL)


def _rotary_base(settings: Settings, kind: str, default: float | None) -> float:
    rotation = (settings.values.get("rope_parameters") or {}).get(kind) or {}
    if rotation.get("rope_type", "default") != "default":
        raise settings.unsupported("rope_type", rotation["rope_type"], "default")
    # In Transformers 4, a local base of null stands for the global one.
    return float(rotation.get("rope_theta") or default or settings.values.get("global_rope_theta") or 160_000)


def load_weights(source: str) -> tuple[dict[str, Any], np.ndarray]:
    """Returns the NumPy parameters, and the token table [vocabulary, width]. Any head is left out."""
    return read_weights(Checkpoint(source, "embeddings|layers|final_norm"), encoder_shape(source))


def read_weights(checkpoint: Checkpoint, shape: RotaryShape) -> tuple[dict[str, Any], np.ndarray]:
    """Returns the parameters and the token table that a checkpoint holds."""
    params = {
        "input": checkpoint.norm("embeddings.norm", shape.width, shape.norm_bias),
        **{f"layer_{index}": _layer(checkpoint, shape, index) for index in range(shape.layers)},
        "final_norm": checkpoint.norm("final_norm", shape.width, shape.norm_bias),
    }
    return params, checkpoint.tensor("embeddings.tok_embeddings.weight", shape.vocab_size, shape.width)


def _layer(checkpoint: Checkpoint, shape: RotaryShape, index: int) -> dict[str, Any]:
    name, width, inner = f"layers.{index}", shape.width, shape.inner_size
    params = {
        "query_key_value": checkpoint.dense([f"{name}.attn.Wqkv"], width, 3 * width, shape.attention_bias),
        "attention_output": checkpoint.dense([f"{name}.attn.Wo"], width, width, shape.attention_bias),
        "inner_norm": checkpoint.norm(f"{name}.mlp_norm", width, shape.norm_bias),
        "inner": checkpoint.dense([f"{name}.mlp.Wi"], width, 2 * inner, shape.inner_bias),
        "output": checkpoint.dense([f"{name}.mlp.Wo"], inner, width, shape.inner_bias),
    }
    if index:
        params["attention_norm"] = checkpoint.norm(f"{name}.attn_norm", width, shape.norm_bias)
    return params
