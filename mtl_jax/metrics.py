"""Scores of predictions. Higher is better in all but `mae`, and none is ever NaN.

`gold` and `predicted` have the same form:

    classification   int[N], indices into `labels`
    multilabel       bool[N, labels]
    regression       float[N]
    tagging          int[words], with `offsets` int[N + 1] bounding the sentences
    parsing          int[words, 2] of head and relation, with `offsets`
    ranking          bool[N, C] of the right candidates, and int[N, C] of their ranks
    span             str[N], normalised

Each metric is written once, as a function of how often each example counts. The plain score counts each
once; a bootstrap passes all its resamples in one call.
"""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mtl_jax.errors import UserError, suggest
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.ordinal import numbers_in
from mtl_jax.kinds.span import BETWEEN_ANSWERS
from mtl_jax.kinds.tags import split_tag
from mtl_jax.registry import Registry
from mtl_jax.tasks import Task

Scorer = Callable[[np.ndarray], np.ndarray]  # counts [R, N] -> scores [R]
Metric = Callable[..., float]


def score(
    task: Task,
    gold: np.ndarray,
    predicted: np.ndarray,
    offsets: np.ndarray | None = None,
    labels: Sequence[str] | None = None,
) -> dict[str, float]:
    """Returns each of the task's metrics by name.

    `labels` is `task.labels`, followed by any that training never saw.
    """
    once = np.ones((1, len(gold) if offsets is None else len(offsets) - 1))
    return {
        metric: float(weighted_scorer(task, metric, gold, predicted, offsets, labels)(once)[0])
        for metric in task.metrics
    }


def weighted_scorer(
    task: Task,
    metric: str,
    gold: np.ndarray,
    predicted: np.ndarray,
    offsets: np.ndarray | None = None,
    labels: Sequence[str] | None = None,
) -> Scorer:
    """Returns a function from resampling counts [R, N] of examples or sentences to the R scores."""
    known = [*kind_of(task).metrics(task.labels), *task.metrics, *filter(is_registered, _METRICS)]
    if metric not in known or metric not in _METRICS:
        raise UserError(
            f"The {task.kind} task {task.name!r} has no metric {metric!r}. "
            f"{suggest(metric, dict.fromkeys(known))} If it is your own, give its module in `modules` or "
            "with --module."
        )
    gold, predicted = np.asarray(gold), np.asarray(predicted)
    if gold.shape != predicted.shape:
        raise ValueError(f"gold has shape {gold.shape}, but predicted has {predicted.shape}")
    if offsets is None:
        if task.word_level:
            raise ValueError(f"{task.kind} needs the sentences' offsets")
        offsets = np.arange(len(gold) + 1)
    if not len(gold):
        return lambda counts: np.zeros(len(counts))
    names = task.labels if labels is None else labels
    outcome = _Outcome(task, gold, predicted, np.asarray(offsets), names)
    scorer = _BUILT_IN[metric](outcome) if metric in _BUILT_IN else functools.partial(_call, metric, outcome)
    return lambda counts: scorer(np.asarray(counts, np.float64))


def register_metric(name: str, function: Metric) -> None:
    """Adds a metric that `tasks.NAME.metric`, or a kind's `metrics`, can name.

    Args:
        name: The metric's name in configs and results.
        function: `function(gold, predicted, sample_weight=...)`, as in scikit-learn. Higher must be better.

    Example:
        register_metric("balanced_accuracy", sklearn.metrics.balanced_accuracy_score)
    """
    _METRICS.add(name, function)


def is_registered(name: str) -> bool:
    """Returns whether `register_metric` has added a metric of this name."""
    return name in _METRICS and name not in _BUILT_IN


class _Outcome(NamedTuple):
    task: Task
    gold: np.ndarray
    predicted: np.ndarray
    offsets: np.ndarray  # [N + 1]
    labels: Sequence[str]

    def per_example(self, flags: np.ndarray) -> np.ndarray:
        """Returns how many of the flags [words] each example holds, [N]."""
        return np.diff(np.concatenate([[0.0], np.cumsum(flags)])[self.offsets])


def _call(metric: str, outcome: _Outcome, counts: np.ndarray) -> np.ndarray:
    """Returns a user's metric [R] on each resample. A word counts as often as its sentence."""
    sizes, function = np.diff(outcome.offsets), _METRICS[metric]
    scores = [function(outcome.gold, outcome.predicted, sample_weight=row.repeat(sizes)) for row in counts]
    return np.nan_to_num(np.array(scores, float))


def _divide(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 0)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> Scorer:
    return lambda counts: _divide(counts @ top, counts @ bottom)


def _share(outcome: _Outcome, right: np.ndarray) -> Scorer:
    """Returns the scorer of the share of examples or words that are `right`."""
    return _ratio(outcome.per_example(right), np.diff(outcome.offsets))


def _group_sums(counts: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
    """Returns the sums [R, size] of counts [R, N] by groups [N], with no [N, size] matrix in between."""
    bins = groups + size * np.arange(len(counts))[:, None]
    return np.bincount(bins.ravel(), counts.ravel(), len(counts) * size).reshape(len(counts), size)


def _accuracy(outcome: _Outcome) -> Scorer:
    return _share(outcome, kind_of(outcome.task).right(outcome.gold, outcome.predicted))


def _f1(outcome: _Outcome) -> Scorer:
    return _answer_f1(outcome) if outcome.gold.dtype.kind == "U" else _binary_f1(outcome)


def _answer_f1(outcome: _Outcome) -> Scorer:
    """Returns SQuAD's F1: that of an answer's words against those of the right answer that suits it best."""

    def f1(right: str, given: str) -> float:
        true, said = Counter(right.split()), Counter(given.split())
        return 2 * (true & said).total() / (true + said).total() if true and said else float(true == said)

    rows = zip(outcome.gold, outcome.predicted, strict=True)
    return _share(
        outcome,
        np.array([max(f1(each, given) for each in gold.split(BETWEEN_ANSWERS)) for gold, given in rows]),
    )


def _right_ranks(outcome: _Outcome) -> np.ndarray:
    """Returns the ranks [N, C] of the right candidates from 1, ascending, and then infinity."""
    return np.sort(np.where(outcome.gold, outcome.predicted + 1, np.inf))


def _mean_average_precision(outcome: _Outcome) -> Scorer:
    ranks = _right_ranks(outcome)
    return _share(outcome, (np.arange(1, ranks.shape[1] + 1) / ranks).sum(1) / outcome.gold.sum(1))


def _mean_reciprocal_rank(outcome: _Outcome) -> Scorer:
    return _share(outcome, 1 / _right_ranks(outcome)[:, 0])


def _on_scale(outcome: _Outcome) -> tuple[np.ndarray, np.ndarray]:
    """Returns ordered classes [N] as the numbers that they are, or else as their places in the order."""
    values = np.array(numbers_in(outcome.labels) or range(len(outcome.labels)), float)
    return values[outcome.gold], values[outcome.predicted]


def _mean_absolute_error(outcome: _Outcome) -> Scorer:
    gold, predicted = _on_scale(outcome)
    return _share(outcome, np.abs(gold - predicted))


def _quadratic_kappa(outcome: _Outcome) -> Scorer:
    """Returns 1 less the mean squared difference, over what it would be if the two were independent."""
    gold, predicted = _on_scale(outcome)
    terms = np.stack([gold, predicted, gold**2 + predicted**2, (gold - predicted) ** 2], axis=1)

    def scorer(counts: np.ndarray) -> np.ndarray:
        first, second, squares, observed = _divide(counts @ terms, counts.sum(1, keepdims=True)).T
        expected = (squares - 2 * first * second).round(12)
        return _divide(expected - observed, expected)

    return scorer


def _binary_f1(outcome: _Outcome) -> Scorer:
    task = outcome.task
    positive = outcome.labels.index(max(task.labels) if task.positive is None else task.positive)
    true, said = outcome.gold == positive, outcome.predicted == positive
    return _ratio(2.0 * (true & said), true.astype(float) + said)


def _class_totals(outcome: _Outcome, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns how often each class is the answer, the prediction, and both, each [R, classes]."""
    gold, predicted, size = outcome.gold, outcome.predicted, len(outcome.labels)
    if gold.ndim == 2:
        return counts @ gold, counts @ predicted, counts @ (gold * predicted)
    hits = _group_sums(counts * (gold == predicted), gold, size)
    return _group_sums(counts, gold, size), _group_sums(counts, predicted, size), hits


def _macro_f1(outcome: _Outcome) -> Scorer:
    """Averages F1 as scikit-learn does: over the classes that occur, or all of a multi-label task's."""

    def scorer(counts: np.ndarray) -> np.ndarray:
        true, said, hits = _class_totals(outcome, counts)
        counted = (true + said > 0) | (outcome.gold.ndim == 2)
        return _divide(_divide(2 * hits, true + said).sum(1), counted.sum(1))

    return scorer


def _micro_f1(outcome: _Outcome) -> Scorer:
    gold, predicted = outcome.gold, outcome.predicted
    return _ratio(2.0 * (gold * predicted).sum(1), gold.sum(1) + predicted.sum(1))


def _matthews(outcome: _Outcome) -> Scorer:
    def scorer(counts: np.ndarray) -> np.ndarray:
        true, said, hits = _class_totals(outcome, counts)
        total = counts.sum(1)
        variances = (total**2 - (true**2).sum(1)) * (total**2 - (said**2).sum(1))
        return _divide(total * hits.sum(1) - (true * said).sum(1), np.sqrt(np.maximum(variances, 0)))

    return scorer


def _correlation(counts: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns Pearson's r [R] of values [R, N] or [N] under counts [R, N]."""

    def centre(values: np.ndarray) -> np.ndarray:
        # Measured from one of the resample's own values, a constant is exactly zero and not rounding noise.
        values = np.broadcast_to(values, counts.shape).astype(np.float64)
        values -= np.take_along_axis(values, counts.argmax(1)[:, None], 1)
        return values - _divide((counts * values).sum(1), counts.sum(1))[:, None]

    def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.einsum("rn,rn,rn->r", counts, left, right)

    with np.errstate(invalid="ignore"):  # A prediction that is not finite leaves r undefined, and so 0.
        x, y = centre(first), centre(second)
        return np.clip(_divide(product(x, y), np.sqrt(product(x, x) * product(y, y))), -1, 1)


def _pearson(outcome: _Outcome) -> Scorer:
    return lambda counts: _correlation(counts, outcome.gold, outcome.predicted)


def _ranker(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function from counts [R, N] to each value's rank [R, N]. Ties share their mean rank."""
    distinct, groups = np.unique(values, return_inverse=True)

    def ranks(counts: np.ndarray) -> np.ndarray:
        ties = _group_sums(counts, groups, len(distinct))
        return np.where(np.isnan(values), np.nan, (ties.cumsum(1) - ties / 2)[:, groups])

    return ranks


def _spearman(outcome: _Outcome) -> Scorer:
    gold, predicted = _ranker(outcome.gold), _ranker(outcome.predicted)
    return lambda counts: _correlation(counts, gold(counts), predicted(counts))


def _spans(outcome: _Outcome, tags: np.ndarray) -> np.ndarray:
    """Returns the length and type [words, 2] of the span that starts at each word, or 0s, as in conlleval."""
    letters, types = zip(*map(split_tag, outcome.labels), strict=True)
    letter, type_index = np.array(letters)[tags], np.unique(types, return_inverse=True)[1][tags]
    breaks = np.append(np.isin(letter, list("BSUO")), True)  # [words + 1]: no span goes on from the left.
    breaks[1:-1] |= np.isin(letter[:-1], list("ELSUO")) | (type_index[1:] != type_index[:-1])
    breaks[outcome.offsets] = True
    edges = np.flatnonzero(breaks)
    spans = np.zeros((len(tags), 2), int)
    spans[edges[:-1]] = np.stack([np.diff(edges), type_index[edges[:-1]]], axis=1)
    spans[letter == "O"] = 0
    return spans


def _span_f1(outcome: _Outcome) -> Scorer:
    gold, predicted = _spans(outcome, outcome.gold), _spans(outcome, outcome.predicted)
    true, said = gold[:, 0] > 0, predicted[:, 0] > 0
    hits = outcome.per_example(true & (gold == predicted).all(1))
    return _ratio(2 * hits, outcome.per_example(true) + outcome.per_example(said))


def _labelled_attachment(outcome: _Outcome) -> Scorer:
    return _share(outcome, (outcome.gold == outcome.predicted).all(1))


def _unlabelled_attachment(outcome: _Outcome) -> Scorer:
    return _share(outcome, outcome.gold[:, 0] == outcome.predicted[:, 0])


_BUILT_IN: dict[str, Callable[[_Outcome], Scorer]] = {
    "accuracy": _accuracy,
    "f1": _f1,
    "macro_f1": _macro_f1,
    "micro_f1": _micro_f1,
    "matthews": _matthews,
    "pearson": _pearson,
    "spearman": _spearman,
    "span_f1": _span_f1,
    "word_accuracy": _accuracy,
    "las": _labelled_attachment,
    "uas": _unlabelled_attachment,
    "exact_match": _accuracy,
    "map": _mean_average_precision,
    "mrr": _mean_reciprocal_rank,
    "mae": _mean_absolute_error,
    "quadratic_kappa": _quadratic_kappa,
    "masked_accuracy": lambda outcome: _ratio(outcome.predicted, outcome.gold),  # Each text's counts.
}
_METRICS: Registry[float] = Registry("metric", _BUILT_IN)  # It holds the built-in names, so none is taken.
