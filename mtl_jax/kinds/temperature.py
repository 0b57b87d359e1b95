"""Temperature scaling (Guo et al. 2017) of probabilities. A temperature above 1 lowers the confidence."""

import numpy as np

_TINY = np.finfo(np.float32).tiny
_NEAR_ONE = 1 - 2**-25  # float32 rounds all above this to 1.


def among_classes(probabilities: np.ndarray, temperature: float | None) -> np.ndarray:
    """Returns the softmax [N, classes] of the probabilities' logits, divided by the temperature."""
    logits = np.log(np.maximum(probabilities, _TINY)) / np.float32(temperature or 1)
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def yes_or_no(probabilities: np.ndarray, temperature: float | None) -> np.ndarray:
    """Returns the sigmoid of each probability's log-odds, divided by the temperature."""
    bounded = np.clip(probabilities.astype(float), _TINY, _NEAR_ONE)
    return np.exp(-np.logaddexp(0, (np.log1p(-bounded) - np.log(bounded)) / (temperature or 1)))
