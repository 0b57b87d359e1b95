"""TF-IDF with a linear model: the score that a network must beat to be worth its time."""

import logging
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mtl_jax.data.examples import Examples
from mtl_jax.kinds import kind_of
from mtl_jax.runs.folder import RESULTS
from mtl_jax.runs.scoring import Outcome, Outcomes, write_outcomes
from mtl_jax.runs.storage import Store
from mtl_jax.study.folder import Scores
from mtl_jax.tasks import Task
from mtl_jax.training.corpus import Corpus

logger = logging.getLogger(__name__)

PER_TASK, POOLED = "tfidf", "tfidf-pooled"
BASELINES = (PER_TASK, POOLED, "frozen")
_STRENGTHS = (1.0, 10.0, 100.0)  # Inverse weights of the L2 penalty. Dev chooses.
_MOST_TERMS, _MOST_WEIGHTS = 200_000, 4_000_000
# Chinese, Japanese and Thai have no spaces, so each character is a term. Python's \w lacks Indic vowel signs.
_TERM = r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[\w\u0900-\u0dff]+|\S"


def fit_baselines(store: Store, corpus: Corpus) -> None:
    """Writes those that apply and are missing, each as a folder with results and predictions."""
    tasks = [
        task
        for task in corpus.tasks.values()
        if not task.auxiliary and kind_of(task).linear_model(1) is not None
    ]
    alike: dict[Any, list[Task]] = {}
    for task in tasks:
        if task.labels:
            alike.setdefault((task.kind, task.labels, task.pair), []).append(task)
    pools = {PER_TASK: [[task] for task in tasks], POOLED: [pool for pool in alike.values() if len(pool) > 1]}
    for name, own in pools.items():
        if own and not Scores(store / name).finished:
            logger.info(f"Fitting {name}.")
            _write(store / name, corpus, own)


def _write(store: Store, corpus: Corpus, pools: list[list[Task]]) -> None:
    began, parameters = time.perf_counter(), 0
    outcomes: Outcomes = {"dev": {}, "test": {}}
    for pool in pools:
        found, size = _fit(corpus, pool)
        parameters += size
        for split in outcomes:
            outcomes[split] |= found[split]
    results: dict[str, Any] = {
        split: {name: outcome.scores(corpus.tasks[name]) for name, outcome in own.items()}
        for split, own in outcomes.items()
    }
    write_outcomes(store, outcomes)
    store.write_json(
        RESULTS, results | {"train": {"parameters": parameters, "seconds": time.perf_counter() - began}}
    )


def _fit(corpus: Corpus, pool: list[Task]) -> tuple[Outcomes, int]:
    """One model for the tasks of `pool`. Gives its outcomes on dev and test, and its size."""
    from scipy import sparse
    from sklearn.exceptions import ConvergenceWarning

    training = [corpus.data[task.name].splits["train"] for task in pool]
    features = _featuriser(training, min(_MOST_TERMS, _MOST_WEIGHTS // max(len(pool[0].labels), 1)))
    inputs = sparse.vstack([features(examples) for examples in training], format="csr")
    kind = kind_of(pool[0])
    targets, weights = map(np.concatenate, zip(*map(kind.linear_targets, pool, training), strict=True))
    held_out = {
        (split, task.name): features(corpus.data[task.name].splits[split])
        for split in ("dev", "test")
        for task in pool
    }

    def fitted(strength: float) -> Any:
        with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
            return kind.linear_model(strength).fit(inputs, targets, weights)

    def outcome(model: Any, split: str, task: Task) -> Outcome:
        splits = corpus.data[task.name].splits
        found = {
            own: kind.linear_predictions(task, model, held_out[own, task.name]) for own in {"dev", split}
        }
        return Outcome.of(kind.tuned(task, splits["dev"], found["dev"]), splits[split], found[split])

    best = max(
        map(fitted, _STRENGTHS),
        key=lambda model: sum(outcome(model, "dev", task).scores(task)[task.metric] for task in pool),
    )
    outcomes = {split: {task.name: outcome(best, split, task) for task in pool} for split in ("dev", "test")}
    return outcomes, best.coef_.size + np.size(best.intercept_)


def _featuriser(training: Sequence[Examples], most_terms: int) -> Callable[[Examples], Any]:
    """Words and bigrams. A pair has those of each text, their difference and their product, and its sum."""
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfVectorizer

    terms = TfidfVectorizer(
        token_pattern=_TERM, ngram_range=(1, 2), sublinear_tf=True, max_features=most_terms
    )
    terms.fit(text for examples in training for text in (*examples.texts, *(examples.seconds or ())))

    def features(examples: Examples) -> Any:
        first = terms.transform(examples.texts)
        if examples.seconds is None:
            return first
        second = terms.transform(examples.seconds)
        common = first.multiply(second)
        return sparse.hstack([first, second, abs(first - second), common, common.sum(1)], format="csr")

    return features
