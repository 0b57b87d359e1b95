"""The linear baseline of a multi-label task."""

from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression


class OneVsRest:
    """A logistic regression for each label. Unlike scikit-learn's, it takes weights for each label."""

    def __init__(self, strength: float) -> None:
        self.strength = strength

    def fit(self, inputs: Any, targets: np.ndarray, weights: np.ndarray) -> Self:
        """`targets` and `weights` are [N, labels]."""
        self.coef_ = np.zeros((targets.shape[1], inputs.shape[1]))
        self.intercept_ = np.full(targets.shape[1], np.inf)  # It stays so for a label that every row has.
        for label in np.flatnonzero(~targets.all(0)):
            model = LogisticRegression(C=self.strength, max_iter=200)
            model.fit(inputs, targets[:, label], weights[:, label])
            self.coef_[label], self.intercept_[label] = model.coef_[0], model.intercept_[0]
        return self

    def predict_proba(self, inputs: Any) -> np.ndarray:
        return expit(inputs @ self.coef_.T + self.intercept_)
