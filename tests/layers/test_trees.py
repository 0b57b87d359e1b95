import functools
import itertools

import numpy as np
import pytest

from mtl_jax.layers.trees import best_tree


def is_tree(heads):
    reached, new = {0}, {0}
    while new:
        new = {word for word, head in enumerate(heads, 1) if head in new}
        reached |= new
    return list(heads).count(0) == 1 and len(reached) == len(heads) + 1


@functools.cache
def all_trees(size):
    return np.array([heads for heads in itertools.product(range(size + 1), repeat=size) if is_tree(heads)])


@pytest.mark.parametrize("size", range(1, 7))
@pytest.mark.parametrize("form", ["plain", "ties", "strong root", "forbidden arcs"])
def test_matches_brute_force(size, form):
    random, words = np.random.default_rng(size), np.arange(size)
    for _ in range(40):
        scores = random.normal(size=(size, size + 1))
        if form == "ties":
            scores = scores.round()
        elif form == "strong root":
            scores[:, 0] += 3
        elif form == "forbidden arcs":
            scores[random.random(scores.shape) < 0.4] = -np.inf
        before = scores.copy()
        heads = best_tree(scores)
        assert is_tree(heads.tolist())
        assert scores[words, heads].sum() == pytest.approx(scores[words, all_trees(size)].sum(1).max())
        np.testing.assert_array_equal(scores, before)


def test_a_thousand_words_of_nested_cycles():
    # Each word likes its left neighbour best, and the first its right one; only the last may take the root.
    size = 1000
    scores = np.full((size, size + 1), -5.0)
    scores[np.arange(size), np.arange(size)] = 1
    scores[np.arange(size - 1), np.arange(2, size + 1)] = 0
    scores[:-1, 0] = -np.inf
    assert best_tree(scores).tolist() == [size, *range(1, size - 1), 0]


def test_odd_input():
    assert best_tree(np.zeros((0, 1))).tolist() == []
    assert is_tree(best_tree(np.full((4, 5), np.nan)).tolist())
    with pytest.raises(ValueError, match="shape"):
        best_tree(np.zeros((3, 3)))
