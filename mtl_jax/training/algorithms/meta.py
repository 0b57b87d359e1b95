"""MAML and FOMAML (Finn et al. 2017) and Reptile (Nichol et al. 2018): learning a start for fine-tuning.

Each is written on one episode, which adapts θ to one task by k steps θ[j+1] = θ[j] - α·∇L[j](θ[j]), where
L[j] is the loss on the episode's batch j. A step descends the sum of its episodes' gradients.
"""

import dataclasses
import operator
from typing import Any

import jax
import jax.numpy as jnp
import optax
from pydantic import PositiveFloat, PositiveInt

from mtl_jax.models.stacking import StackedParams
from mtl_jax.training.gradients import Algorithm, LossFunction, LossInfo


@dataclasses.dataclass(frozen=True)
class MetaAlgorithm(Algorithm):
    """An algorithm whose `gradient` gets one episode: a loss whose batches have a further leading axis."""

    tasks_per_step: PositiveInt = 8
    inner_steps: PositiveInt = 5  # k
    inner_rate: PositiveFloat = 1e-3  # α

    @property
    def batches(self) -> int:
        """The number of batches in an episode."""
        return self.inner_steps + 1


def on_batch(episode: LossFunction, number: int | jax.Array) -> LossFunction:
    """Returns the loss on one of the episode's batches. The same `number` gives the same dropout."""
    batches = jax.tree.map(operator.itemgetter(number), episode.batches)
    return dataclasses.replace(episode, batches=batches, key=jax.random.fold_in(episode.key, number))


def task_loss_alone(problem: LossFunction) -> LossFunction:
    """Returns the loss without the task's weight, the regularisers and the perturbation."""
    ones = jnp.ones_like(problem.objective.task_weights)
    objective = dataclasses.replace(problem.objective, regularisers={}, task_weights=ones)
    return dataclasses.replace(problem, objective=objective)


class FOMAML(MetaAlgorithm):
    """Descends ∇L[k](θ[k]): the gradient on a fresh batch, at the adapted parameters."""

    def gradient(
        self, problem: LossFunction, params: StackedParams, state: Any
    ) -> tuple[StackedParams, LossInfo, Any]:
        def descend(params: StackedParams, number: jax.Array) -> tuple[StackedParams, StackedParams]:
            return optax.tree.add_scale(params, -self.inner_rate, _slope(problem, number, params)), params

        adapted, path = jax.lax.scan(descend, params, jnp.arange(self.inner_steps))
        gradients, info = on_batch(problem, self.inner_steps).gradient(adapted)
        return self.carry_back(problem, path, gradients), info, state

    def carry_back(
        self, episode: LossFunction, path: StackedParams, gradients: StackedParams
    ) -> StackedParams:
        """Turns the gradient at θ[k] into that at θ[0]. `path` holds θ[0] to θ[k-1] on a leading axis."""
        return gradients


class MAML(FOMAML):
    """Descends the gradient of L[k](θ[k]) by θ[0]: (I - α·H[0]) ... (I - α·H[k-1]) ∇L[k](θ[k]).

    H[j] is the Hessian of L[j] at θ[j]. Its products are taken forward over reverse, one batch at a time, so
    memory holds k copies of the parameters, and never the activations of more than one batch.
    """

    second_order = True

    def carry_back(
        self, episode: LossFunction, path: StackedParams, gradients: StackedParams
    ) -> StackedParams:
        def back(
            gradients: StackedParams, point: tuple[jax.Array, StackedParams]
        ) -> tuple[StackedParams, None]:
            number, params = point
            _, product = jax.jvp(lambda params: _slope(episode, number, params), (params,), (gradients,))
            return optax.tree.add_scale(gradients, -self.inner_rate, product), None

        return jax.lax.scan(back, gradients, (jnp.arange(self.inner_steps), path), reverse=True)[0]


class Reptile(MetaAlgorithm):
    """Descends the episodes' mean of (θ[0] - θ[k]) / α. Plain descent at the rate α lands on their mean θ[k].

    It has no fresh batch, so its inner steps descend the method's whole loss.
    """

    @property
    def batches(self) -> int:
        return self.inner_steps

    def gradient(
        self, problem: LossFunction, params: StackedParams, state: Any
    ) -> tuple[StackedParams, LossInfo, Any]:
        # The sum of the gradients so far. As a difference of parameters, float32 would round it away.
        def descend(total: StackedParams, number: jax.Array) -> tuple[StackedParams, LossInfo]:
            adapted = optax.tree.add_scale(params, -self.inner_rate, total)
            gradients, info = on_batch(problem, number).gradient(adapted)
            return optax.tree.add(total, gradients), info

        total, infos = jax.lax.scan(descend, optax.tree.zeros_like(params), jnp.arange(self.inner_steps))
        last = jax.tree.map(operator.itemgetter(-1), infos)
        return optax.tree.scale(1 / self.tasks_per_step, total), last, state


def _slope(episode: LossFunction, number: jax.Array, params: StackedParams) -> StackedParams:
    """Returns ∇L[number] at `params`. Like fine-tuning, an inner step knows only its own task."""
    return task_loss_alone(on_batch(episode, number)).gradient(params)[0]
