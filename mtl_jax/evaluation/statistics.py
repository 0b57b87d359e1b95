"""Differences between methods, with errors that cover both the seeds and the test examples.

A score varies with the seed, with the examples, and with their interaction: each seed gets different
examples wrong. The spread over seeds holds the first and the third; a bootstrap of the examples holds the
second and the third. Adding the two would count the interaction twice, so it is measured and taken out.

S is a method's number of seeds, R the number of resamples and N a task's number of examples.
"""

import collections
import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from scipy import special

from mtl_jax.metrics import Scorer

Name = TypeVar("Name")  # Whatever tells methods apart.

RISK = 0.05
_RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 4_000_000


@dataclasses.dataclass(frozen=True)
class Sample:
    """One method's scores on one task, or their mean over tasks."""

    scores: np.ndarray  # [S]
    shifts: np.ndarray  # [S, R]: how far each resample moves each score. All methods share the resamples.
    examples: int

    @property
    def mean(self) -> float:
        return float(self.scores.mean())

    @property
    def std(self) -> float | None:
        return float(self.scores.std(ddof=1)) if len(self.scores) > 1 else None

    @classmethod
    def mean_of(cls, tasks: Sequence["Sample"]) -> "Sample":
        """Returns the mean over one method's tasks."""
        return cls(
            np.mean([task.scores for task in tasks], axis=0),
            np.mean([task.shifts for task in tasks], axis=0),
            min(task.examples for task in tasks),
        )


@dataclasses.dataclass(frozen=True)
class Difference:
    """An estimated difference between mean scores, with a Student's t distribution."""

    value: float
    error: float  # The standard error.
    freedom: float  # Degrees of freedom of its estimate.

    def interval(self, comparisons: int = 1) -> tuple[float, float]:
        """Returns an interval such that so many of them hold together 95% of the time (Bonferroni)."""
        half_width = self.error * float(special.stdtrit(self.freedom, 1 - RISK / 2 / comparisons))
        return self.value - half_width, self.value + half_width

    def verdict(self, comparisons: int = 1, confirmed: bool = True) -> str:
        """Returns `better` or `worse` if the interval leaves out 0, and otherwise `noise`.

        Without the spread over seeds the error is not `confirmed`, and such a gap is `unconfirmed`.
        """
        low, high = self.interval(comparisons)
        if low <= 0 <= high:
            return "noise"
        return "unconfirmed" if not confirmed else "better" if low > 0 else "worse"

    @property
    def p_value(self) -> float:
        """The two-sided p-value, not corrected for other comparisons."""
        if not self.error:
            return float(not self.value)
        return float(2 * special.stdtr(self.freedom, -abs(self.value) / self.error))


def widest_gain(metrics: Iterable[str]) -> float:
    """Returns the most by which two scores can differ. Correlations run from -1 to 1, and the rest from 0."""
    return 2.0 if {"matthews", "pearson", "spearman", "quadratic_kappa"} & set(metrics) else 1.0


def difference(first: Sample, second: Sample) -> Difference:
    """Returns the first method's mean score less the second's."""
    return contrast([(1, first), (-1, second)])


def contrast(terms: Sequence[tuple[float, Sample]]) -> Difference:
    """Returns a weighted sum of different methods' mean scores, with its standard error.

    Examples are paired. Seeds are not, since one number starts two networks in unrelated places.
    """
    from_examples = float(np.sum([weight * sample.shifts.mean(0) for weight, sample in terms], axis=0).var())
    spreads, interaction = [], 0.0
    for weight, sample in terms:
        if (seeds := len(sample.scores)) > 1:
            spreads.append((weight**2 * float(sample.scores.var(ddof=1)) / seeds, seeds - 1))
            interaction += weight**2 * float(sample.shifts.var(0, ddof=1).mean()) / seeds
    value = sum(weight * sample.mean for weight, sample in terms)
    return _with_error(value, from_examples, spreads, interaction, terms[0][1].examples)


def regression(design: np.ndarray, runs: Sample) -> tuple[list[Difference | None], bool]:
    """Fits the scores of S runs on a design [S, K] by least squares. The residuals give the seeds' spread.

    Returns each column's coefficient, or None if the runs do not determine it, and whether there were runs
    enough to measure that spread.
    """
    weights = np.linalg.pinv(design)
    residual = np.eye(len(design)) - design @ weights
    freedom = round(np.trace(residual))
    spread = float(np.sum((residual @ runs.scores) ** 2)) / max(freedom, 1)
    interaction = float(np.sum((residual @ runs.shifts) ** 2, axis=0).mean()) / max(freedom, 1)

    def coefficient(row: np.ndarray) -> Difference:
        spreads = [(spread * row @ row, freedom)] if freedom else []
        from_examples = float((row @ runs.shifts).var())
        return _with_error(row @ runs.scores, from_examples, spreads, interaction * row @ row, runs.examples)

    known = np.isclose(np.diag(weights @ design), 1)
    return [coefficient(row) if known[at] else None for at, row in enumerate(weights)], freedom > 0


def _with_error(
    value: float,
    from_examples: float,
    spreads: Sequence[tuple[float, int]],
    interaction: float,
    examples: int,
) -> Difference:
    """Adds up an estimate's variances. Each of the `spreads` over seeds comes with its degrees of freedom."""
    spread = sum(variance for variance, _ in spreads)
    from_seeds = max(spread - interaction, 0.0)
    variance = from_examples + from_seeds
    # Welch and Satterthwaite's degrees of freedom. Counting all of the spread as uncertain covers up to 99%
    # in simulation, and counting only `from_seeds` as little as 91%, so this lies between them.
    uncertain = (2 * spread + from_seeds) / 3 / spread if spread else 0.0
    doubt = sum((uncertain * part) ** 2 / freedom for part, freedom in spreads)
    doubt += from_examples**2 / max(examples - 1, 1)
    # Equal scores in another order must not differ.
    value = round(float(value), 12)
    return Difference(value, math.sqrt(variance), max(variance**2 / doubt, 1.0) if doubt else 1.0)


def resample(
    scorers: Mapping[Name, Mapping[str, Sequence[Scorer]]],
    text_keys: Mapping[str, np.ndarray],
    resamples: int = _RESAMPLES,
) -> dict[Name, dict[str, Sample]]:
    """Returns a `Sample` by method and task, all under the same resamples of the examples.

    `scorers` has each seed's scorer by method and task, and `text_keys` the keys [N] of each task's texts.

    Examples get exponential weights (Rubin's Bayesian bootstrap), so no resample loses a rare class. A text
    that several tasks label has one weight in all of them, as their errors on it go together.
    """
    indices, count = _example_indices(text_keys)
    random, at_once = np.random.default_rng(0), max(_WEIGHTS_AT_ONCE // count, 1)
    pieces = collections.defaultdict(list)
    for start in range(0, resamples, at_once):
        weights = random.standard_exponential((min(at_once, resamples - start), count))
        for task, columns in indices.items():
            task_weights = weights.take(columns, axis=1)
            for method, tasks in scorers.items():
                if task in tasks:
                    pieces[method, task].append([scorer(task_weights) for scorer in tasks[task]])

    def sample(method: Name, task: str) -> Sample:
        size = len(indices[task])
        resampled: np.ndarray = np.concatenate(pieces[method, task], axis=1)
        scores = np.array([scorer(np.ones((1, size)))[0] for scorer in scorers[method][task]])
        unbiased = math.sqrt((size + 1) / max(size - 1, 1))
        return Sample(scores, (resampled - resampled.mean(1, keepdims=True)) * unbiased, size)

    return {method: {task: sample(method, task) for task in tasks} for method, tasks in scorers.items()}


def _example_indices(text_keys: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], int]:
    """Numbers the examples of all tasks. A text that recurs within a task is a new example each time."""
    numbers: dict[tuple[int, int], int] = {}
    indices = {}
    for task, keys in text_keys.items():
        seen: collections.Counter[int] = collections.Counter()
        numbered = []
        for key in keys.tolist():
            seen[key] += 1
            numbered.append(numbers.setdefault((key, seen[key]), len(numbers)))
        indices[task] = np.array(numbered)
    return indices, len(numbers)
