import json

import numpy as np

from mtl_jax.data.tokens.rows import Rows
from mtl_jax.evaluation import relations
from mtl_jax.layers.metric import gaussian_metric, task_distances


def described(tasks, positions):
    random = np.random.default_rng(0)
    beta = np.float32(random.normal(size=(2, positions, 8)))
    alpha, metric = np.float32(random.normal(size=(2, positions, tasks, 8))), gaussian_metric(beta)
    rows = Rows(np.zeros(3, np.int32), np.zeros(3, np.int8), np.array([[3]]), 0)
    tables = {"alpha": alpha, "beta": beta, "metric": metric}
    found = relations.describe([f"t{n}" for n in range(tasks)], tables, [rows])
    return found, task_distances(alpha[1, 2], metric[1, 2])


def test_a_few_tasks_keep_every_distance():
    found, wanted = described(6, 16)
    assert np.shape(found["distance"]) == (2, 16, 6, 6)
    np.testing.assert_allclose(relations.distances_at(found, 1, 2), wanted, rtol=1e-4, atol=1e-5)


def test_many_tasks_keep_what_the_distances_follow_from():
    found, wanted = described(200, 512)
    assert "distance" not in found
    assert len(json.dumps(found)) < 25e6
    np.testing.assert_allclose(relations.distances_at(found, 1, 2), wanted, rtol=1e-3, atol=1e-4)
