import dataclasses
import itertools

import numpy as np
import pytest
import scipy.special
from sklearn.calibration import calibration_curve

from mtl_jax.data.examples import Examples
from mtl_jax.evaluation.calibration import (
    BINS,
    before_and_after,
    calibration_error,
    confidences,
    with_temperature,
)
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.kinds import kind_of
from mtl_jax.layers.crf import Chain, best_path_and_confidence
from mtl_jax.tasks import Task

LABELS = np.array(list("abcd"))
ROWS = 6000


def drawn(kind, temperature):
    """Labels that follow the true logits, and the predictions of a model whose logits are too large."""
    random, task = np.random.default_rng(0), Task("t", kind, labels=tuple(LABELS))
    logits = random.normal(0, 2, (ROWS, 4))
    if kind == "multilabel":
        present = random.random(logits.shape) < scipy.special.expit(logits)
        examples = Examples(["x"] * ROWS, [tuple(LABELS[row]) for row in present])
        arrays = {"probabilities": scipy.special.expit(logits * temperature).astype(np.float32)}
    elif kind == "tagging":
        odds = np.abs(logits) + 1
        tags = np.where(random.random(odds.shape) < scipy.special.expit(odds), "a", "b").tolist()
        examples = Examples([["x"] * 4] * ROWS, tags)
        arrays = {
            "tags": np.zeros(4 * ROWS, int),
            "confidence": scipy.special.expit(odds * temperature).ravel(),
        }
    else:
        examples = Examples(
            ["x"] * ROWS, LABELS[(logits + random.gumbel(size=logits.shape)).argmax(1)].tolist()
        )
        arrays = {"probabilities": scipy.special.softmax(logits * temperature, axis=1).astype(np.float32)}
    found = kind_of(task).decode(task, arrays)
    return task, (examples, found, Outcome.of(task, examples, found)), logits


@pytest.mark.parametrize("temperature", [0.5, 2.5])
@pytest.mark.parametrize("kind", ["classification", "multilabel", "tagging"])
def test_the_fit_finds_a_planted_temperature(kind, temperature):
    task, dev, _ = drawn(kind, temperature)
    task = with_temperature(task, *dev)
    assert task.temperature == pytest.approx(temperature, rel=0.08)
    errors = before_and_after(task, *dev)
    assert errors["after"] < 0.03 < 0.1 < errors["before"]


def test_a_classs_confidence_is_the_softmax_of_the_scaled_logits():
    task, (examples, found, _), logits = drawn("classification", 3)
    ours = confidences(dataclasses.replace(task, temperature=3.0), examples, found)
    np.testing.assert_allclose(ours, scipy.special.softmax(logits, axis=1).max(1), rtol=1e-4)


def test_a_small_dev_split_without_mistakes_gives_no_certainty():
    task, examples = Task("t", "classification", labels=("a", "b")), Examples(["x"] * 8, ["a"] * 8)
    found = kind_of(task).decode(task, {"probabilities": np.float32([[0.7, 0.3]] * 8)})
    task = with_temperature(task, examples, found, Outcome.of(task, examples, found))
    assert confidences(task, examples, found) == pytest.approx(0.9, abs=0.005)  # Laplace's rule.


def test_the_error_is_the_weighted_gap_of_scikit_learns_curve():
    random = np.random.default_rng(0)
    confidence = random.beta(3, 1, 2000)
    right = random.random(2000) < confidence**2
    accuracy, mean = calibration_curve(right, confidence, n_bins=BINS)
    counts = np.histogram(confidence, BINS, (0, 1))[0]
    wanted = np.average(np.abs(accuracy - mean), weights=counts[counts > 0])
    assert calibration_error(confidence, right) == pytest.approx(wanted)


def test_a_crfs_confidence_multiplies_to_the_probability_of_its_path():
    random = np.random.default_rng(0)
    scores, moves = np.float32(random.normal(size=(1, 5, 3))), np.float32(random.normal(size=(3, 3)))
    starts, words = np.array([[False, True, True, False, True]]), [1, 2, 4]
    paths = [
        scores[0, words, path].sum() + moves[path[:-1], path[1:]].sum()
        for path in itertools.product(range(3), repeat=3)
    ]
    _, sureness = best_path_and_confidence(Chain(scores, moves, np.ones((4, 4), bool)), starts)
    assert np.asarray(sureness)[0, words].prod() == pytest.approx(
        scipy.special.softmax(paths).max(), rel=1e-4
    )
