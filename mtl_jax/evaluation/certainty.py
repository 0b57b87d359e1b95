"""How far each of a task's answers can be trusted, and the statistics of dev by which that is judged."""

import dataclasses
from typing import NamedTuple

import numpy as np

from mtl_jax.data.examples import Examples
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.errors import UserError
from mtl_jax.evaluation.abstaining import thresholds_for
from mtl_jax.evaluation.calibration import confidences, wholly_right
from mtl_jax.evaluation.dev_statistics import DevStatistics, packed, rounded, unpacked
from mtl_jax.evaluation.familiarity import (
    broken_shares,
    count_hashes,
    familiarities,
    readabilities,
    signal_weights,
    signals,
    stem_hashes,
    term_hashes,
    words_of,
)
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.evaluation.parts import part_scale
from mtl_jax.kinds.base import Predictions
from mtl_jax.tasks import Task

_DEV_ROWS_KEPT = 3000
_PRECISIONS_TRIED = (0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.925, 0.95, 0.97, 0.98, 0.99)


class Certainty(NamedTuple):
    """What is known about N answers. A model without `Task.statistics` has no likeness or familiarity."""

    confidence: np.ndarray | None  # [N]: that all of an answer is right, if the kind has that.
    readability: np.ndarray  # [N]: a factor in every confidence.
    likeness: np.ndarray | None = None  # [N]
    familiarity: np.ndarray | None = None  # [N]


def certainty_of(task: Task, tokenizer: Tokenizer, examples: Examples, predictions: Predictions) -> Certainty:
    """Returns how far the predictions on the examples can be trusted."""
    confidence = confidences(task, examples, predictions)
    if not task.statistics:
        return Certainty(None if confidence is None else rounded(confidence), np.ones(len(examples)))
    statistics, words = unpacked(task.statistics), words_of(examples)
    readability = readabilities(float(statistics.broken_share), broken_shares(tokenizer, words), words)
    likeness = (signals(task, statistics.stems, words, predictions) @ statistics.signal_weights).round(4)
    confidence = None if confidence is None else rounded(confidence * readability)
    return Certainty(confidence, readability, likeness, familiarities(statistics, likeness))


def abstentions(task: Task, certainty: Certainty, precision: float) -> np.ndarray:
    """Returns which answers [N] a person should check, for the others to have that precision."""
    thresholds = thresholds_for(statistics_of(task), precision)
    assert certainty.familiarity is not None
    return thresholds.abstains(certainty.confidence, certainty.familiarity)


def statistics_of(task: Task) -> str:
    """Returns `task.statistics`, or explains why there are none."""
    if not task.statistics:
        raise UserError(
            f"This model cannot abstain on {task.name}, since it has no statistics of dev. Only the best "
            "checkpoint of a run that this version has finished has them. Run `mtl-jax train` again."
        )
    return task.statistics


def with_out_of_scope_texts(task: Task, certainty: Certainty) -> Task:
    """Returns `task`, whose thresholds now count these answers as wrong."""
    statistics = unpacked(statistics_of(task))
    added = {"likeness": certainty.likeness, "right": np.full(len(certainty.readability), -1)}
    added["confidence"] = np.zeros(0) if certainty.confidence is None else certainty.confidence
    longer = {name: np.r_[getattr(statistics, name), values] for name, values in added.items()}
    return dataclasses.replace(task, statistics=packed(statistics._replace(**longer)))


def with_statistics(
    task: Task,
    tokenizer: Tokenizer,
    train: Examples,
    dev: Examples,
    predictions: Predictions,
    outcome: Outcome,
) -> Task:
    """Returns `task` with its `statistics`. The `predictions` and the `outcome` are those on dev."""
    stems, words, nothing = count_hashes(train, stem_hashes), words_of(dev), np.zeros(1)
    sizes = np.array([len(text) for text in words])
    statistics = DevStatistics(
        stems,
        count_hashes(train, term_hashes),
        np.round(broken_shares(tokenizer, words) @ sizes / max(sizes.sum(), 1), 4),
        signal_weights(task, signals(task, stems, words, predictions)),
        part_scale(task, predictions, outcome),
        *[nothing] * 3,
    )
    certainty = certainty_of(
        dataclasses.replace(task, statistics=packed(statistics)), tokenizer, dev, predictions
    )
    assert certainty.likeness is not None
    # In the order of their likeness, so that nothing leads back to a row.
    rows = np.random.default_rng(0).permutation(len(dev))[:_DEV_ROWS_KEPT]
    rows = rows[np.argsort(certainty.likeness[rows])]
    statistics = statistics._replace(
        likeness=certainty.likeness[rows],
        confidence=np.zeros(0) if certainty.confidence is None else certainty.confidence[rows],
        right=wholly_right(task, outcome)[rows].astype(int),
    )
    return dataclasses.replace(task, statistics=packed(statistics))


def coverage_curve(task: Task, certainty: Certainty, outcome: Outcome) -> list[dict[str, float]]:
    """Returns how many answers are kept, and how many of those are right, at some precisions."""
    right, curve = wholly_right(task, outcome), []
    for asked in _PRECISIONS_TRIED:
        if (kept := ~abstentions(task, certainty, asked)).any():
            shares = {"coverage": float(kept.mean()), "precision": float(right[kept].mean())}
            curve.append({"asked": asked, "answers": int(kept.sum())} | shares)
    return curve
