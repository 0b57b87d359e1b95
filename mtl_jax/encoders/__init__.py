"""Encoders: from the tokens' vectors to their states. `base.Encoder` is the interface."""

from mtl_jax.config import Config, ModelConfig
from mtl_jax.data import hub
from mtl_jax.encoders.base import Encoder, PretrainedEncoder
from mtl_jax.encoders.checkpoint import SUPPORTED
from mtl_jax.errors import UserError
from mtl_jax.registry import Registry

__all__ = ["Encoder", "PretrainedEncoder", "register_encoder", "register_pretrained"]

# By `model.block`. An encoder gets those keys of `model` that it has a field for.
ENCODERS: Registry[Encoder] = Registry(
    "encoder",
    {
        "lstm": "mtl_jax.encoders.lstm:LSTMEncoder",
        "attention": "mtl_jax.encoders.attention:AttentionEncoder",
    },
    supplied=(*ModelConfig.model_fields, "parent", "name"),
)
# By the `model_type` in a pretrained model's config.json. MiniLM calls itself bert.
PRETRAINED: Registry[PretrainedEncoder] = Registry(
    "pretrained encoder",
    dict.fromkeys(
        ("bert", "distilbert", "roberta", "xlm-roberta", "camembert", "electra", "mpnet"),
        "mtl_jax.encoders.bert:Bert",
    )
    | {"modernbert": "mtl_jax.encoders.modernbert:ModernBert"}
    | {"deberta-v2": "mtl_jax.encoders.deberta:Deberta"}  # And v3.
    | dict.fromkeys(("llama", "qwen3"), "mtl_jax.encoders.decoder:Decoder"),
)
register_encoder = ENCODERS.register
register_pretrained = PRETRAINED.register


def untrained_encoder(config: Config) -> Encoder:
    """Returns the encoder that `model.block` names."""
    return ENCODERS.create(config.model.block, config.options, **dict(config.model))


def pretrained_family(model_type: str) -> type[PretrainedEncoder]:
    """Returns the encoder class for the `model_type` in a pretrained model's config.json."""
    return PRETRAINED[model_type]  # type: ignore[return-value]


def describe_pretrained(source: str) -> dict:
    """Returns the family and sizes of the encoder in a folder or on the hub, from its config.json alone."""
    model_type = hub.load_model_config(source).get("model_type", "")
    if model_type not in PRETRAINED:
        raise UserError(f"{source} has the model_type {model_type!r}, which is not supported. {SUPPORTED}")
    return {"model_type": model_type, **pretrained_family(model_type).describe(source)}
