"""Mechanism E, adversarial learning: the top shared layer learns to hide which task a text came from."""

import dataclasses
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.config import Config
from mtl_jax.data.batches import Batch
from mtl_jax.errors import UserError
from mtl_jax.layers import discriminant, replay
from mtl_jax.layers.pooling import mean_max_pool
from mtl_jax.losses.base import STATISTIC, Clock, Regulariser, Statistics, Term, Terms, over_rows
from mtl_jax.models import MultiTaskModel, Output


def reverse_gradient(values: jax.Array) -> jax.Array:
    """Returns `values` unchanged, and negates their gradient."""
    return 2 * jax.lax.stop_gradient(values) - values


@dataclasses.dataclass(frozen=True)
class Adversarial(Regulariser):
    """Li et al.'s Eq. 13: a linear discriminator that is trained behind a gradient reversal."""

    weight: float
    # At full weight from the start, the shared layer hides the task in the cheapest way: by going constant.
    ramp: bool

    needs = ("shared",)

    def strength(self, clock: Clock) -> Any:
        return clock.progress**2 if self.ramp else 1.0

    def check(self, model: MultiTaskModel) -> None:
        if len(model.main_tasks) < 2:
            raise UserError("Mechanism E learns to tell tasks apart. Add a second task, or leave E out.")

    def init_params(self, key: jax.Array, model: MultiTaskModel) -> Any:
        return nn.Dense(len(model.main_tasks)).init(key, jnp.zeros((1, 2 * model.width)))["params"]

    def terms(self, params: Any, state: Any, batch: Batch, output: Output) -> Terms:
        pooled = _pooled(batch, output)
        logits = discriminant.logits(params, reverse_gradient(pooled))
        losses = -jax.nn.log_softmax(logits)[..., batch.task]
        return self._terms(losses, logits, batch) | _moments(batch, pooled)

    def update(
        self, state: Any, statistics: Statistics, tables: dict[str, jax.Array], clock: Clock
    ) -> tuple[Any, dict[str, jax.Array]]:
        return state, _spread(statistics)

    def _terms(self, losses: jax.Array, logits: jax.Array, batch: Batch) -> Terms:
        return {
            "adversarial": Term(over_rows(losses, batch), self.weight),
            "discriminator_accuracy": Term(over_rows(logits.argmax(-1) == batch.task, batch)),
        }


@dataclasses.dataclass(frozen=True)
class RememberingAdversarial(Adversarial):
    """Gradient reversal against a discriminator that is trained on a replay buffer.

    Between steps it takes several gradient steps on each task's latest features. It so sees all tasks at once
    under any schedule, and cannot be fooled by features that merely move about.
    """

    batches: int  # The batches of each task that the buffer holds.
    rows: int  # The rows of a step's batch.

    def init_params(self, key: jax.Array, model: MultiTaskModel) -> Any:
        return {}

    def init_state(self, key: jax.Array, model: MultiTaskModel, tables: dict[str, jax.Array]) -> Any:
        texts = 1 + (any(task.pair for task in model.main_tasks) and not model.joins_pairs)
        return replay.init(len(model.main_tasks), self.batches, (self.rows, texts), 2 * model.width)

    def terms(self, params: Any, state: Any, batch: Batch, output: Output) -> Terms:
        pooled = _pooled(batch, output)

        def among_all_rows(name: str, values: jax.Array) -> Term:
            """Scatters this device's rows into zeros, so that the sum over devices holds all rows."""
            empty = jnp.zeros_like(state[name][0, 0])
            return Term(empty.at[batch.numbers, : values.shape[1]].set(values, mode="drop"))

        return super().terms(state, None, batch, output) | {
            STATISTIC + "pooled": among_all_rows("vectors", pooled),
            STATISTIC + "pooled_shares": among_all_rows("shares", _shares(batch, pooled)),
        }

    def _terms(self, losses: jax.Array, logits: jax.Array, batch: Batch) -> Terms:
        # An even guess hides a text. To pay for more would teach it to pose as another task.
        return super()._terms(jnp.minimum(losses, math.log(logits.shape[-1])), logits, batch)

    def update(
        self, state: Any, statistics: Statistics, tables: dict[str, jax.Array], clock: Clock
    ) -> tuple[Any, dict[str, jax.Array]]:
        tasks, sums = statistics
        return replay.update(state, tasks, sums["pooled"], sums["pooled_shares"]), _spread(statistics)


class FittedAdversarial(Adversarial):
    """A discriminator that is refitted after each step, by discriminant analysis on running moments."""

    def init_params(self, key: jax.Array, model: MultiTaskModel) -> Any:
        return {}

    def init_state(self, key: jax.Array, model: MultiTaskModel, tables: dict[str, jax.Array]) -> Any:
        return discriminant.init(len(model.main_tasks), 2 * model.width)

    def terms(self, params: Any, state: Any, batch: Batch, output: Output) -> Terms:
        pooled = _pooled(batch, output)
        logits = discriminant.logits(state, pooled)
        # The divergence from an even guess. Unlike a reversed loss, it does not pay for a wrong guess.
        losses = -jax.nn.log_softmax(logits).mean(-1) - math.log(logits.shape[-1])
        shift, scatter = discriminant.moments(
            state, jnp.asarray(batch.task)[None], pooled[None], _shares(batch, pooled)[None]
        )
        statistics = {STATISTIC + "shift": Term(shift[0]), STATISTIC + "scatter": Term(scatter[0])}
        return statistics | self._terms(losses, logits, batch) | _moments(batch, pooled)

    def update(
        self, state: Any, statistics: Statistics, tables: dict[str, jax.Array], clock: Clock
    ) -> tuple[Any, dict[str, jax.Array]]:
        tasks, sums = statistics
        return discriminant.update(state, tasks, sums["shift"], sums["scatter"]), _spread(statistics)


def _pooled(batch: Batch, output: Output) -> jax.Array:
    """Returns the pooled states of the top shared layer, [B, texts, 2W]."""
    pooled = mean_max_pool(output.activations["shared"][-1], batch.mask)
    return pooled.reshape(len(pooled), -1, pooled.shape[-1])


def _shares(batch: Batch, pooled: jax.Array) -> jax.Array:
    """Returns each text's share of the step, [B, texts]."""
    return jnp.broadcast_to(batch.example_weights[:, None] / pooled.shape[1], pooled.shape[:2])


def _moments(batch: Batch, pooled: jax.Array) -> Terms:
    """Returns the features' weighted sums of powers 0, 1 and 2, as one statistic [3, 2W]."""
    pooled = jax.lax.stop_gradient(pooled).astype(jnp.float32)
    powers = jnp.stack([jnp.ones_like(pooled), pooled, pooled**2])
    return {STATISTIC + "powers": Term(jnp.einsum("bt,pbtw->pw", _shares(batch, pooled), powers))}


def _spread(statistics: Statistics) -> dict[str, jax.Array]:
    """Returns the metric `shared_spread`: the features' mean standard deviation over one task's texts."""
    count, total, squares = jnp.moveaxis(statistics.sums["powers"], 1, 0)
    count = jnp.maximum(count, 1e-9)
    return {"shared_spread": jnp.sqrt(jnp.maximum(squares / count - (total / count) ** 2, 0)).mean()}


def from_config(config: Config) -> Adversarial:
    """Builds the form that `config.adversarial` asks for."""
    settings = config.adversarial
    if settings.form == "fitted":
        return FittedAdversarial(0.01 if settings.weight is None else settings.weight, settings.ramp)
    weight = 0.05 if settings.weight is None else settings.weight
    if settings.form == "printed" or not settings.memory:
        return Adversarial(weight, settings.ramp and settings.form != "printed")
    rows = config.train.batch_size * config.train.accumulate
    return RememberingAdversarial(weight, settings.ramp, settings.memory, rows)
