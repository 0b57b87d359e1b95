"""Chooses the probability from which a multi-label task gives each label, for the best F1."""

import numpy as np

_FEWEST_ROWS = 10  # With fewer rows that have a label, a separate threshold would only fit their noise.


def choose_thresholds(gold: np.ndarray, probabilities: np.ndarray, per_label: bool) -> np.ndarray:
    """Returns a threshold for each label, from the right answers and the probabilities, [N, labels].

    One threshold for all labels maximises micro-F1. With `per_label`, every label that is common enough
    gets the one that maximises its F1, and so macro-F1.
    """
    thresholds = np.full(gold.shape[1], best_threshold(gold.ravel(), probabilities.ravel()), np.float32)
    if per_label:
        for label in np.flatnonzero(gold.sum(0) >= _FEWEST_ROWS):
            thresholds[label] = best_threshold(gold[:, label], probabilities[:, label])
    return thresholds


def best_threshold(gold: np.ndarray, probabilities: np.ndarray) -> float:
    """Returns the threshold with the best F1, midway between the last accepted probability and the next."""
    if not gold.any():
        return 0.5
    order = np.argsort(-probabilities, kind="stable")
    ranked = np.append(probabilities[order], 0).astype(np.float32)
    f1 = 2 * gold[order].cumsum() / (gold.sum() + np.arange(1, len(gold) + 1))
    can_cut = np.append(ranked[:-2] > ranked[1:-1], True)  # No threshold parts equal probabilities.
    last = np.argmax(f1 * can_cut)
    middle = (ranked[last] + ranked[last + 1]) / 2
    return float(middle if middle > ranked[last + 1] else ranked[last])
