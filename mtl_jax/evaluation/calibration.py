"""An answer's confidence: the probability that all of it is right, at a temperature fitted on dev."""

import dataclasses
from typing import Any

import numpy as np

from mtl_jax.data.examples import Examples
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.tasks import Task

BINS = 15
_MOST_TEMPERATURE = 20.0  # And its inverse the least.
_BLOCK = 1_000_000  # Probabilities scaled at once.


def confidences(task: Task, examples: Examples, predictions: Predictions) -> np.ndarray | None:
    """Returns the probability [examples] that each answer is wholly right, or None if the kind has none."""
    width = 1 if predictions.probabilities is None else int(np.prod(predictions.probabilities.shape[1:]))
    size, blocks = max(1, _BLOCK // width), []
    for start in range(0, max(1, len(predictions.predicted)), size):
        block: Any = [None if array is None else array[start : start + size] for array in predictions]
        if (confidence := kind_of(task).confidence(task, Predictions(*block))) is None:
            return None
        blocks.append(confidence.astype(float))
    if not task.word_level:
        return np.concatenate(blocks)
    products = np.ones(len(examples))
    owners = np.arange(len(examples)).repeat([len(words) for words in examples.texts])
    np.multiply.at(products, owners, np.concatenate(blocks))
    return products


def wholly_right(task: Task, outcome: Outcome) -> np.ndarray:
    """Returns whether each example [examples] has all of its labels or words right."""
    wrong = ~kind_of(task).right(outcome.gold, outcome.predicted)
    if outcome.offsets is None:
        return ~wrong
    return np.diff(np.r_[0, wrong.cumsum()][outcome.offsets]) == 0


def with_temperature(task: Task, dev: Examples, predictions: Predictions, outcome: Outcome) -> Task:
    """Returns `task` with the temperature whose confidences have the least log loss on dev."""
    from scipy.optimize import minimize_scalar

    if confidences(task, dev, predictions) is None:
        return task
    right = wholly_right(task, outcome)
    # Platt's targets. With 1 and 0, a small dev split without a mistake would make every answer certain.
    targets = np.where(right, (right.sum() + 1) / (right.sum() + 2), 1 / ((~right).sum() + 2))

    def at(logarithm: float) -> Task:
        return dataclasses.replace(task, temperature=float(f"{np.exp(logarithm):.4g}"))

    def loss(logarithm: float) -> float:
        confidence = np.clip(np.asarray(confidences(at(logarithm), dev, predictions)), 1e-300, 1 - 1e-7)
        return -float(np.mean(targets * np.log(confidence) + (1 - targets) * np.log1p(-confidence)))

    widest = np.log(_MOST_TEMPERATURE)
    return at(minimize_scalar(loss, bounds=(-widest, widest), options={"xatol": 0.005}).x)


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """Returns the mean gap between `confidence` [N] and being `right` [N], within bins of equal width."""
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def before_and_after(
    task: Task, examples: Examples, predictions: Predictions, outcome: Outcome
) -> dict[str, float]:
    """Returns the calibration error without the task's temperature, and with it."""
    right, errors = wholly_right(task, outcome), {}
    for when, scaled in (("before", dataclasses.replace(task, temperature=None)), ("after", task)):
        errors[when] = calibration_error(np.asarray(confidences(scaled, examples, predictions)), right)
    return errors
