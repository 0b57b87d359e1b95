"""Chooses which answers a person should check, so that the others reach a given precision."""

import functools
from typing import NamedTuple

import numpy as np

from mtl_jax.evaluation.dev_statistics import unpacked
from mtl_jax.evaluation.familiarity import familiarities

DEFAULT_PRECISION = 0.95
_Z = 1.645  # Of a one-sided 95% bound.
# Of familiarity. Without out-of-scope texts the least familiar twentieth goes, and with them the best share.
_USUAL_FLOOR, _FLOORS = 0.05, (0.0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5)


class Thresholds(NamedTuple):
    """The least confidence and familiarity of an answer that needs no check."""

    confidence: float  # Above 1 if no answers reach the precision.
    familiarity: float

    def abstains(self, confidence: np.ndarray | None, familiarity: np.ndarray) -> np.ndarray:
        """Returns which answers [N] fall short. Those without a confidence go by familiarity alone."""
        strange = familiarity < self.familiarity
        return strange if confidence is None else strange | (confidence < self.confidence)


@functools.lru_cache(maxsize=256)
def thresholds_for(packed_statistics: str, precision: float) -> Thresholds:
    """Returns the thresholds that keep the most dev answers whose precision is shown to be high enough."""
    statistics = unpacked(packed_statistics)
    if not len(statistics.confidence):
        return Thresholds(0.0, _USUAL_FLOOR)
    order = np.argsort(-statistics.confidence, kind="stable")
    confidence, right = statistics.confidence[order], statistics.right[order]
    familiarity = familiarities(statistics, statistics.likeness[order])
    best, most = Thresholds(2.0, _USUAL_FLOOR), 0
    for floor in _FLOORS if (right < 0).any() else (_USUAL_FLOOR,):
        kept = familiarity >= floor
        can_cut = np.diff(confidence[kept], append=-1) < 0  # No threshold parts equal confidences.
        reached = _wilson_bound((right[kept] > 0).cumsum(), np.arange(1, kept.sum() + 1)) >= precision
        for last in np.flatnonzero(can_cut & reached)[-1:]:
            if (covered := int((right[kept][: last + 1] >= 0).sum())) >= most:
                best, most = Thresholds(float(confidence[kept][last]), floor), covered
    return best


def _wilson_bound(hits: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Returns Wilson's lower confidence bound on the share of hits."""
    spread = _Z * np.sqrt(hits * (trials - hits) / trials + _Z**2 / 4)
    return (hits + _Z**2 / 2 - spread) / (trials + _Z**2)
