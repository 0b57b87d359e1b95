"""The adversary of `htan-spd`: an SPDNet with an optimiser of its own (Yang, Eq. 8)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax

from mtl_jax.layers.metric import gaussian_metric, relative, separation, task_distances
from mtl_jax.layers.spd import SPDNet
from mtl_jax.layers.stiefel import stiefel_sgd

# Multiples of the learning rate. The distances keep moving, and the SPDNet must keep up.
# The diagonals have further to go than W, since they must grow to several times the mean eigenvalue.
_ROTATION_SPEED, _DIAGONAL_SPEED = 5, 20
# Eq. 8 drives the SPDNet towards rank one, and the tasks would then differ freely in all other directions.
_GAUSSIAN_SHARE = 0.5


@dataclasses.dataclass(frozen=True)
class LearnedMetric:
    """Learns the metric under which each task's farthest task stands out most.

    Its state is a dict of arrays: `params` and `optimiser` of the SPDNet, `metric`
    [blocks, positions, M, M] and `objective`. The network's loss takes `mean_distance(alpha,
    state["metric"])`, and so sees the metric as a constant. Throughout, alpha is
    [blocks, positions, tasks, M] and beta [blocks, positions, M].

    Eq. 8 takes the distances over their mean, and the metric is the mean of the
    Gaussian one and the SPDNet's at the same trace. `objective` is under the SPDNet's own.
    The state also holds `first_objective`: Eq. 8 under the Gaussian metric that the SPDNet starts from.

    Attributes:
        layers: The pairs of BiMap and ReEig in the SPDNet.
        learning_rate: The step size of its optimiser.
        every: The number of steps between its updates.
    """

    layers: int = 1
    learning_rate: float = 1e-2
    every: int = 1

    def init(self, key: jax.Array, alpha: jax.Array, beta: jax.Array) -> dict[str, Any]:
        """Returns the first state, for the tables `alpha` and `beta`."""
        params = self._net(beta).init(key, beta)["params"]
        _, outputs = self._loss(params, alpha, beta, None)
        return {"params": params, "optimiser": self._optimiser().init(params), **outputs}

    def update(
        self,
        state: dict[str, Any],
        alpha: jax.Array,
        beta: jax.Array,
        step: int | jax.Array,
        reach: jax.Array | None = None,
    ) -> dict[str, Any]:
        """Returns the state after one step up Eq. 8 if `step` is a multiple of `every`, or else unchanged.

        `reach` [positions] weighs the positions. The new `metric` and `objective` come from the pass that
        gave the gradient, before the step.
        """
        alpha, beta = jax.lax.stop_gradient((alpha, beta))
        optimiser = self._optimiser()

        def ascend(state: dict[str, Any]) -> dict[str, Any]:
            gradients, outputs = jax.grad(self._loss, has_aux=True)(state["params"], alpha, beta, reach)
            updates, memory = optimiser.update(gradients, state["optimiser"], state["params"])
            return {"params": optax.apply_updates(state["params"], updates), "optimiser": memory, **outputs}

        return jax.lax.cond(step % self.every == 0, ascend, lambda state: state, state)

    def _loss(
        self, params: Any, alpha: jax.Array, beta: jax.Array, reach: jax.Array | None
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        def objective(metric: jax.Array) -> jax.Array:
            return separation(relative(task_distances(alpha, metric)), reach)

        learned: Any = self._net(beta).apply({"params": params}, beta)
        value, gaussian = objective(learned), gaussian_metric(beta)
        learned *= (jnp.trace(gaussian, axis1=-2, axis2=-1) / beta.shape[-1])[..., None, None]
        return -value, {
            "metric": (1 - _GAUSSIAN_SHARE) * learned + _GAUSSIAN_SHARE * gaussian,
            "objective": value,
            "first_objective": objective(jnp.broadcast_to(gaussian[:, :1], gaussian.shape)),
        }

    def _net(self, beta: jax.Array) -> SPDNet:
        # With small diagonals position n is turned by W n times over, and Eq. 8 is too rough to climb.
        return SPDNet(beta.shape[0], self.layers, first_diagonal=1.0)

    def _optimiser(self) -> optax.GradientTransformation:
        orthogonal = optax.chain(optax.scale_by_adam(), stiefel_sgd(_ROTATION_SPEED * self.learning_rate))
        free = optax.adam(_DIAGONAL_SPEED * self.learning_rate)
        return optax.partition(
            {"orthogonal": orthogonal, "free": free},
            lambda params: {name: "orthogonal" if name == "rotation" else "free" for name in params},
        )
