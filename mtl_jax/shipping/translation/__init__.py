"""Translates a traced JAX function to ONNX, operation by operation. It knows no model."""

from mtl_jax.shipping.translation import arithmetic, layouts, loops, products  # noqa: F401
