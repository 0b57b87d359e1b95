"""HTAN's regulariser (Yang, Eq. 7): the distance between the tasks' activations, under one of two metrics."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax

from mtl_jax.config import Config
from mtl_jax.data.batches import Batch
from mtl_jax.layers.metric import gaussian_metric, mean_distance
from mtl_jax.losses.base import Clock, Regulariser, Statistics, Term, Terms
from mtl_jax.losses.learned_metric import LearnedMetric

if TYPE_CHECKING:
    from mtl_jax.models import MultiTaskModel, Output


@dataclasses.dataclass(frozen=True)
class GaussianDistance(Regulariser):
    """Under the Gaussian metric of Eq. 4, which passes its gradient to β."""

    weight: float  # λ

    needs = ("alpha", "beta")

    def metric(self, state: Any, beta: jax.Array) -> jax.Array:
        """[blocks, positions, M, M]"""
        return gaussian_metric(beta)

    def terms(self, params: Any, state: Any, batch: Batch, output: "Output") -> Terms:
        alpha, beta = output.activations["alpha"], output.activations["beta"]
        distance = mean_distance(alpha, self.metric(state, beta)) * batch.example_weights.sum()
        # Eq. 7 adds λ·D once to the T tasks' losses, so each task carries its part, under any schedule.
        return {"distance": Term(distance, self.weight / alpha.shape[-2])}


@dataclasses.dataclass(frozen=True)
class LearnedDistance(GaussianDistance):
    """Under the SPDNet's metric, which is a constant here and climbs Eq. 8 between steps."""

    adversary: LearnedMetric

    def metric(self, state: Any, beta: jax.Array) -> jax.Array:
        return state["metric"]

    def init_state(self, key: jax.Array, model: "MultiTaskModel", tables: dict[str, jax.Array]) -> Any:
        return self.adversary.init(key, tables["alpha"], tables["beta"])

    def update(
        self, state: Any, statistics: Statistics, tables: dict[str, jax.Array], clock: Clock
    ) -> tuple[Any, dict[str, jax.Array]]:
        state = self.adversary.update(state, tables["alpha"], tables["beta"], clock.step)
        return state, {"spd_objective": state["objective"]}


def gaussian_from_config(config: Config) -> GaussianDistance:
    return GaussianDistance(config.htan.weight)


def learned_from_config(config: Config) -> LearnedDistance:
    htan = config.htan
    return LearnedDistance(
        htan.weight, LearnedMetric(htan.spd_layers, htan.spd_learning_rate, htan.spd_every)
    )
