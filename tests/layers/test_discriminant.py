import jax
import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from mtl_jax.layers import discriminant


@jax.jit
def take_in(state, classes, vectors):
    shares = np.full(vectors.shape[:3], 1 / vectors.shape[1])
    return discriminant.update(state, classes, *discriminant.moments(state, classes, vectors, shares))


def test_one_class_at_a_time_it_comes_to_scikit_learns_fit():
    random = np.random.default_rng(0)
    vectors = random.normal(size=(3, 40, 5)) @ random.normal(size=(5, 5)) + random.normal(2, 1, (3, 1, 5))
    state = discriminant.init(3, 5)
    for step in range(300):
        state = take_in(state, np.array([step % 3]), vectors[step % 3][None, :, None])

    class Ridged:
        def fit(self, rows):
            own = np.cov(rows.T, bias=True)
            self.covariance_ = own + discriminant.RIDGE * own.trace() / 5 * np.eye(5)

    rows = vectors.reshape(-1, 5)
    theirs = LinearDiscriminantAnalysis("lsqr", covariance_estimator=Ridged()).fit(
        rows, np.repeat([0, 1, 2], 40)
    )
    ours = jax.nn.softmax(discriminant.logits(state, rows))
    np.testing.assert_allclose(ours, theirs.predict_proba(rows), atol=0.02)


def test_it_favours_no_class_until_it_has_seen_two_and_constant_vectors_stay_finite():
    state = take_in(discriminant.init(3, 4), np.array([1]), np.ones((1, 1, 1, 4)))
    assert not np.any(discriminant.logits(state, np.ones(4)))
    for _ in range(400):
        state = take_in(state, np.array([0]), np.zeros((1, 1, 1, 4)))
    found = np.array(discriminant.logits(state, np.array([np.zeros(4), np.ones(4)])))
    assert np.isfinite(found).all()
    assert found.argmax(1).tolist() == [0, 1]
