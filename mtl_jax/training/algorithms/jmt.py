"""JMT (Hashimoto et al. 2017): training in stages, each of which holds the levels below it in place."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import optax

from mtl_jax.losses.anchor import anchor_penalty
from mtl_jax.models.base import EMBEDDING
from mtl_jax.models.stacking import StackedParams, TaskStack
from mtl_jax.training.gradients import Algorithm, LossFunction, LossInfo
from mtl_jax.training.rows import select


@dataclasses.dataclass(frozen=True)
class JMT(Algorithm):
    """Adds the anchor's pull to another algorithm's gradient. The stages are the schedule's."""

    inner: Algorithm
    delta: float
    train_vectors: bool

    def init(self, stack: TaskStack, params: StackedParams) -> Any:
        return self.begin_stage(stack, params, {"inner": self.inner.init(stack, params)})

    def begin_stage(self, stack: TaskStack, params: StackedParams, state: Any) -> Any:
        anchor = {name: jax.tree.map(jnp.copy, params[name]) for name in self.held(stack) if name in params}
        return {"anchor": anchor, "inner": self.inner.begin_stage(stack, params, state["inner"])}

    def held(self, stack: TaskStack, level: int = 0) -> list[str]:
        """Returns the names of the parameters that a stage of this level anchors: those below it.

        The main tasks' stage, 0, anchors every level.
        """
        below = [name for name, height in stack.model.levels.items() if height < (level or math.inf)]
        return [name for name in below if self.train_vectors or name != EMBEDDING]

    def gradient(
        self, problem: LossFunction, params: StackedParams, state: Any
    ) -> tuple[StackedParams, LossInfo, Any]:
        gradients, info, inner = self.inner.gradient(problem, params, state["inner"])
        group, *_ = problem.batches  # A step's tasks have one level.
        held = {
            name: problem.selection[name] for name in self.held(problem.stack, group.level) if name in params
        }
        delta = self.delta / jnp.maximum(problem.clock.tokens, 1)  # Their losses are sums, and ours means.
        penalty, pull = jax.value_and_grad(anchor_penalty)(params, select(state["anchor"], held), delta)
        info = info._replace(metrics=info.metrics | {"anchor": penalty})
        return optax.tree.add(gradients, pull), info, state | {"inner": inner}
