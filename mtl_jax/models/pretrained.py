"""Public names of `mtl_jax.encoders.bert_weights`."""

from mtl_jax.encoders.bert_weights import encoder_shape, load_encoder

__all__ = ["encoder_shape", "load_encoder"]
