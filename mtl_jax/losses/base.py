"""The interface of a regulariser. Shapes: T main tasks, K of them in a step, and B rows."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax

from mtl_jax.data.batches import Batch
from mtl_jax.models import MultiTaskModel, Output

# A term whose name begins so may have any shape. It is not logged, and goes to `Regulariser.update`.
STATISTIC = "statistic/"


class Term(NamedTuple):
    """A loss term or, with no weight, a metric that is only logged.

    `value` is a number, or [T] for a metric about each other task. It must be a sum over the batch's rows,
    weighted by `batch.example_weights`, so that devices can add theirs up.
    """

    value: jax.Array
    weight: float | None = None


Terms = dict[str, Term]


class Statistics(NamedTuple):
    """The `STATISTIC` terms of a step, summed over its devices and accumulation steps."""

    tasks: jax.Array  # [K]: the indices of the step's main tasks.
    sums: dict[str, jax.Array]  # [K, ...], by the rest of each name.


class Clock(NamedTuple):
    """How far training has come."""

    step: Any  # From 0.
    progress: Any  # The share of all steps that are done.
    tokens: Any  # The number of real tokens in this step.


@dataclasses.dataclass(frozen=True)
class Regulariser:
    """Adds loss terms or metrics to the batches of the main tasks, one task's batch at a time.

    Most subclasses override only `terms`. A subclass's dataclass fields are its config keys, and must be
    hashable. `register_regulariser` gives it a name for the config's `regularisers`.
    """

    needs: ClassVar[tuple[str, ...]] = ()  # The activations that it reads, of those that a model `provides`.
    # Whether `prepare` reads and changes only the texts, so that one call serves all tasks of joint rows. Its
    # `forward` then gives only `vectors` and the tasks' summed loss. Otherwise each task takes its own pass.
    prepares_texts: ClassVar[bool] = False

    def check(self, model: MultiTaskModel) -> None:
        """Raises `UserError` if the regulariser cannot work on the model's tasks."""

    def init_params(self, key: jax.Array, model: MultiTaskModel) -> Any:
        """Returns parameters that the optimiser trains beside the model's, such as a discriminator's."""
        return {}

    def init_state(self, key: jax.Array, model: MultiTaskModel, tables: dict[str, jax.Array]) -> Any:
        """Returns the first state: arrays that `update` changes, and the optimiser does not."""
        return {}

    def prepare(
        self, model: MultiTaskModel, forward: Callable[[Batch], Output], batch: Batch, clock: Clock
    ) -> Batch:
        """Returns the batch to train on. `forward` runs the model with the step's dropout."""
        return batch

    def terms(self, params: Any, state: Any, batch: Batch, output: Output) -> Terms:
        """Returns the loss terms and metrics of one task's batch, by the names under which they are logged.

        Args:
            params: The current values of `init_params`.
            state: The current values of `init_state`.
            batch: The task's batch. Its `example_weights` [B] turn a value for each row into a term.
            output: The model's output on it, with the `activations`.
        """
        return {}

    def strength(self, clock: Clock) -> Any:
        """Returns the factor by which its terms' weights are multiplied at this point of training."""
        return 1.0

    def update(
        self, state: Any, statistics: Statistics, tables: dict[str, jax.Array], clock: Clock
    ) -> tuple[Any, dict[str, jax.Array]]:
        """Returns the next state and metrics to log, after each step that has main tasks."""
        return state, {}


def over_rows(values: jax.Array, batch: Batch) -> jax.Array:
    """Returns the weighted sum of a value for each row [B], or for each text of a pair [B, 2]."""
    return values.reshape(len(values), -1).mean(1) @ batch.example_weights
