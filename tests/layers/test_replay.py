import jax
import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from mtl_jax.layers import discriminant, replay


def test_it_converges_to_scikit_learns_fit_on_each_class_s_latest_batches():
    random, update = np.random.default_rng(0), jax.jit(replay.update)
    batches = random.normal(size=(2, 3, 1, 12, 1, 4)) + random.normal(size=(1, 3, 1, 1, 1, 4))
    batches[:, :, :, 10:] = 50  # Padding rows.
    shares, state = (np.arange(12) < 10).reshape(1, 12, 1) / 10, replay.init(3, 2, (12, 1), 4)
    for place in range(3):  # These must be forgotten.
        state = update(state, np.array([place]), -3 * batches[0, place], shares)
    for step in range(300):
        state = update(state, np.array([step % 3]), batches[step // 3 % 2, step % 3], shares)

    vectors, classes = batches[:, :, :, :10].swapaxes(0, 1).reshape(-1, 4), np.repeat(range(3), 20)
    standardised = (vectors - vectors.mean(0)[None]) / vectors.std(0)[None]
    fitted = LogisticRegression(C=1 / (2 * replay.RIDGE * len(vectors)), tol=1e-8).fit(standardised, classes)
    found = softmax(np.array(discriminant.logits(state, vectors)), axis=1)
    np.testing.assert_allclose(found, fitted.predict_proba(standardised), atol=5e-3)
