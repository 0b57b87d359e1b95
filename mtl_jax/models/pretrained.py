"""Reads a pretrained BERT's shape and weights, for a training loop of your own."""

from mtl_jax.encoders.bert_weights import encoder_shape, load_encoder

__all__ = ["encoder_shape", "load_encoder"]
