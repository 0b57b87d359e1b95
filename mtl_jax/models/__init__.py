"""The models, as Flax modules that need no config, data set or trainer."""

from mtl_jax.models.base import MultiTaskModel, Output
from mtl_jax.models.hard_sharing import HardSharing
from mtl_jax.models.htan import HTAN
from mtl_jax.models.shared_private import SharedPrivate

__all__ = ["HTAN", "HardSharing", "MultiTaskModel", "Output", "SharedPrivate"]
