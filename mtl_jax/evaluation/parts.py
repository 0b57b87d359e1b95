"""The confidence of one part of an answer: a span, or one label of a set."""

import numpy as np

from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.tasks import Task

_MOST_PARTS = 200_000


def _log_odds(probabilities: np.ndarray) -> np.ndarray:
    bounded = np.clip(np.asarray(probabilities, float), 1e-12, 1 - 2**-25)
    return np.log(bounded) - np.log1p(-bounded)


def scaled_parts(probabilities: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Returns the calibrated probabilities. `scale` is the slope and the offset of their log-odds."""
    return np.exp(-np.logaddexp(0, -(scale[0] * _log_odds(probabilities) + scale[1])))


def part_scale(task: Task, predictions: Predictions, outcome: Outcome) -> np.ndarray:
    """Returns the `scale` [2] with the least log loss on dev's parts (Platt 1999), if it has any."""
    from scipy.optimize import minimize

    unscaled = np.array([1.0, 0.0])
    labels = outcome.labels.tolist()
    parts = kind_of(task).judged_parts(task, labels, outcome.gold, predictions, outcome.offsets)
    if parts is None or not len(parts[0]):
        return unscaled
    chosen = np.random.default_rng(0).permutation(len(parts[0]))[:_MOST_PARTS]
    odds, right = _log_odds(parts[0][chosen]), parts[1][chosen]
    targets = np.where(right, (right.sum() + 1) / (right.sum() + 2), 1 / ((~right).sum() + 2))

    def loss(scale: np.ndarray) -> float:
        logits = scale[0] * odds + scale[1]
        prior = ((scale - unscaled) ** 2).sum() / 2  # So that a few parts move it little.
        return float((np.logaddexp(0, logits) - targets * logits).sum() + prior)

    return minimize(loss, unscaled, bounds=[(0.05, 20), (-20, 20)]).x.round(4)
