"""One score for each text or pair, by squared error on standardised targets."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mtl_jax.errors import UserError
from mtl_jax.kinds.base import Arrays, Kind, Picture, Predictions

if TYPE_CHECKING:
    import flax.linen as nn
    import jax

    from mtl_jax.config import TaskConfig
    from mtl_jax.data.batches import Batch
    from mtl_jax.data.examples import Examples
    from mtl_jax.tasks import Task

_BANDS = 10  # Of scores, which a carved split balances.
_ANCHORS = 6


class Regression(Kind):
    """Gives each text or pair a score."""

    reads_as = "regression"

    def classes(self, labels: Iterable[Any]) -> Iterable[str]:
        return ()

    def describe(self, task: "Task", labels: Sequence[Any], settings: "TaskConfig") -> "Task":
        if settings.class_weights:
            raise UserError(f"{task.name} is a regression task. Remove tasks.{task.name}.class_weights.")
        scores = np.asarray(labels, float)
        low, high = float(scores.min()), float(scores.max())
        if low == high:
            raise UserError(f"{task.name}: every training score is {low:g}. Check tasks.{task.name}.label.")
        return dataclasses.replace(
            task, mean=float(scores.mean()), std=float(scores.std()), low=low, high=high
        )

    def strata(self, labels: Sequence[Any]) -> np.ndarray:
        scores = np.array(labels, float)
        present = ~np.isnan(scores)
        edges = np.quantile(scores[present], np.linspace(0, 1, _BANDS + 1)[1:-1], method="lower")
        return np.where(present, np.searchsorted(edges, scores), -1)

    def essential(self, strata: np.ndarray) -> np.ndarray:
        return np.minimum(strata, 0)

    def targets(self, task: "Task", labels: Sequence[Any]) -> np.ndarray:
        return ((np.asarray(labels, float) - task.mean) / task.std).astype(np.float32)

    def outputs(self, head: "nn.Module", features: "jax.Array", batch: "Batch") -> Any:
        return head(features)[..., 0]

    def losses(self, outputs: Any, batch: "Batch") -> "jax.Array":
        return (outputs - batch.labels) ** 2

    def teacher_targets(self, task: "Task", answers: np.ndarray) -> np.ndarray:
        return self.targets(task, answers.tolist())[:, None]

    def teacher_losses(self, outputs: Any, batch: "Batch") -> "jax.Array":
        assert batch.teacher is not None
        return (outputs - batch.teacher[:, 0]) ** 2

    def predict(self, outputs: Any, batch: "Batch") -> Arrays:
        return {"score": outputs}

    def anchors(self, task: "Task") -> dict[str, float]:
        """Returns anchors that are evenly spaced over the range of the training scores."""
        if task.low == task.high:
            raise UserError(
                f"Mechanism C needs the range of {task.name}'s scores. Give its `low` and `high`."
            )
        scores = np.linspace(task.low, task.high, _ANCHORS)
        digits = next((n for n in range(3, 17) if len({f"{x:.{n}g}" for x in scores}) == _ANCHORS), 17)
        return {f"{score:.{digits}g}": float((score - task.mean) / task.std) for score in scores}

    def from_anchors(self, log_probabilities: "jax.Array", anchors: "jax.Array") -> Any:
        import jax

        return (jax.nn.softmax(log_probabilities) * anchors[None]).sum(-1)

    def in_units(self, task: "Task", arrays: Arrays) -> Arrays:
        return {"score": arrays["score"] * task.std + task.mean}

    def decode(self, task: "Task", arrays: Arrays) -> Predictions:
        return Predictions(self.in_units(task, {"score": arrays["score"].astype(float)})["score"])

    def mean_of(self, task: "Task", members: Sequence[Predictions]) -> Predictions | None:
        return Predictions(np.mean([member.predicted for member in members], axis=0))

    def answers(
        self, task: "Task", examples: "Examples", predictions: Predictions
    ) -> Iterator[dict[str, Any]]:
        return ({"score": float(f"{score:.7g}")} for score in predictions.predicted.tolist())

    def metrics(self, labels: Sequence[str]) -> tuple[str, ...]:
        return ("pearson", "spearman")

    def gold(self, labels: Sequence[str], examples: "Examples") -> np.ndarray:
        return np.array(examples.labels)

    def badness(
        self, gold: np.ndarray, predicted: np.ndarray, confidence: np.ndarray | None
    ) -> np.ndarray | None:
        return np.abs(gold - predicted)

    def picture(
        self, labels: Sequence[str], gold: np.ndarray, predicted: np.ndarray, offsets: np.ndarray | None
    ) -> Picture | None:
        return Picture(gold, predicted, None)

    def linear_model(self, strength: float) -> Any:
        from sklearn.linear_model import Ridge

        return Ridge(10 / strength)

    def linear_targets(self, task: "Task", examples: "Examples") -> tuple[np.ndarray, np.ndarray]:
        return self.targets(task, examples.labels or ()), np.ones(len(examples))

    def label_odds(self, task: "Task", scores: np.ndarray, gold: np.ndarray) -> np.ndarray:
        """Holds a normal error around the prediction against any score in the range."""
        errors = gold - (scores[:, 0] * task.std + task.mean)
        spread = max(1.4826 * float(np.median(np.abs(errors))), 1e-3 * task.std)  # Outliers do not move it.
        return np.exp(-((errors / spread) ** 2) / 2) / (spread * np.sqrt(2 * np.pi)) * (task.high - task.low)

    def linear_predictions(self, task: "Task", scores: np.ndarray, examples: "Examples") -> Predictions:
        return self.decode(task, {"score": scores[:, 0]})
