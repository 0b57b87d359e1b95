import doctest

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.linalg
from scipy.stats import ortho_group

from mtl_jax.layers import stiefel
from mtl_jax.layers.stiefel import stiefel_sgd


def descend(optimiser, point, gradient, steps):
    def step(carry, _):
        point, state = carry
        updates, state = optimiser.update(gradient, state, point)
        return (optax.apply_updates(point, updates), state), None

    return np.asarray(jax.lax.scan(step, (point, optimiser.init(point)), length=steps)[0][0])


def test_it_finds_the_nearest_orthonormal_columns():
    targets = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)
    found = descend(
        stiefel_sgd(optax.linear_schedule(0.1, 0.05, 1000)), np.tile(np.eye(5, 3), (2, 1, 1)), -targets, 1000
    )
    np.testing.assert_allclose(found, [scipy.linalg.polar(target)[0] for target in targets], atol=1e-4)
    np.testing.assert_allclose(found.mT @ found, np.tile(np.eye(3), (2, 1, 1)), atol=1e-6)


def test_a_gradient_normal_to_the_manifold_moves_nothing_and_flips_no_column():
    point = ortho_group.rvs(4, random_state=0)
    symmetric = np.tri(4) + np.tri(4).T
    np.testing.assert_allclose(descend(stiefel_sgd(0.1), point, point @ symmetric, 1), point, atol=1e-6)


@pytest.mark.parametrize(("point", "message"), [(None, "parameters"), (np.eye(2, 3), "columns")])
def test_misuse_is_named(point, message):
    optimiser, gradient = stiefel_sgd(0.1), jnp.ones((2, 3))
    with pytest.raises(ValueError, match=message):
        optimiser.update(gradient, optimiser.init(gradient), point)


def test_the_docstring_runs():
    result = doctest.testmod(stiefel)
    assert result.attempted
    assert not result.failed
