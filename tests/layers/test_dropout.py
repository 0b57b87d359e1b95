import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from mtl_jax.layers.dropout import dropout
from mtl_jax.layers.hashed_keys import hashed_key


@pytest.mark.parametrize("make_key", [jax.random.key, hashed_key])
def test_masks_have_the_rate_and_are_independent(make_key):
    keys = jax.vmap(lambda step: jax.random.fold_in(make_key(0), step))(jnp.arange(8))
    dropped = np.array(jax.vmap(lambda key: dropout(jnp.ones(40_000), 0.3, key))(keys))
    np.testing.assert_allclose((dropped == 0).mean(1), 0.3, atol=0.01)
    np.testing.assert_allclose(dropped.mean(1), 1, atol=0.015)
    shifted = np.concatenate([dropped, np.roll(dropped, 1, axis=1), np.roll(dropped, 2, axis=1)])
    assert np.abs(np.corrcoef(shifted) - np.eye(24)).max() < 0.025


def test_a_shared_axis_drops_whole_vectors():
    dropped = np.array(dropout(jnp.ones((200, 5)), 0.5, hashed_key(0), shared_axes=(-1,)))
    assert set(dropped.sum(1)) == {0, 10}


def test_hashed_keys_draw_normal_numbers_and_never_repeat():
    assert stats.kstest(np.array(jax.random.normal(hashed_key(1), (20_000,))), "norm").pvalue > 0.01
    seeds = jax.vmap(hashed_key)(jnp.arange(50))
    folded = jax.vmap(lambda key: jax.vmap(lambda n: jax.random.fold_in(key, n))(jnp.arange(200)))(seeds)
    split = jax.vmap(lambda key: jax.random.split(key, 200))(seeds)
    data = np.concatenate([jax.random.key_data(keys).reshape(-1, 2) for keys in (seeds, folded, split)])
    assert len(np.unique(data, axis=0)) == len(data)
