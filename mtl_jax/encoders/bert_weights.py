"""Reads the checkpoints of Hugging Face Transformers into the parameters of `Encoder`."""

from typing import Any

import numpy as np

from mtl_jax.encoders.checkpoint import SUPPORTED, Checkpoint, Settings
from mtl_jax.errors import UserError
from mtl_jax.layers.positions import RELATIVE_BUCKETS
from mtl_jax.layers.transformer import EncoderShape

_ROBERTAS = ("roberta", "xlm-roberta", "camembert")
_FAMILIES = ("bert", "distilbert", "electra", "mpnet", *_ROBERTAS)  # MiniLM calls itself bert.

# The parts of a layer: our name, then BERT's, DistilBERT's and MPNet's. The rest follow BERT.
_LAYER_PARTS = {
    "query": ("attention.self.query", "attention.q_lin", "attention.attn.q"),
    "key": ("attention.self.key", "attention.k_lin", "attention.attn.k"),
    "value": ("attention.self.value", "attention.v_lin", "attention.attn.v"),
    "attention_output": ("attention.output.dense", "attention.out_lin", "attention.attn.o"),
    "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm", "attention.LayerNorm"),
    "inner": ("intermediate.dense", "ffn.lin1", "intermediate.dense"),
    "output": ("output.dense", "ffn.lin2", "output.dense"),
    "output_norm": ("output.LayerNorm", "output_layer_norm", "output.LayerNorm"),
}
_ROOTS = r"embeddings|embeddings_project|(?:encoder|transformer)\.(?:layer|relative_attention_bias)"


def encoder_shape(source: str) -> EncoderShape:
    """Returns the shape of the encoder in a folder or on the hub, from its config.json alone."""
    settings = Settings(source)
    family, size = settings.values.get("model_type"), settings.size
    if family not in _FAMILIES:
        cure = "Read it with `mtl_jax.encoders.describe_pretrained`." if family == "modernbert" else SUPPORTED
        raise UserError(f"{source} has the model_type {family!r}, which is not supported here. {cure}")
    settings.require(
        hidden_act="gelu",
        activation="gelu",
        position_embedding_type="absolute",
        is_decoder=False,
        relative_attention_num_buckets=RELATIVE_BUCKETS,
    )
    distilled, mpnet = family == "distilbert", family == "mpnet"
    # Positions count on from the padding token's id, which MPNet takes to be 1 whatever its config says.
    offset = size("pad_token_id", 1, least=0) + 1 if family in _ROBERTAS else 2 if mpnet else 0
    width = size("dim" if distilled else "hidden_size")
    embedding_size = size("embedding_size", 128) if family == "electra" else width
    return EncoderShape(
        vocab_size=size("vocab_size"),
        width=width,
        layers=size("n_layers" if distilled else "num_hidden_layers"),
        heads=settings.heads("n_heads" if distilled else "num_attention_heads", width),
        inner_size=size("hidden_dim" if distilled else "intermediate_size"),
        max_positions=size("max_position_embeddings", 512) - offset,
        position_offset=offset,
        segment_types=0 if distilled or mpnet else size("type_vocab_size", 2),
        epsilon=1e-12 if distilled else settings.values.get("layer_norm_eps", 1e-12),
        embedding_size=None if embedding_size == width else embedding_size,
        relative_positions=mpnet,
    )


def load_encoder(source: str) -> tuple[EncoderShape, dict[str, Any], np.ndarray]:
    """Reads a pretrained BERT or one of its relatives, without its pooler and heads.

    Args:
        source: A folder, or a model's id on the hub.

    Returns:
        The shape, the NumPy parameters for `Encoder(shape)`, and the token table [vocabulary, size].

    Example:
        shape, params, table = load_encoder("sentence-transformers/all-MiniLM-L6-v2")
        states = Encoder(shape).apply({"params": params}, table[tokens], segments, mask)
    """
    shape = encoder_shape(source)
    return shape, *read_weights(Checkpoint(source, _ROOTS), shape)


def read_weights(checkpoint: Checkpoint, shape: EncoderShape) -> tuple[dict[str, Any], np.ndarray]:
    """Returns the parameters and the token table that a checkpoint holds."""
    params: dict[str, Any] = {"input": _input(checkpoint, shape)}
    if shape.relative_positions:
        name = "encoder.relative_attention_bias.weight"
        params["relative_positions"] = checkpoint.tensor(name, RELATIVE_BUCKETS, shape.heads)
    params |= {f"layer_{index}": _layer(checkpoint, shape, index) for index in range(shape.layers)}
    size = shape.embedding_size or shape.width
    return params, checkpoint.tensor("embeddings.word_embeddings.weight", shape.vocab_size, size)


def _input(checkpoint: Checkpoint, shape: EncoderShape) -> dict[str, Any]:
    size, position_rows = shape.embedding_size or shape.width, shape.position_offset + shape.max_positions
    params = {
        "positions": checkpoint.tensor("embeddings.position_embeddings.weight", position_rows, size),
        "norm": checkpoint.norm("embeddings.LayerNorm", size),
    }
    if shape.segment_types:
        name = "embeddings.token_type_embeddings.weight"
        params["segments"] = checkpoint.tensor(name, shape.segment_types, size)
    if shape.embedding_size:
        params["projection"] = checkpoint.dense(["embeddings_project"], size, shape.width)
    return params


def _layer(checkpoint: Checkpoint, shape: EncoderShape, index: int) -> dict[str, Any]:
    distilled = shape.segment_types == 0 and not shape.relative_positions
    prefix = f"{'transformer' if distilled else 'encoder'}.layer.{index}"
    column = 2 if shape.relative_positions else 1 if distilled else 0
    name = {part: f"{prefix}.{names[column]}" for part, names in _LAYER_PARTS.items()}
    width = shape.width
    return {
        "query_key_value": checkpoint.dense([name["query"], name["key"], name["value"]], width, width),
        "attention_output": checkpoint.dense([name["attention_output"]], width, width),
        "attention_norm": checkpoint.norm(name["attention_norm"], width),
        "inner": checkpoint.dense([name["inner"]], width, shape.inner_size),
        "output": checkpoint.dense([name["output"]], shape.inner_size, width),
        "output_norm": checkpoint.norm(name["output_norm"], width),
    }
