"""What a training algorithm is."""

import dataclasses
from typing import Any, ClassVar

from mtl_jax.models.stacking import TaskStack, Units
from mtl_jax.training.gradients import Evaluation, Problem


@dataclasses.dataclass(frozen=True)
class Algorithm:
    """As it stands this is joint training. A subclass's fields are its config keys, and must be hashable."""

    second_order: ClassVar[bool] = False  # Whether it differentiates gradients, which cuDNN's kernels cannot.

    def init(self, stack: TaskStack, params: Units) -> Any:
        """State of its own, which checkpoints keep."""
        return {}

    def begin_stage(self, stack: TaskStack, params: Units, state: Any) -> Any:
        """Called between steps, where the schedule begins a new stage."""
        return state

    def gradient(self, problem: Problem, params: Units, state: Any) -> tuple[Units, Evaluation, Any]:
        """The gradient to descend, what to log and learn from, and the next state.

        `params` are those that this step reads. `problem.gradient` may be called at any values of them.
        """
        return *problem.gradient(params), state
