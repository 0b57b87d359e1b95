"""The multi-label kind's metrics, thresholds and loss, against scikit-learn's."""

import dataclasses
import types

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import f1_score, log_loss, precision_recall_curve

from mtl_jax import metrics
from mtl_jax.config import TaskConfig
from mtl_jax.data.describe import describe_task
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.errors import UserError
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.kinds import Predictions, kind_of
from mtl_jax.kinds.thresholds import best_threshold, choose_thresholds
from mtl_jax.tasks import Task

TASK = Task("tags", "multilabel", labels=tuple("abcd"), metrics=("micro_f1", "macro_f1"))


def drawn(seed, rows=200):
    """Right answers, and probabilities with ties, that rank them well and are far too low."""
    random = np.random.default_rng(seed)
    gold = random.random((rows, 4)) < np.array([[0.5, 0.2, 0.1, 0.02]])
    logits = (2 * gold + random.normal(size=gold.shape) - np.array([[2, 3, 4, 3]])).round(1)
    return gold, expit(logits).astype(np.float32)


def described(labels, **settings):
    rows = Examples(["text"] * len(labels), labels)
    return describe_task("tags", TaskData("multilabel", {"train": rows}), TaskConfig(**settings))


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_metrics_and_their_resamples_equal_scikit_learns(average):
    gold, probabilities = drawn(0)
    predicted, name = probabilities > 0.2, f"{average}_f1"
    assert not gold.any(1).all()
    assert metrics.score(TASK, gold, predicted)[name] == pytest.approx(
        f1_score(gold, predicted, average=average)
    )
    gold[:, 3] = predicted[:, 3] = False  # A label that neither side has scores 0 there, and counts.
    counts = np.random.default_rng(0).poisson(1, (3, len(gold)))
    theirs = [
        f1_score(gold, predicted, average=average, sample_weight=own, zero_division=0) for own in counts
    ]
    np.testing.assert_allclose(metrics.weighted_scorer(TASK, name, gold, predicted)(counts), theirs)


@pytest.mark.parametrize("seed", range(5))
def test_no_threshold_gives_a_higher_f1(seed):
    gold, probabilities = (array.ravel() for array in drawn(seed, 30))
    precision, recall, _ = precision_recall_curve(gold, probabilities)
    best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9))
    assert f1_score(gold, probabilities >= best_threshold(gold, probabilities)) == pytest.approx(best)


def test_common_labels_get_their_own_thresholds_for_macro_f1():
    gold, probabilities = drawn(0)
    shared, own = (choose_thresholds(gold, probabilities, each) for each in (False, True))
    assert len(set(shared)) == 1
    assert own[3] == shared[3]
    scores = [f1_score(gold, probabilities >= cut, average="macro") for cut in (0.5, shared[None], own[None])]
    assert scores[0] < scores[1] < scores[2]
    assert choose_thresholds(gold & False, probabilities, True).tolist() == [0.5] * 4


def test_the_loss_is_binary_cross_entropy_with_a_weight_on_each_present_label():
    labels = [("a", "b"), (), ("b",)]
    task = described(labels, class_weights={"a": 3})
    logits, kind = np.float32([[1, -2], [0.5, 3], [-1, 0]]), kind_of(task)
    losses = kind.losses(logits, types.SimpleNamespace(labels=kind.targets(task, labels)))
    rows = zip([[1, 1], [0, 0], [0, 1]], expit(logits), [[3, 1], [1, 1], [1, 1]], strict=True)
    theirs = [log_loss(y, p, sample_weight=w, labels=[0, 1], normalize=False) for y, p, w in rows]
    np.testing.assert_allclose(losses, theirs, rtol=1e-5)


def test_a_label_that_training_lacks_counts_as_missed():
    examples = Examples(["x", "y"], [("a", "new"), ()])
    found = Predictions(np.zeros((2, 4), bool), np.float32([[0.3, 0.1, 0.1, 0.1], [0.1] * 4]))
    task = kind_of(TASK).tuned(TASK, examples, found)
    assert task == dataclasses.replace(TASK, thresholds=pytest.approx((0.2,) * 4))
    assert Outcome.of(task, examples, found).scores(task)["micro_f1"] == pytest.approx(2 / 3)


def test_one_label_is_enough_if_some_rows_lack_it():
    assert described([("a",), ()]).labels == ("a",)
    with pytest.raises(UserError, match="every training row has the labels"):
        described([(), ()])


def test_splits_are_balanced_by_each_rows_rarest_label():
    labels = [("common", "rare"), ("common",), (), None, ("common",)]
    assert kind_of(TASK).strata(labels).tolist() == [0, 1, 2, -1, 1]
