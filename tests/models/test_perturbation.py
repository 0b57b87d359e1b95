import jax
import numpy as np
import pytest

from mtl_jax.losses.perturbation import steepest_shift
from tests.harness import Harness
from tests.models import reference
from tests.tiny import tiny_config


@pytest.mark.parametrize("scale", [1, 1e-25])
def test_each_row_is_shifted_along_its_own_gradient_by_its_own_length(scale):
    gradient, vectors = np.random.default_rng(0).normal(size=(2, 3, 2, 5, 4))
    mask = np.arange(5) < np.array([[5, 2], [1, 3], [0, 0]])[..., None]
    shift = np.asarray(steepest_shift((gradient * scale).astype("f"), vectors.astype("f"), mask, 0.3))
    assert not shift[~mask].any()
    for row in range(2):
        own, lengths = gradient[row][mask[row]], np.linalg.norm(vectors[row][mask[row]], axis=1)
        expected = 0.3 * np.sqrt(np.mean(lengths**2)) * own / np.linalg.norm(own)
        np.testing.assert_allclose(shift[row][mask[row]], expected, rtol=1e-5)


def test_the_training_loss_is_that_of_the_text_shifted_by_finite_differences():
    harness = Harness(tiny_config(model__dropout=0, train__perturbation=0.5))
    params = harness.random_params
    group, batch = harness.batch(["books"], rows=(0,), size=1)

    def loss(vectors):
        pooled = reference.pool(reference.bilstm(params["encoder"]["block_0"], vectors))
        logits = reference.dense(params["tasks"]["books"]["head"], pooled)
        return -np.log(reference.softmax(logits)[batch.labels[0, 0]])

    vectors = params["embedding"][batch.tokens[batch.mask]].astype(float)
    steps = 1e-5 * np.eye(vectors.size).reshape(-1, *vectors.shape)
    slope = np.reshape([loss(vectors + step) - loss(vectors - step) for step in steps], vectors.shape)
    shifted = vectors + 0.5 * np.sqrt((vectors**2).sum(1).mean()) * slope / np.linalg.norm(slope)

    ours = jax.jit(lambda progress: harness.values(params, group, batch, progress)["task"][0])
    assert loss(shifted) > loss(vectors) + 1e-3
    assert ours(1.0) == pytest.approx(loss(shifted), abs=1e-5)
    assert ours(0.0) == pytest.approx(loss(vectors), abs=1e-5)


def test_the_shift_rises_over_half_of_the_steps_and_reaches_the_step():
    shifted, plain = (Harness(tiny_config(train__perturbation=size)) for size in (0.3, 0))
    (loader,) = shifted.setup.data_loaders(1)
    size_at = dict(shifted.trainer.regularisers)["perturbation"].size_at
    assert [size_at(loader[step].replicated.clock.progress) for step in (0, 2, 6, 11)] == pytest.approx(
        [0, 0.1, 0.3, 0.3]
    )
    ours, usual = ([state.params["embedding"] for state, _ in each.states(2)] for each in (shifted, plain))
    np.testing.assert_allclose(ours[1], usual[1], atol=1e-5)
    assert np.abs(ours[2] - usual[2]).max() > 1e-4
