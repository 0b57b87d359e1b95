"""E: adversarial learning. The shared layers learn to hide which task a text came from."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from mtl_jax.config import Config
from mtl_jax.data.batches import Batch
from mtl_jax.data.batches.groups import Group
from mtl_jax.errors import UserError
from mtl_jax.layers import discriminant
from mtl_jax.layers.pooling import mean_max_pool
from mtl_jax.models.mechanisms.base import Mechanism
from mtl_jax.models.parts import STATISTIC, Features, Params, Part, Statistics, Term, Terms, example
from mtl_jax.tasks import Task

if TYPE_CHECKING:
    from mtl_jax.models.towers import TowerNetwork

NAME = "discriminator"


@dataclasses.dataclass(frozen=True)
class Adversarial(Mechanism):
    """The discriminator is a parameter behind a gradient reversal or, if `fitted`, side state."""

    shared_layers = 1
    weight: float
    fitted: bool

    @classmethod
    def build(cls, config: Config, tasks: Sequence[Task]) -> Self:
        if len(tasks) < 2:
            raise UserError("Mechanism E learns to tell tasks apart. Add a second task, or leave E out.")
        fitted, weight = config.adversarial.form == "fitted", config.adversarial.weight
        return cls((0.01 if fitted else 0.05) if weight is None else weight, fitted)

    def parts(self, network: "TowerNetwork", existing: Mapping[str, Part]) -> dict[str, Part]:
        layer, inputs = nn.Dense(network.main_tasks), (example(1, 2 * network.width),)
        return {} if self.fitted else {NAME: Part(layer, inputs, network.main_groups, training_only=True)}

    def init_side(self, network: "TowerNetwork") -> Params:
        return {NAME: discriminant.init(network.main_tasks, 2 * network.width)} if self.fitted else {}

    def update_side(self, side: Params, statistics: Statistics) -> Params:
        if not self.fitted:
            return {}
        tasks, sums = statistics
        return {NAME: discriminant.update(side[NAME], tasks, sums["shift"], sums["scatter"])}

    def terms(
        self, network: "TowerNetwork", params: Params, group: Group, batch: Batch, features: Features
    ) -> Terms:
        pooled, tasks = mean_max_pool(features.shared[-1], batch.mask), group.first + batch.task
        shares = jnp.broadcast_to(batch.share[..., None] / pooled.shape[2], pooled.shape[:3])  # [K, B, S]
        truth, terms = jnp.broadcast_to(tasks[:, None, None], shares.shape), {}
        if self.fitted:
            logits = discriminant.logits(params[NAME], pooled)
            # The divergence from an even guess. Unlike a reversed loss, it does not pay for a wrong guess.
            losses = -jax.nn.log_softmax(logits).mean(-1) - math.log(network.main_tasks)
            shift, scatter = discriminant.moments(params[NAME], tasks, pooled, shares)
            terms = {STATISTIC + "shift": Term(shift), STATISTIC + "scatter": Term(scatter)}
        else:
            logits = network.parts[NAME].apply(params[NAME], reverse_gradient(pooled))
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, truth)
        return terms | {
            "adversarial": Term((losses * shares).sum((1, 2)), self.weight),
            "discriminator_accuracy": Term(((logits.argmax(-1) == truth) * shares).sum((1, 2))),
        }


def reverse_gradient(values: jax.Array) -> jax.Array:
    """The identity, with the opposite gradient."""
    return 2 * jax.lax.stop_gradient(values) - values
