"""Reads the checkpoints of Hugging Face Transformers into the parameters of `Encoder`."""

import re
from typing import Any

import numpy as np

from mtl_jax.data import hub
from mtl_jax.errors import UserError
from mtl_jax.layers.transformer import EncoderShape

_FAMILIES = ("bert", "distilbert", "roberta", "xlm-roberta")  # MiniLM calls itself bert.
_SUPPORTED = "Choose a BERT, MiniLM, DistilBERT, RoBERTa or XLM-R model."

# Settings that change the function, each with the only value that `Encoder` computes.
_FIXED_SETTINGS = {
    "hidden_act": "gelu",
    "activation": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
}

# The parts of a layer: our name, then BERT's and RoBERTa's, then DistilBERT's.
_LAYER_PARTS = {
    "query": ("attention.self.query", "attention.q_lin"),
    "key": ("attention.self.key", "attention.k_lin"),
    "value": ("attention.self.value", "attention.v_lin"),
    "attention_output": ("attention.output.dense", "attention.out_lin"),
    "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm"),
    "inner": ("intermediate.dense", "ffn.lin1"),
    "output": ("output.dense", "ffn.lin2"),
    "output_norm": ("output.LayerNorm", "output_layer_norm"),
}
# A model with a head keeps its encoder under a prefix, such as `bert.`.
_ENCODER_TENSOR = re.compile(r"(?:^|\.)((?:embeddings|(?:encoder|transformer)\.layer)\..*)")


def encoder_shape(source: str) -> EncoderShape:
    """The shape of the encoder in a folder or on the hub, from its config.json alone."""
    config = hub.load_model_config(source)
    family = config.get("model_type")
    if family not in _FAMILIES:
        raise UserError(f"{source} has the model_type {family!r}, which is not supported. {_SUPPORTED}")
    for name, value in _FIXED_SETTINGS.items():
        if config.get(name, value) != value:
            raise UserError(
                f"{source} sets {name} to {config[name]!r}, and only {value!r} is supported. {_SUPPORTED}"
            )

    def size(name: str, default: int | None = None, least: int = 1) -> int:
        value = config.get(name, default)
        if not isinstance(value, int) or value < least:
            raise UserError(f"The config.json of {source} needs a whole number for {name}, not {value!r}.")
        return value

    distilled = family == "distilbert"
    offset = size("pad_token_id", 1, least=0) + 1 if "roberta" in family else 0
    shape = EncoderShape(
        vocab_size=size("vocab_size"),
        width=size("dim" if distilled else "hidden_size"),
        layers=size("n_layers" if distilled else "num_hidden_layers"),
        heads=size("n_heads" if distilled else "num_attention_heads"),
        inner_size=size("hidden_dim" if distilled else "intermediate_size"),
        max_positions=size("max_position_embeddings", 512) - offset,
        position_offset=offset,
        segment_types=0 if distilled else size("type_vocab_size", 2),
        epsilon=1e-12 if distilled else config.get("layer_norm_eps", 1e-12),
    )
    if shape.width % shape.heads:
        raise UserError(
            f"The config.json of {source} has {shape.heads} heads, which do not divide its width."
        )
    return shape


def load_encoder(source: str) -> tuple[EncoderShape, dict[str, Any], np.ndarray]:
    """The shape, the NumPy parameters for `Encoder(shape)`, and the token table [vocabulary, width].

    The checkpoint's pooler and heads are left out.
    """
    shape = encoder_shape(source)
    checkpoint = _Checkpoint(source)
    width, position_rows = shape.width, shape.position_offset + shape.max_positions
    embeddings = {
        "positions": checkpoint.tensor("embeddings.position_embeddings.weight", position_rows, width),
        "norm": checkpoint.norm("embeddings.LayerNorm", width),
    }
    if shape.segment_types:
        name = "embeddings.token_type_embeddings.weight"
        embeddings["segments"] = checkpoint.tensor(name, shape.segment_types, width)
    layers = {f"layer_{index}": _layer(checkpoint, shape, index) for index in range(shape.layers)}
    table = checkpoint.tensor("embeddings.word_embeddings.weight", shape.vocab_size, width)
    return shape, {"input": embeddings, **layers}, table


class _Checkpoint:
    """Hands out each of an encoder's tensors once, checked against the shape that its config implies."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.tensors = {}
        for name, tensor in hub.load_tensors(source, lambda name: bool(_ENCODER_TENSOR.search(name))).items():
            bare = _ENCODER_TENSOR.findall(name)[0]
            self.tensors[bare.replace(".gamma", ".weight").replace(".beta", ".bias")] = tensor

    def tensor(self, name: str, *shape: int) -> np.ndarray:
        tensor = self.tensors.pop(name, None)
        if tensor is None or tensor.shape != shape:
            found = "is missing" if tensor is None else f"has the shape {tensor.shape}, not {shape}"
            raise UserError(
                f"The weights of {self.source} do not fit its config.json: {name} {found}. "
                "Take both files from the same model."
            )
        return tensor

    def norm(self, name: str, width: int) -> dict[str, np.ndarray]:
        return {"scale": self.tensor(f"{name}.weight", width), "bias": self.tensor(f"{name}.bias", width)}

    def dense(self, names: list[str], inputs: int, outputs: int) -> dict[str, np.ndarray]:
        """Linear layers that read the same input, side by side."""
        weights = np.concatenate([self.tensor(f"{name}.weight", outputs, inputs) for name in names])
        bias = np.concatenate([self.tensor(f"{name}.bias", outputs) for name in names])
        return {"kernel": np.ascontiguousarray(weights.T), "bias": bias}


def _layer(checkpoint: _Checkpoint, shape: EncoderShape, index: int) -> dict[str, Any]:
    distilled = shape.segment_types == 0
    prefix = f"{'transformer' if distilled else 'encoder'}.layer.{index}"
    name = {part: f"{prefix}.{names[distilled]}" for part, names in _LAYER_PARTS.items()}
    width = shape.width
    return {
        "query_key_value": checkpoint.dense([name["query"], name["key"], name["value"]], width, width),
        "attention_output": checkpoint.dense([name["attention_output"]], width, width),
        "attention_norm": checkpoint.norm(name["attention_norm"], width),
        "inner": checkpoint.dense([name["inner"]], width, shape.inner_size),
        "output": checkpoint.dense([name["output"]], shape.inner_size, width),
        "output_norm": checkpoint.norm(name["output_norm"], width),
    }
