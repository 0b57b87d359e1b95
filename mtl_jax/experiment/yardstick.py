"""Holds a network against a quick linear model, which it must beat to be worth its time."""

from collections.abc import Iterator

import numpy as np

from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.evaluation.results import Diagnostic
from mtl_jax.evaluation.scored import Scored
from mtl_jax.evaluation.statistics import difference, resample
from mtl_jax.kinds import kind_of
from mtl_jax.linear.fitting import fit
from mtl_jax.linear.tfidf import term_parts
from mtl_jax.tasks import Task

_MOST_ROWS, _MOST_WORDS = 2000, 10_000  # So that a fit takes about a second.
_C, _RESAMPLES = 10.0, 200
_NEARLY_PERFECT = 0.98
_STANDARD_ERRORS = 1.645


def beaten_by_linear_model(scored: Scored, corpus: Corpus) -> Iterator[Diagnostic]:
    """Yields a warning for each task on whose dev rows TF-IDF is ahead by more than chance.

    A task that has another warning already is passed over.
    """
    warned = {diagnostic.task for diagnostic in scored.results.diagnostics or ()}
    for name, data in corpus.data.items():
        task, network = scored.tasks[name], scored.outcomes["dev"][name]
        if task.auxiliary or name in warned or kind_of(task).linear_model(_C) is None:
            continue
        if (score := network.scores(task)[task.metric]) >= _NEARLY_PERFECT:
            continue
        train = _sample(task, data.splits["train"])
        linear = _linear_outcome(task, train, data.splits["dev"])
        scorers = {"linear": {name: [linear.scorer(task)]}, "network": {name: [network.scorer(task)]}}
        samples = resample(scorers, {name: network.text_keys}, _RESAMPLES)
        lead = difference(samples["linear"][name], samples["network"][name])
        if lead.value > _STANDARD_ERRORS * lead.error:
            yield Diagnostic(
                name,
                "linear_model_is_better",
                f"a linear model beats this one: its dev {task.metric} is {score:.4f}, and TF-IDF on "
                f"{len(train):,} training rows scores {score + lead.value:.4f}. Try `mtl-jax auto`, which "
                f"compares both kinds of model.",
            )


def _sample(task: Task, train: Examples) -> Examples:
    order = np.random.default_rng(0).permutation(len(train))[:_MOST_ROWS]
    if task.word_level:
        order = order[: 1 + np.searchsorted(np.cumsum([len(train.texts[row]) for row in order]), _MOST_WORDS)]
    return train.take(order)


def _linear_outcome(task: Task, train: Examples, dev: Examples) -> Outcome:
    parts = term_parts(task, [train, dev])
    task = parts[0].task
    predictions = fit(parts[:1], parts[1:], [_C], 0, 0).weights.predictions(parts[1])
    return Outcome.of(kind_of(task).tuned(task, dev, predictions), dev, predictions)
