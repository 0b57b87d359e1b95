"""Mechanisms of your own for `SharedPrivate`, named by a letter. `adapter.py` runs them."""

from mtl_jax.models.mechanisms.base import Mechanism, register_mechanism

__all__ = ["Mechanism", "register_mechanism"]
