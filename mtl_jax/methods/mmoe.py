"""`mmoe`: a multi-gate mixture of experts (Ma et al. 2018), on each token's state."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import PositiveInt

from mtl_jax.config import Config
from mtl_jax.data.batches import Batch
from mtl_jax.methods.base import Method
from mtl_jax.models import HardSharing
from mtl_jax.models.base import Activations
from mtl_jax.tasks import Task


class MixtureOfExperts(HardSharing):
    """A shared encoder under shared experts, which each task mixes with its gate G.

    A token's state h becomes Σe softmax(G h)[e] · relu(We h + be).
    """

    experts: int = 4

    reuses_passes = True

    def states(
        self, vectors: jax.Array, segments: jax.Array, batch: Batch, task: Task, train: bool
    ) -> Activations:
        activations = super().states(vectors, segments, batch, task, train)
        hidden = self.once(batch, "hidden", lambda: self.drop(activations["words"], train))
        layers = nn.Dense(self.experts * self.width, name="expert_layers")
        experts = self.once(batch, "experts", lambda: nn.relu(layers(hidden)))
        experts = experts.reshape(*batch.mask.shape, self.experts, self.width)
        gates = nn.softmax(self.own(task, "gate", nn.Dense(self.experts, use_bias=False))(hidden))
        return activations | {"words": jnp.einsum("ble,blew->blw", gates, experts)}


@dataclasses.dataclass(frozen=True)
class Mmoe(Method):
    """Builds a `MixtureOfExperts` model."""

    experts: PositiveInt = 4

    def model(self, config: Config, **fields: Any) -> MixtureOfExperts:
        return MixtureOfExperts(**fields, experts=self.experts)
