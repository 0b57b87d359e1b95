"""The linear models that `tfidf` and `frozen` fit, in scikit-learn's form.

`fit(inputs [N, F], targets, weights)` leaves `coef_` [K, F] and `intercept_` [K], which give a kind's scores.
`strength` is scikit-learn's `C`.
"""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

MOST_CLASSES = 300  # Of a logistic regression, whose solver holds some 25 copies of the weights.
CLASSES_A_TERM = 32
NEVER = -100.0  # The score of a label that no row has.


class Softmax:
    """A logistic regression or, for very many classes, the cosine with each class's centroid."""

    def __init__(self, strength: float) -> None:
        self.strength, self.max_iter = strength, 200

    def fit(self, inputs: Any, targets: np.ndarray, weights: np.ndarray) -> Self:
        present = np.bincount(targets) > 0
        self.intercept_ = np.where(present, 0, NEVER)
        if len(present) > MOST_CLASSES:
            self.coef_ = 10 * self.strength**0.5 * _centroids(inputs, targets)
            return self
        self.coef_ = np.zeros((len(present), inputs.shape[1]))
        if present.sum() > 1:
            # The solver's time grows with the weights, and those of terms that no row has stay 0.
            used = np.unique(inputs.nonzero()[1]) if sparse.issparse(inputs) else np.arange(inputs.shape[1])
            used = used if len(used) else np.arange(1)
            model = LogisticRegression(C=self.strength, max_iter=self.max_iter)
            model.fit(inputs[:, used] if sparse.issparse(inputs) else inputs, targets, weights)
            scored = model.classes_[-len(model.coef_) :]  # Of two classes, the first keeps a score of 0.
            self.coef_[np.ix_(scored, used)], self.intercept_[scored] = model.coef_, model.intercept_
        return self


class OneVsRest:
    """A logistic regression for each label. Unlike scikit-learn's, it takes weights for each label."""

    def __init__(self, strength: float) -> None:
        self.strength, self.max_iter = strength, 200

    def fit(self, inputs: Any, targets: np.ndarray, weights: np.ndarray) -> Self:
        """Fits each label's regression. `targets` and `weights` are [N, labels]."""
        self.coef_ = np.zeros((targets.shape[1], inputs.shape[1]))
        self.intercept_ = np.where(targets.all(0), -NEVER, NEVER)
        for label in np.flatnonzero(targets.any(0) & ~targets.all(0)):
            model = LogisticRegression(C=self.strength, max_iter=self.max_iter)
            model.fit(inputs, targets[:, label], weights[:, label])
            self.coef_[label], self.intercept_[label] = model.coef_[0], model.intercept_[0]
        return self


def _centroids(inputs: Any, targets: np.ndarray) -> Any:
    """Returns the classes' unit centroids [classes, F]. A sparse term keeps only its heaviest classes."""
    members = sparse.csr_array((np.ones(len(targets), np.float32), (targets, np.arange(len(targets)))))
    centroids = normalize(members @ inputs)
    if not sparse.issparse(centroids):
        return centroids
    entries = centroids.tocoo()
    order = np.lexsort((-entries.data, entries.col))
    terms = entries.col[order]
    kept = order[np.arange(len(order)) - np.searchsorted(terms, terms) < CLASSES_A_TERM]
    return sparse.csr_array((entries.data[kept], (entries.row[kept], entries.col[kept])), entries.shape)
