"""Public names of `mtl_jax.models.mechanisms.base`, for a `Mechanism`'s heads."""

from mtl_jax.models.mechanisms.base import Head, weighted_sum

Softmax = Regression = Parser = Head  # It follows its group's kind.

__all__ = ["Head", "Parser", "Regression", "Softmax", "weighted_sum"]
