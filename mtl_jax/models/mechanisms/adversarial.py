"""E: adversarial learning. The shared layers learn to hide which task a text came from."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from mtl_jax.config import Config
from mtl_jax.data.batches import Batch
from mtl_jax.data.groups import Group
from mtl_jax.errors import UserError
from mtl_jax.layers.pooling import mean_max_pool
from mtl_jax.models.mechanisms.base import Mechanism
from mtl_jax.models.parts import Features, Params, Part, Term, Terms, example
from mtl_jax.tasks import Task

if TYPE_CHECKING:
    from mtl_jax.models.towers import TowerNetwork


@dataclasses.dataclass(frozen=True)
class Adversarial(Mechanism):
    shared_layers = 1
    weight: float

    @classmethod
    def build(cls, config: Config, tasks: Sequence[Task]) -> Self:
        if len(tasks) < 2:
            raise UserError("Mechanism E learns to tell tasks apart. Add a second task, or leave E out.")
        return cls(config.adversarial.weight)

    def parts(self, network: "TowerNetwork", existing: Mapping[str, Part]) -> dict[str, Part]:
        layer, inputs = nn.Dense(network.main_tasks), (example(1, 2 * network.width),)
        return {"discriminator": Part(layer, inputs, network.main_groups, training_only=True)}

    def terms(
        self, network: "TowerNetwork", params: Params, group: Group, batch: Batch, features: Features
    ) -> Terms:
        pooled = reverse_gradient(mean_max_pool(features.shared[-1], batch.mask))  # [K, B, S, 2W]
        logits = network.parts["discriminator"].apply(params["discriminator"], pooled)
        tasks = jnp.broadcast_to((group.first + batch.task)[:, None, None], logits.shape[:-1])

        def over_rows(values: jax.Array) -> jax.Array:
            return (values.mean(-1) * batch.share).sum(1)

        losses = optax.softmax_cross_entropy_with_integer_labels(logits, tasks)
        return {
            "adversarial": Term(over_rows(losses), self.weight),
            "discriminator_accuracy": Term(over_rows(logits.argmax(-1) == tasks)),
        }


def reverse_gradient(values: jax.Array) -> jax.Array:
    """The identity, with the opposite gradient."""
    return 2 * jax.lax.stop_gradient(values) - values
