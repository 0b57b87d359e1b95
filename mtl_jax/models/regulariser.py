"""A public name of `mtl_jax.losses.learned_metric`."""

from mtl_jax.losses.learned_metric import LearnedMetric

__all__ = ["LearnedMetric"]
