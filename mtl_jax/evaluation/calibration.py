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


def confidences(task: Task, examples: Examples, found: Predictions) -> np.ndarray | None:
    """[examples], or None for a kind that has no probabilities."""
    width = 1 if found.probabilities is None else int(np.prod(found.probabilities.shape[1:]))
    size, blocks = max(1, _BLOCK // width), []
    for start in range(0, max(1, len(found.predicted)), size):
        block: Any = [None if own is None else own[start : start + size] for own in found]
        if (own := kind_of(task).confidence(task, Predictions(*block))) is None:
            return None
        blocks.append(own.astype(float))
    if not task.word_level:
        return np.concatenate(blocks)
    products = np.ones(len(examples))
    owners = np.arange(len(examples)).repeat([len(words) for words in examples.texts])
    np.multiply.at(products, owners, np.concatenate(blocks))
    return products


def wholly_right(outcome: Outcome) -> np.ndarray:
    """bool [examples]"""
    wrong = (outcome.gold != outcome.predicted).any(tuple(range(1, outcome.gold.ndim)))
    if outcome.offsets is None:
        return ~wrong
    return np.diff(np.r_[0, wrong.cumsum()][outcome.offsets]) == 0


def with_temperature(task: Task, dev: Examples, found: Predictions, outcome: Outcome) -> Task:
    """`task` at the temperature whose confidences best foretell, by log loss, which answers are right."""
    from scipy.optimize import minimize_scalar

    if confidences(task, dev, found) is None:
        return task
    right = wholly_right(outcome)
    # Platt's targets. With 1 and 0, a small dev split without a mistake would make every answer certain.
    targets = np.where(right, (right.sum() + 1) / (right.sum() + 2), 1 / ((~right).sum() + 2))

    def at(logarithm: float) -> Task:
        return dataclasses.replace(task, temperature=float(f"{np.exp(logarithm):.4g}"))

    def loss(logarithm: float) -> float:
        sure = np.clip(np.asarray(confidences(at(logarithm), dev, found)), 1e-300, 1 - 1e-7)
        return -float(np.mean(targets * np.log(sure) + (1 - targets) * np.log1p(-sure)))

    widest = np.log(_MOST_TEMPERATURE)
    return at(minimize_scalar(loss, bounds=(-widest, widest), options={"xatol": 0.005}).x)


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, within bins of equal width. Both are [examples]."""
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def before_and_after(
    task: Task, examples: Examples, found: Predictions, outcome: Outcome
) -> dict[str, float]:
    """The calibration error without the task's temperature, and with it."""
    tasks, right = (
        {"before": dataclasses.replace(task, temperature=None), "after": task},
        wholly_right(outcome),
    )
    return {
        when: calibration_error(np.asarray(confidences(own, examples, found)), right)
        for when, own in tasks.items()
    }
