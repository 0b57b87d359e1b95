"""Public names of `mtl_jax.models.mechanisms.base`, for a `Mechanism`'s parameters and terms."""

from mtl_jax.losses.base import STATISTIC, Statistics, Term, Terms
from mtl_jax.models.base import Params
from mtl_jax.models.mechanisms.base import Features, Part, example

__all__ = ["STATISTIC", "Features", "Params", "Part", "Statistics", "Term", "Terms", "example"]
