"""Two controls for HTAN: hard sharing with something after each layer that depends on no task or position."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.config import Config
from mtl_jax.data.batches import Batch
from mtl_jax.methods import register_method
from mtl_jax.methods.hard import Hard
from mtl_jax.models import HardSharing
from mtl_jax.models.base import Activations
from mtl_jax.tasks import Task


class ScaledModel(HardSharing):
    """Multiplies each layer's states by a learned number."""

    def setup(self) -> None:
        self.log_scales = self.param("log_scales", nn.initializers.zeros, (self.encoder.depth,))

    def states(
        self, vectors: jax.Array, segments: jax.Array, batch: Batch, task: Task, train: bool
    ) -> Activations:
        scales = jnp.exp(self.log_scales)
        return self.run_encoder(vectors, segments, batch, train, lambda hidden, layer: scales[layer] * hidden)


class BentModel(HardSharing):
    """Applies a fixed nonlinearity, the leaky ReLU with a slope of 0.3, to each layer's states."""

    def states(
        self, vectors: jax.Array, segments: jax.Array, batch: Batch, task: Task, train: bool
    ) -> Activations:
        return self.run_encoder(vectors, segments, batch, train, lambda hidden, _: nn.leaky_relu(hidden, 0.3))


class Scaled(Hard):
    def model(self, config: Config, **fields: Any) -> ScaledModel:
        return ScaledModel(**fields)


class Bent(Hard):
    def model(self, config: Config, **fields: Any) -> BentModel:
        return BentModel(**fields)


register_method("hard-scaled", Scaled)
register_method("hard-bent", Bent)
