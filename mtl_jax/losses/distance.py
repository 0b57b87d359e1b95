"""HTAN's regulariser (Yang, Eq. 7): the distance between the tasks' activations, under one of two metrics."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from mtl_jax.config import Config
from mtl_jax.data.batches import Batch
from mtl_jax.layers.metric import gaussian_metric, mean_distance
from mtl_jax.losses.base import STATISTIC, Clock, Regulariser, Statistics, Term, Terms
from mtl_jax.losses.learned_metric import LearnedMetric
from mtl_jax.models import MultiTaskModel, Output


def position_weights(batch: Batch, positions: int) -> jax.Array:
    """Returns each position's weight [positions] in a mean over a row's real tokens, and then over rows."""
    real = batch.mask / jnp.maximum(batch.mask.sum(1, keepdims=True), 1)
    in_window = jnp.arange(real.shape[1]) % (batch.window.length if batch.window else real.shape[1])
    last_row = jnp.minimum(in_window, positions - 1)  # It serves all later positions.
    return jnp.zeros(positions).at[last_row].add(batch.example_weights @ real)


@dataclasses.dataclass(frozen=True)
class GaussianDistance(Regulariser):
    """The distance under the Gaussian metric of Eq. 4, which passes its gradient to β."""

    weight: float  # λ

    needs = ("alpha", "beta")

    def metric(self, state: Any, beta: jax.Array) -> jax.Array:
        """Returns the metric, [blocks, positions, M, M]."""
        return gaussian_metric(beta)

    def terms(self, params: Any, state: Any, batch: Batch, output: Output) -> Terms:
        alpha, beta = output.activations["alpha"], output.activations["beta"]
        weights = position_weights(batch, alpha.shape[1])
        distance = mean_distance(alpha, self.metric(state, beta), weights)
        # Eq. 7 adds λ·D once to the T tasks' losses, so each task carries its part, under any schedule.
        return {"distance": Term(distance, self.weight / alpha.shape[-2]), STATISTIC + "reach": Term(weights)}


@dataclasses.dataclass(frozen=True)
class LearnedDistance(GaussianDistance):
    """The distance under the SPDNet's metric, which is a constant here and climbs Eq. 8 between steps."""

    adversary: LearnedMetric

    def metric(self, state: Any, beta: jax.Array) -> jax.Array:
        return state["metric"]

    def init_state(self, key: jax.Array, model: MultiTaskModel, tables: dict[str, jax.Array]) -> Any:
        state = self.adversary.init(key, tables["alpha"], tables["beta"])
        return state | {"reach": jnp.zeros(tables["beta"].shape[1])}

    def update(
        self, state: Any, statistics: Statistics, tables: dict[str, jax.Array], clock: Clock
    ) -> tuple[Any, dict[str, jax.Array]]:
        alpha, beta = tables["alpha"], tables["beta"]
        # A batch holds texts of one length, so the SPDNet goes by all batches so far.
        state = dict(state)
        weights = state.pop("reach") + statistics.sums["reach"].mean(0)
        state = self.adversary.update(
            state, alpha, beta, clock.step, weights / jnp.maximum(weights.sum(), 1e-6)
        )
        metrics = {"spd_objective": state["objective"], "spd_objective_at_first": state["first_objective"]}
        return state | {"reach": weights}, metrics


def gaussian_from_config(config: Config) -> GaussianDistance:
    return GaussianDistance(config.htan.weight)


def learned_from_config(config: Config) -> LearnedDistance:
    htan = config.htan
    return LearnedDistance(
        htan.weight, LearnedMetric(htan.spd_layers, htan.spd_learning_rate, htan.spd_every)
    )
