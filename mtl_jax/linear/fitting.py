"""Fits one linear model to a pool of tasks, with its penalty chosen on dev or by cross-validation.

N is the number of examples, or of words for a word-level task. F features give K scores.
"""

import dataclasses
import functools
import math
import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples, concatenate
from mtl_jax.data.identity import text_keys
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.system.deadline import current_deadline
from mtl_jax.tasks import Task

_BLOCK = 4_000_000  # Scores computed at once.
_USUAL_ITERATIONS = 40  # Of a solver.


@dataclasses.dataclass(frozen=True)
class Part:
    """Some of a task's examples, with their features."""

    task: Task
    examples: Examples
    inputs: Any  # [N, F], dense or sparse.
    weight: float = 1.0  # Of each example in the fit.

    @property
    def owners(self) -> np.ndarray:
        """The number of the example that each row of `inputs` belongs to, [N]."""
        counts = [len(words) for words in self.examples.texts] if self.task.word_level else 1
        return np.arange(len(self.examples)).repeat(counts)

    def where(self, chosen: np.ndarray) -> "Part":
        """Returns the examples, with their features, at which `chosen` [examples] is true."""
        if chosen.all():
            return self
        examples = self.examples.take(np.flatnonzero(chosen))
        return dataclasses.replace(self, examples=examples, inputs=self.inputs[chosen[self.owners]])

    def followed_by(self, following: "Part") -> "Part":
        examples = concatenate([self.examples, following.examples])
        return Part(self.task, examples, _stacked([self.inputs, following.inputs]))

    def with_known_labels(self) -> "Part":
        """Returns the examples whose labels the task has outputs for.

        Dev's others are scored, but not fitted.
        """
        known, kind = set(self.task.labels), kind_of(self.task)
        return self.where(
            np.array([known.issuperset(kind.classes([label])) for label in self.examples.labels or ()])
        )


@dataclasses.dataclass(frozen=True)
class Weights:
    """The parameters of a linear model."""

    kernel: Any  # [F, K], dense or sparse.
    bias: np.ndarray  # [K]

    def scores(self, inputs: Any) -> np.ndarray:
        """Returns the scores [N, K] of features [N, F], a block at a time."""
        scores = np.empty((inputs.shape[0], len(self.bias)), np.float32)
        size = max(1, _BLOCK // len(self.bias))
        for start in range(0, len(scores), size):
            block = inputs[start : start + size] @ self.kernel
            scores[start : start + size] = (block.toarray() if sparse.issparse(block) else block) + self.bias
        return scores

    def predictions(self, part: Part) -> Predictions:
        return kind_of(part.task).linear_predictions(part.task, self.scores(part.inputs), part.examples)


@dataclasses.dataclass(frozen=True)
class Fit:
    """A fitted model, with the inverse penalty C that was chosen for it."""

    weights: Weights
    strength: float
    # After cross-validation, by task: train's and then dev's outcomes, and dev's scores [N, K]. Each row's
    # come from the fold that left it out.
    outcomes: dict[str, Outcome] = dataclasses.field(default_factory=dict)
    dev_scores: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)


def pools_of(corpus: Corpus) -> list[list[str]]:
    """Returns the names of the tasks, in groups of one kind and the same labels that one model can serve.

    Two columns on the same texts ask different questions, however alike their labels are, so they stay apart.
    """
    pools: dict[Any, list[str]] = {}
    for name, task in corpus.tasks.items():
        key, texts = (task.kind, task.labels, task.pair), np.unique(corpus.data[name].keys["train"])
        pooled = (np.unique(corpus.data[task_name].keys["train"]) for task_name in pools.get(key, ()))
        twin = any(np.isin(texts, keys).sum() > min(len(texts), len(keys)) / 2 for keys in pooled)
        pools.setdefault(name if twin or not task.labels else key, []).append(name)
    return list(pools.values())


def fit(
    train: list[Part],
    dev: list[Part],
    c_values: Sequence[float],
    folds: int,
    seed: int,
    labels: Sequence[Part] = (),
) -> Fit:
    """Fits one model to all tasks, at the inverse penalty C that scores best.

    Args:
        train: Each task's training examples.
        dev: Each task's dev examples, in the same order.
        c_values: The values to try. From the first, the search goes up and then down while the score holds.
        folds: If not 0, C is chosen by cross-validation on train and dev, and the model is fitted to both.
        seed: Of the folds.
        labels: Rows that describe the labels. Every fit has them, and they are never scored.
    """
    deadline = current_deadline()
    if deadline.end < math.inf:
        deadline.expect(_seconds_to_solve(train, c_values[0]) * (1 + folds))
    both = [first.followed_by(second) for first, second in zip(train, dev, strict=True)] if folds else []

    def attempt(c: float) -> tuple[float, float, Any, dict[str, Outcome]]:
        if folds:
            result: Any = out_of_fold(both, labels, c, folds, seed)
            pairs = zip(both, (scores.copy() for scores in result), strict=True)
        else:
            result = _solve([*train, *labels], c)
            pairs = zip(dev, (result.scores(part.inputs) for part in dev), strict=True)
        outcomes = {part.task.name: _outcome(part, scores) for part, scores in pairs}
        score = sum(outcomes[part.task.name].scores(part.task)[part.task.metric] for part in dev)
        return score, c, result, outcomes

    began = time.monotonic()
    first, *others = c_values
    best = attempt(first)
    seconds = time.monotonic() - began
    higher, lower = (sorted(c for c in others if c > first), sorted(c for c in others if c < first))
    for direction in (higher, lower[::-1]):
        for c in direction if best[1] == first else ():
            if 2 * seconds > deadline.left or (tried := attempt(c))[0] < best[0]:
                break
            if tried[0] > best[0]:
                best = tried
    _, c, result, outcomes = best
    if not folds:
        return Fit(result, c)
    on_dev = {part.task.name: rows[-part.inputs.shape[0] :] for part, rows in zip(dev, result, strict=True)}
    return Fit(_solve([*(part.with_known_labels() for part in both), *labels], c), c, outcomes, on_dev)


def refit(fitted: Fit, train: list[Part], dev: list[Part], labels: Sequence[Part]) -> Fit:
    """Returns the model of all rows at the same C, with the dev scores of the one that had not seen dev."""
    on_dev = {part.task.name: fitted.weights.scores(part.inputs) for part in dev}
    parts = [*train, *(part.with_known_labels() for part in dev), *labels]
    return Fit(_solve(parts, fitted.strength), fitted.strength, dev_scores=on_dev)


def _seconds_to_solve(parts: list[Part], c: float) -> float:
    """Returns about how long one fit takes, from two that are cut short."""
    seconds = []
    for iterations in (1, 4):
        began = time.monotonic()
        _solve(parts, c, iterations)
        seconds.append(time.monotonic() - began)
    return min(seconds) + _USUAL_ITERATIONS * max(seconds[1] - seconds[0], 0) / 3


def _solve(parts: list[Part], c: float, iterations: int | None = None) -> Weights:
    from sklearn.exceptions import ConvergenceWarning

    from mtl_jax.kinds.linear_models import NEVER

    kind = kind_of(parts[0].task)
    by_part = (kind.linear_targets(part.task, part.examples) for part in parts)
    weighted = (
        (targets, part.weight * weights) for part, (targets, weights) in zip(parts, by_part, strict=True)
    )
    targets, weights = map(np.concatenate, zip(*weighted, strict=True))
    inputs, model = _stacked([part.inputs for part in parts]), kind.linear_model(c)
    if iterations:
        model.max_iter = iterations
    # NumPy and SciPy each have threads of their own, which mostly wait for each other.
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"), _threads().limit(limits=1):
        model = model.fit(inputs, targets, weights)
    bias = np.atleast_1d(model.intercept_).astype(np.float32)
    lacking = max(len(parts[0].task.labels) - len(bias), 0)  # A fold may lack the last classes.
    if sparse.issparse(model.coef_):
        kernel = sparse.csr_array(model.coef_.T, dtype=np.float32)
        kernel.resize(kernel.shape[0], len(bias) + lacking)
    else:
        kernel = np.pad(np.atleast_2d(model.coef_).T.astype(np.float32), [(0, 0), (0, lacking)])
    return Weights(kernel, np.pad(bias, (0, lacking), constant_values=NEVER))


@functools.cache
def _threads() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


def out_of_fold(
    parts: list[Part], labels: Sequence[Part], c: float, folds: int, seed: int
) -> list[np.ndarray]:
    """Returns each part's scores [N, K], each row's from a model that was fitted without its fold."""
    dealt = deal_folds(parts, folds, seed)
    scores = [np.zeros((part.inputs.shape[0], max(len(part.task.labels), 1)), np.float32) for part in parts]
    for fold in np.unique(np.concatenate(dealt)):
        rest = [
            part.where(fold_of != fold).with_known_labels()
            for part, fold_of in zip(parts, dealt, strict=True)
        ]
        weights = _solve([*rest, *labels], c)
        for part, fold_of, filled in zip(parts, dealt, scores, strict=True):
            rows = (fold_of == fold)[part.owners]
            filled[rows] = weights.scores(part.inputs[rows])
    return scores


def deal_folds(parts: list[Part], folds: int, seed: int) -> list[np.ndarray]:
    """Returns the fold of each part's examples. Folds are stratified, and a text has one in all parts."""
    examples = concatenate([part.examples for part in parts])
    _, first, text = np.unique(text_keys(examples), return_index=True, return_inverse=True)
    strata = kind_of(parts[0].task).strata(examples.labels or ())[first]
    tasks = np.arange(len(parts)).repeat([len(part.examples) for part in parts])
    order = np.lexsort((np.random.default_rng(seed).permutation(len(first)), strata, tasks[first]))
    dealt = (np.argsort(order) % folds)[text]
    return [dealt[tasks == task] for task in range(len(parts))]


def _outcome(part: Part, scores: np.ndarray) -> Outcome:
    kind = kind_of(part.task)
    predictions = kind.linear_predictions(part.task, scores, part.examples)
    return Outcome.of(kind.tuned(part.task, part.examples, predictions), part.examples, predictions)


def _stacked(blocks: list[Any]) -> Any:
    if len(blocks) == 1:
        return blocks[0]
    return sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)
