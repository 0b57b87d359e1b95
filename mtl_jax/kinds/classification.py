"""One class for each text or pair, by softmax and cross-entropy."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mtl_jax.kinds.base import Arrays, Kind, Predictions, Tally

if TYPE_CHECKING:
    from mtl_jax.tasks import Task


class Classification(Kind):
    """Gives each text or pair one class."""

    pads = True

    def label_of(self, name: str) -> Any:
        return name

    def anchors(self, task: "Task") -> dict[str, float]:
        return {label: float(index) for index, label in enumerate(task.labels)}

    def in_units(self, task: "Task", arrays: Arrays) -> Arrays:
        return {"probabilities": arrays["probabilities"][:, : len(task.labels)]}

    def mean_of(self, task: "Task", members: Sequence[Predictions]) -> Predictions | None:
        probabilities: Any = [member.probabilities for member in members]
        return self.decode(task, {"probabilities": np.mean(probabilities, axis=0)})

    def prominence(self, predictions: Predictions) -> np.ndarray | None:
        """Returns the largest logit less the mean one, which a softmax does not squash."""
        assert predictions.probabilities is not None
        rows = np.array_split(predictions.probabilities, predictions.probabilities.size // 10**6 + 1)
        logits = (np.log(np.maximum(block, 1e-30)) for block in rows)
        return np.concatenate([block.max(1) - block.mean(1) for block in logits])

    def tally(
        self, labels: Sequence[str], gold: np.ndarray, predicted: np.ndarray, offsets: np.ndarray | None
    ) -> Tally | None:
        counts = (
            np.bincount(each, minlength=len(labels)) for each in (gold, predicted, gold[gold == predicted])
        )
        return Tally("class", list(labels), *counts)

    def linear_model(self, strength: float) -> Any:
        from mtl_jax.kinds.linear_models import Softmax

        return Softmax(strength)
