"""What a regulariser is. T is the number of main tasks, and K the number of them in a step."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax

from mtl_jax.data.batches import Batch

if TYPE_CHECKING:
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
    """The `STATISTIC` terms, summed over a whole step."""

    tasks: jax.Array  # [K]: the places of the step's main tasks.
    sums: dict[str, jax.Array]  # [K, ...], by the rest of each name.


class Clock(NamedTuple):
    step: Any  # From 0.
    progress: Any  # The share of all steps that are done.
    tokens: Any  # The real ones in this step.


@dataclasses.dataclass(frozen=True)
class Regulariser:
    """Override what you need. A subclass's fields are its config keys, and must be hashable.

    It sees the main tasks' batches only, one task's at a time.
    """

    needs: ClassVar[tuple[str, ...]] = ()  # Of what a model `provides`.
    # Whether `prepare` reads and changes only the texts, so that one call serves all tasks of joint rows. Its
    # `forward` then gives only `vectors` and the tasks' summed loss. Otherwise each task takes its own pass.
    prepares_texts: ClassVar[bool] = False

    def check(self, model: "MultiTaskModel") -> None:
        """Raise `UserError` if it cannot work on the model's tasks."""

    def init_params(self, key: jax.Array, model: "MultiTaskModel") -> Any:
        """Parameters that the optimiser trains beside the model's, such as a discriminator's."""
        return {}

    def init_state(self, key: jax.Array, model: "MultiTaskModel", tables: dict[str, jax.Array]) -> Any:
        """Arrays that only `update` changes."""
        return {}

    def prepare(
        self, model: "MultiTaskModel", forward: Callable[[Batch], "Output"], batch: Batch, clock: Clock
    ) -> Batch:
        """The batch to train on. `forward` runs the model, under the step's own dropout."""
        return batch

    def terms(self, params: Any, state: Any, batch: Batch, output: "Output") -> Terms:
        return {}

    def update(
        self, state: Any, statistics: Statistics, tables: dict[str, jax.Array], clock: Clock
    ) -> tuple[Any, dict[str, jax.Array]]:
        """After each step of main tasks: the next state, and metrics to log."""
        return state, {}


def over_rows(values: jax.Array, batch: Batch) -> jax.Array:
    """A term's value, from one for each row [B] or for each text of a pair [B, 2]."""
    return values.reshape(len(values), -1).mean(1) @ batch.example_weights
