"""The CRF against a sum and a search over every path."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from mtl_jax.config import TaskConfig
from mtl_jax.data.describe import describe_task
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.errors import UserError
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.tags import allowed_moves
from mtl_jax.layers.crf import Chain, best_path, log_partition, word_losses
from mtl_jax.tasks import Task

BIO = ("B-a", "B-b", "I-a", "I-b", "O")
BIOES = ("B-a", "E-a", "I-a", "O", "S-a")
# Words with further pieces, special tokens around them, padding, one word, and none.
STARTS = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, 0, 0, 1, 1], [0, 1, 1, 0, 0, 0], [0, 0, 1, 0, 0, 0], [0] * 6], bool
)


def is_bio(tags):
    pairs = itertools.pairwise(["O", *tags])
    return all(before[1:] == tag[1:] for before, tag in pairs if tag[0] == "I")


def is_bioes(tags):
    return all(
        (before[0] in "BI") == (tag[0] in "IE") for before, tag in itertools.pairwise(["O", *tags, "O"])
    )


def drawn(seed, scale=2.0):
    random = np.random.default_rng(seed)
    return (random.normal(0, scale, shape).astype(np.float32) for shape in ((*STARTS.shape, 5), (5, 5)))


def every_path(scores, transitions):
    """The score of each path through one row's words."""
    return {
        path: sum(float(scores[at, tag]) for at, tag in enumerate(path))
        + sum(float(transitions[move]) for move in itertools.pairwise(path))
        for path in itertools.product(range(len(transitions)), repeat=len(scores))
    }


@pytest.mark.parametrize("scale", [0.5, 10])
def test_the_partition_function_and_the_loss_equal_brute_force(scale):
    scores, transitions = drawn(0, scale)
    tags = np.random.default_rng(1).integers(5, size=STARTS.shape)
    partitions = jax.jit(log_partition)(scores, transitions, STARTS)
    losses = np.asarray(jax.jit(word_losses)(scores, transitions, STARTS, tags))
    assert not losses[~STARTS].any()
    for row, words in enumerate(STARTS):
        paths = every_path(scores[row, words], transitions)
        total = logsumexp(list(paths.values()))
        assert partitions[row] == pytest.approx(total, abs=1e-4)
        assert losses[row].sum() == pytest.approx(total - paths[tuple(tags[row, words])], abs=1e-4)


def test_the_gradient_of_the_partition_function_is_the_expected_count():
    scores, transitions = drawn(2)
    of_scores, of_moves = jax.jit(jax.grad(lambda *both: log_partition(*both, STARTS).sum(), (0, 1)))(
        scores, transitions
    )
    tags, moves = np.zeros(scores.shape), np.zeros(transitions.shape)
    for row, words in enumerate(STARTS[:-1]):
        paths = every_path(scores[row, words], transitions)
        total = logsumexp(list(paths.values()))
        for path, score in paths.items():
            tags[row, np.flatnonzero(words), path] += np.exp(score - total)
            for move in itertools.pairwise(path):
                moves[move] += np.exp(score - total)
    np.testing.assert_allclose(of_scores, tags, atol=1e-5)
    np.testing.assert_allclose(of_moves, moves, atol=1e-5)


def test_without_transitions_the_loss_is_the_softmaxs():
    scores, _ = drawn(3)
    losses = jax.jit(word_losses)(scores, np.zeros((5, 5), np.float32), STARTS, np.ones(STARTS.shape, int))
    np.testing.assert_allclose(losses, (logsumexp(scores, -1) - scores[..., 1]) * STARTS, atol=1e-5)


@pytest.mark.parametrize(
    ("labels", "valid"), [(BIO, is_bio), (BIOES, is_bioes), (tuple("VWXYZ"), lambda _: True)]
)
def test_the_best_path_is_the_best_valid_one(labels, valid):
    for seed in range(5):
        scores, transitions = drawn(seed)
        scores[..., 2] += 100 * (seed == 0)  # However much the network wants an I-.
        found = np.asarray(best_path(Chain(scores, transitions, np.array(allowed_moves(labels))), STARTS))
        for row, words in enumerate(STARTS):
            paths = every_path(scores[row, words], transitions)
            best = max((path for path in paths if valid([labels[tag] for tag in path])), key=paths.get)
            assert tuple(found[row, words]) == best


def test_a_span_crosses_from_one_window_into_the_next():
    task = Task("slots", "tagging", labels=BIO, options=(("head", "crf"),))
    wishes = [["O", "B-a"], ["I-a", "O"], ["I-b", "I-b"]]
    windows = [
        {"scores": np.float32([[5 * (tag == own) for own in BIO] for tag in tags]), "transitions": np.eye(5)}
        for tags in wishes
    ]
    windows[1]["scores"][1, -1] = 20
    tags = [BIO[tag] for tag in kind_of(task).join_windows(task, windows)["tags"]]
    assert tags == ["O", "B-a", "I-a", "O", "B-b", "I-b"]


def test_spans_that_begin_with_i_are_learnt_with_b(caplog):
    rows = Examples([list("vwxyz")], [["I-a", "I-a", "B-a", "O", "I-b"]])
    task = describe_task("ner", TaskData("tagging", {"train": rows}), TaskConfig(head="crf"))
    assert [task.labels[tag] for tag in kind_of(task).targets(task, rows.labels)] == [
        *["B-a", "I-a", "B-a", "O", "B-b"]
    ]
    assert "2 training spans begin with a tag such as I-a" in caplog.text


def test_a_crf_is_for_the_tagging_tasks_of_an_entry():
    splits = {"train": Examples(["a", "b"], ["x", "y"])}
    with pytest.raises(UserError, match=r"Remove tasks\.intent\.head"):
        describe_task("intent", TaskData("classification", splits), TaskConfig(head="crf"))
    beside_slots = TaskData("classification", splits, source="bot")
    assert describe_task("bot.intent", beside_slots, TaskConfig(head="crf")).options == ()
