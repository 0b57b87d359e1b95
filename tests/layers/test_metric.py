import itertools

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

from mtl_jax.layers.metric import gaussian_metric, mean_distance, separation, task_distances


def by_quadrature(beta):
    def entry(first, second):
        def integrand(x):
            return (first - x) * (second - x) * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)

        return integrate.quad(integrand, -12, min(first, second))[0]

    return np.array([[entry(first, second) for second in beta] for first in beta])


def random_tasks(tasks):
    random = np.random.default_rng(tasks)
    return random.normal(size=(2, tasks, 4)), stats.wishart.rvs(6, np.eye(4) / 6, 2, random)


def distances_by_loop(alpha, metric):
    return np.array(
        [[[(i - j) @ m @ (i - j) for j in a] for i in a] for a, m in zip(alpha, metric, strict=True)]
    )


def test_the_gaussian_metric_equals_quadrature():
    betas = np.array([[-1, 0, 0.5, 2], [2, -3, 0.3, 0.3]])
    expected = np.array([by_quadrature(beta) for beta in betas])
    np.testing.assert_allclose(jax.jit(gaussian_metric)(betas, 0.0), expected, atol=1e-6)
    np.testing.assert_allclose(jax.jit(gaussian_metric)(betas), expected + 1e-4 * np.eye(4), atol=1e-6)


def test_its_gradient_equals_that_of_quadrature_even_where_knots_tie():
    beta = np.array([0.3, -1, 0.3])
    expected = [(by_quadrature(beta + step) - by_quadrature(beta - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(jax.jit(jax.jacrev(gaussian_metric))(beta), np.stack(expected, -1), atol=1e-4)


@pytest.mark.parametrize("tasks", [2, 5])
def test_distances_their_mean_and_their_separation_equal_loops(tasks):
    alpha, metric = random_tasks(tasks)
    expected = distances_by_loop(alpha, metric)
    distances = np.asarray(jax.jit(task_distances)(alpha, metric))
    np.testing.assert_allclose(distances, expected, rtol=1e-5)
    np.testing.assert_array_equal(distances, distances.mT)

    pairs = [expected[:, i, j] for i, j in itertools.combinations(range(tasks), 2)]
    assert jax.jit(mean_distance)(alpha, metric) == pytest.approx(np.mean(pairs), rel=1e-5)

    rows = [row.max() - special.logsumexp(np.sort(row)[:-1]) for row in expected.reshape(-1, tasks)]
    assert jax.jit(separation)(distances) == pytest.approx(np.mean(rows), rel=1e-5)


def test_small_differences_survive_a_large_common_part():
    alpha, metric = random_tasks(5)
    alpha = (1 + 1e-4 * alpha).astype(np.float32)
    expected = distances_by_loop(alpha.astype(float), metric)
    np.testing.assert_allclose(jax.jit(task_distances)(alpha, metric), expected, rtol=1e-4)


@pytest.mark.parametrize(("tasks", "expected"), [(1, 0), (3, -np.log(2))])
def test_tasks_that_agree_give_no_gradient(tasks, expected):
    alpha, metric = random_tasks(1)

    def both(alpha, metric):
        return mean_distance(alpha, metric) + separation(task_distances(alpha, metric))

    value, gradients = jax.jit(jax.value_and_grad(both, (0, 1)))(np.repeat(alpha, tasks, axis=1), metric)
    assert value == pytest.approx(expected)
    assert not any(np.any(gradient) for gradient in gradients)
