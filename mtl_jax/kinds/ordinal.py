"""One of several ordered classes for each text or pair, such as a rating in stars."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mtl_jax.errors import UserError
from mtl_jax.kinds.base import Arrays, Predictions
from mtl_jax.kinds.classification import Classification

if TYPE_CHECKING:
    import flax.linen as nn

    from mtl_jax.config import TaskConfig
    from mtl_jax.data.examples import Examples
    from mtl_jax.tasks import Task


class Ordinal(Classification):
    """Gives each text the median of its distribution over classes, which the task's labels list in order."""

    pads = False

    def describe(self, task: "Task", labels: Sequence[Any], settings: "TaskConfig") -> "Task":
        task, key = super().describe(task, labels, settings), f"tasks.{task.name}.order"
        if settings.metric == "mae":
            raise UserError(
                f"tasks.{task.name}.metric: the deciding metric must rise. Choose quadratic_kappa."
            )
        if not settings.order and numbers_in(task.labels) is None:
            raise UserError(
                f"{task.name} is ordinal, and its labels are not numbers. Give them from the lowest up: "
                f"--set {key}={','.join(task.labels[:10])}"
            )
        order = settings.order or sorted(task.labels, key=float)
        if odd := [label for label in task.labels if Counter(order)[label] != 1]:
            raise UserError(f"{key} must have each label once, and {odd[0]!r} is not so.")
        weights = dict(zip(task.labels, task.class_weights, strict=False))
        in_order = tuple(weights.get(label, 1.0) for label in order if weights)
        return dataclasses.replace(task, labels=tuple(order), class_weights=in_order)

    def head(self, labels: tuple[str, ...]) -> "nn.Module":
        from mtl_jax.layers.ordinal import CumulativeLogit

        return CumulativeLogit(len(labels))

    def anchors(self, task: "Task") -> dict[str, float]:
        return {}

    def matching_outputs(self, task: "Task", purpose: str, names: Sequence[str]) -> list[int] | None:
        return None

    def decode(self, task: "Task", arrays: Arrays) -> Predictions:
        probabilities = arrays["probabilities"]
        return Predictions((probabilities.cumsum(1)[:, :-1] < 0.5).sum(1), probabilities)

    def prominence(self, predictions: Predictions) -> np.ndarray | None:
        return None

    def metrics(self, labels: Sequence[str]) -> tuple[str, ...]:
        return ("quadratic_kappa", "mae", "accuracy")

    def linear_predictions(self, task: "Task", scores: np.ndarray, examples: "Examples") -> Predictions:
        return self.decode(task, super().linear_predictions(task, scores, examples)._asdict())


def numbers_in(labels: Sequence[str]) -> list[float] | None:
    """Returns the numbers that the labels are, or None unless all are numbers."""
    try:
        numbers = [float(label) for label in labels]
    except ValueError:
        return None
    return numbers if all(map(math.isfinite, numbers)) else None
