"""The adversary of `htan-spd`: an SPDNet with an optimiser of its own (Yang, Eq. 8)."""

import dataclasses
from typing import Any

import jax
import optax

from mtl_jax.layers.metric import separation, task_distances
from mtl_jax.layers.spd import SPDNet
from mtl_jax.layers.stiefel import stiefel_sgd


@dataclasses.dataclass(frozen=True)
class LearnedMetric:
    """Learns the metric under which each task's farthest task stands out most.

    Its state is a dict of arrays: `params` and `optimiser` of the SPDNet, `metric`
    [blocks, positions, M, M] and `objective`. The network's loss takes `mean_distance(alpha,
    state["metric"])`, and so sees the metric as a constant. Throughout, alpha is
    [blocks, positions, tasks, M] and beta [blocks, positions, M].
    """

    layers: int = 1
    learning_rate: float = 1e-2
    every: int = 1

    def init(self, key: jax.Array, alpha: jax.Array, beta: jax.Array) -> dict[str, Any]:
        metric, variables = SPDNet(beta.shape[0], self.layers).init_with_output(key, beta)
        return {
            "params": variables["params"],
            "optimiser": self._optimiser(beta.shape[1]).init(variables["params"]),
            "metric": metric,
            "objective": separation(task_distances(alpha, metric)),
        }

    def update(
        self, state: dict[str, Any], alpha: jax.Array, beta: jax.Array, step: int | jax.Array
    ) -> dict[str, Any]:
        """One step up Eq. 8 if `step` is a multiple of `every`; otherwise the same state.

        The new `metric` and `objective` come from the pass that gave the gradient, before the step.
        """
        alpha, beta = jax.lax.stop_gradient((alpha, beta))
        optimiser = self._optimiser(beta.shape[1])

        def loss(params: dict[str, jax.Array]) -> tuple[jax.Array, Any]:
            metric: Any = SPDNet(beta.shape[0], self.layers).apply({"params": params}, beta)
            return -separation(task_distances(alpha, metric)), metric

        def ascend(state: dict[str, Any]) -> dict[str, Any]:
            (value, metric), gradients = jax.value_and_grad(loss, has_aux=True)(state["params"])
            updates, memory = optimiser.update(gradients, state["optimiser"], state["params"])
            params = optax.apply_updates(state["params"], updates)
            return {"params": params, "optimiser": memory, "metric": metric, "objective": -value}

        return jax.lax.cond(step % self.every == 0, ascend, lambda state: state, state)

    def _optimiser(self, positions: int) -> optax.GradientTransformation:
        # Position n is turned by W n times over, so at the full rate a step of W overshoots.
        orthogonal = stiefel_sgd(self.learning_rate / positions)
        return optax.partition(
            {"orthogonal": orthogonal, "free": optax.adam(self.learning_rate)},
            lambda params: {name: "orthogonal" if name == "rotation" else "free" for name in params},
        )
