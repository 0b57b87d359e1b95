import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference

from mtl_jax.errors import UserError
from mtl_jax.kinds import KINDS
from mtl_jax.metrics import register_metric, score, weighted_scorer
from mtl_jax.tasks import Task

IOB = ("O", "B-A", "I-A", "B-C-D", "I-C-D")
BIOES = (*IOB, "E-A", "S-A", "E-C-D", "S-C-D")


def make_task(kind, labels=(), **fields):
    return Task("task", kind, labels=labels, metrics=KINDS[kind]().metrics(labels), **fields)


def noisy_copy(random, gold, classes):
    return np.where(random.random(gold.shape) < 0.3, random.integers(classes, size=gold.shape), gold)


def sentence_offsets(random, count):
    return np.append(0, random.integers(0, 7, count).cumsum())


@pytest.mark.parametrize("classes", [2, 5])
def test_classification_matches_scikit_learn(classes):
    random = np.random.default_rng(classes)
    gold = random.integers(classes, size=80)
    predicted = noisy_copy(random, gold, classes)
    expected = {
        "accuracy": reference.accuracy_score(gold, predicted),
        "macro_f1": reference.f1_score(gold, predicted, average="macro"),
        "matthews": reference.matthews_corrcoef(gold, predicted),
    }
    if classes == 2:
        expected["f1"] = reference.f1_score(gold, predicted)
    assert score(make_task("classification", tuple("abcde"[:classes])), gold, predicted) == pytest.approx(
        expected
    )


def test_a_label_unseen_in_training_is_an_error_and_an_unused_one_is_ignored():
    task = make_task("classification", ("a", "b"), positive="a")
    gold, predicted = np.array([0, 0, 1, 3, 3]), np.array([0, 1, 1, 0, 0])
    scores = score(task, gold, predicted, labels=["a", "b", "unused", "new"])
    assert scores["accuracy"] == pytest.approx(2 / 5)
    assert scores["f1"] == pytest.approx(reference.f1_score(gold == 0, predicted == 0))
    assert scores["macro_f1"] == pytest.approx(reference.f1_score(gold, predicted, average="macro"))


def test_correlations_match_scipy_with_ties_and_a_large_offset():
    random = np.random.default_rng(0)
    gold = random.integers(6, size=60) + 1e9
    predicted = np.round(gold - 1e9 + random.normal(size=60), 1).astype(np.float32)
    expected = {
        "pearson": stats.pearsonr(gold - 1e9, predicted.astype(float))[0],
        "spearman": stats.spearmanr(gold, predicted)[0],
    }
    assert score(make_task("regression"), gold, predicted) == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("predicted", [[0.1, 0.1, 0.1], [0.5, np.nan, 1.0], [2.0], []])
def test_undefined_correlations_are_zero(predicted):
    gold = np.arange(len(predicted)) / 3
    assert score(make_task("regression"), gold, np.array(predicted)) == {"pearson": 0.0, "spearman": 0.0}


@pytest.mark.filterwarnings("error")
def test_one_class_throughout_leaves_f1_and_matthews_at_zero():
    scores = score(make_task("classification", ("a", "b")), np.zeros(4, int), np.zeros(4, int))
    assert scores == {"accuracy": 1.0, "f1": 0.0, "macro_f1": 1.0, "matthews": 0.0}


def spans_by_loop(tags):
    """conlleval's rules, a word at a time."""
    spans, start, before, kind_before = set(), None, "O", ""
    for position, tag in enumerate([*tags, "O"]):
        letter, _, kind = tag.partition("-")
        if start is not None and (before in "ES" or letter in "BSO" or kind != kind_before):
            spans.add((start, position, kind_before))
            start = None
        if start is None and letter != "O":
            start = position
        before, kind_before = letter, kind
    return spans


@pytest.mark.parametrize("labels", [IOB, BIOES, ("B", "I", "O")])
def test_span_f1_matches_a_loop_on_any_tags(labels):
    random = np.random.default_rng(1)
    offsets = sentence_offsets(random, 200)
    gold = random.integers(len(labels), size=offsets[-1])
    predicted = noisy_copy(random, gold, len(labels))
    hits = total = 0
    for pair in zip(np.split(gold, offsets), np.split(predicted, offsets), strict=True):
        true, said = (spans_by_loop([labels[tag] for tag in tags]) for tags in pair)
        hits, total = hits + len(true & said), total + len(true) + len(said)
    expected = {"span_f1": 2 * hits / total, "word_accuracy": np.mean(gold == predicted)}
    assert score(make_task("tagging", labels), gold, predicted, offsets) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("I-A I-A B-A O I-C-D I-C-D", 1.0),  # IOB1
        ("B-A E-A S-A O S-C-D S-C-D", 1.0),
        ("B-A I-A I-A O B-C-D B-C-D", 2 * 2 / (4 + 3)),
    ],
)
def test_schemes_that_mark_the_same_spans_agree(tags, expected):
    gold, predicted = (
        [BIOES.index(tag) for tag in row.split()] for row in ("B-A I-A B-A O B-C-D B-C-D", tags)
    )
    scores = score(make_task("tagging", BIOES), np.array(gold), np.array(predicted), np.array([0, 5, 6]))
    assert scores["span_f1"] == pytest.approx(expected)


def test_attachment_scores():
    gold, predicted = np.array([[2, 0], [0, 1], [2, 1], [0, 1]]), np.array([[2, 1], [0, 1], [1, 1], [0, 1]])
    assert score(make_task("parsing", ("a", "b")), gold, predicted, np.array([0, 3, 4])) == {
        "las": 0.5,
        "uas": 0.75,
    }


@pytest.mark.parametrize(
    ("kind", "labels"),
    [
        ("classification", ("a", "b")),
        ("classification", IOB),
        ("regression", ()),
        ("tagging", IOB),
        ("parsing", IOB),
    ],
)
def test_weighted_scores_equal_scores_of_the_resampled_rows(kind, labels):
    random, task, size = np.random.default_rng(2), make_task(kind, labels), 6
    offsets = sentence_offsets(random, size) if task.word_level else np.arange(size + 1)
    gold = random.integers(len(labels) or 4, size=(offsets[-1], 2) if kind == "parsing" else offsets[-1])
    predicted = noisy_copy(random, gold, len(labels) or 4)
    if kind == "regression":
        gold, predicted = gold / 10, predicted / 10 + 0.1
    draws = [*random.integers(size, size=(30, size)), np.full(size, 2)]
    counts = np.stack([np.bincount(draw, minlength=size) for draw in draws])
    for metric in task.metrics:
        expected = []
        for draw in draws:
            rows = np.concatenate([np.arange(offsets[row], offsets[row + 1]) for row in draw])
            bounds = np.append(0, np.diff(offsets)[draw].cumsum())
            expected.append(score(task, gold[rows], predicted[rows], bounds)[metric])
        assert weighted_scorer(task, metric, gold, predicted, offsets)(counts) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "deciding"),
    [
        (IOB, "span_f1"),
        (("I-PER", "O"), "span_f1"),
        (("B-X", "L-X", "U-X"), "span_f1"),
        (("NOUN", "INTJ", "O"), "word_accuracy"),
        (("L", "M", "S"), "word_accuracy"),
        (("O",), "word_accuracy"),
    ],
)
def test_spans_decide_only_where_the_tags_are_spans(labels, deciding):
    assert KINDS["tagging"]().metrics(labels)[0] == deciding


def test_a_wrong_metric_names_the_nearest():
    with pytest.raises(UserError, match="Did you mean 'pearson'"):
        weighted_scorer(make_task("regression"), "person", np.zeros(2), np.zeros(2))


def test_a_users_metric_may_have_any_free_name():
    def misses(gold, predicted, sample_weight):
        return -np.sum(sample_weight * (gold != predicted))

    for _ in range(2):  # As when a notebook's cell is run again.
        register_metric("Misses@1", misses)
    task = Task("task", "classification", labels=("a", "b"), metrics=("Misses@1",))
    assert score(task, np.array([0, 1, 1]), np.array([1, 0, 1])) == {"Misses@1": -2}
    for name, function in (("accuracy", misses), ("Misses@1", np.mean)):
        with pytest.raises(UserError, match="already a metric"):
            register_metric(name, function)
