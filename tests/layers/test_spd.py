import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import ortho_group

from mtl_jax.layers.metric import gaussian_metric
from mtl_jax.layers.spd import SPDNet, reeig

THRESHOLD = 0.5
ROTATION = ortho_group.rvs(4, random_state=0)
WEIGHTS = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)
MATRICES = {
    "random": ROTATION * np.array([0.13, 0.71, 1.9, 3.2]) @ ROTATION.T,
    "identity": np.eye(4),
    "repeated": ROTATION * np.array([0.2, 2, 2, 2]) @ ROTATION.T,
    "nearly repeated": ROTATION * np.array([0.2, 2, 2 + 1e-14, 2 + 1e-7]) @ ROTATION.T,
    "clamped": ROTATION * np.array([0.1, 0.1, 0.3, 2]) @ ROTATION.T,
    "all clamped": 0.1 * np.eye(4),
}


def numpy_reeig(matrix, threshold):
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return vectors * np.maximum(values, threshold) @ vectors.T


def finite_differences(matrix):
    def slope(matrix_step, threshold_step):
        above = numpy_reeig(matrix + matrix_step, THRESHOLD + threshold_step)
        below = numpy_reeig(matrix - matrix_step, THRESHOLD - threshold_step)
        return np.sum((above - below) * WEIGHTS) / 2e-6

    return np.reshape([slope(step, 0) for step in 1e-6 * np.eye(16).reshape(16, 4, 4)], (4, 4)), slope(
        0, 1e-6
    )


gradients = jax.jit(jax.grad(lambda matrix, threshold: jnp.sum(reeig(matrix, threshold) * WEIGHTS), (0, 1)))


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize(("float64", "tolerance"), [(True, 1e-8), (False, 1e-5)])
def test_reeig_and_its_gradients_equal_numpy_and_finite_differences(name, float64, tolerance):
    matrix = MATRICES[name]
    with jax.enable_x64(float64):
        found = [jax.jit(reeig)(matrix, THRESHOLD), *gradients(matrix, THRESHOLD)]
    for value, expected in zip(
        found, [numpy_reeig(matrix, THRESHOLD), *finite_differences(matrix)], strict=True
    ):
        np.testing.assert_allclose(value, expected, atol=tolerance, rtol=0)


def test_plain_autodiff_agrees_on_distinct_eigenvalues_and_fails_on_repeated_ones():
    @jax.jit
    @jax.grad
    def plain(matrix):
        values, vectors = jnp.linalg.eigh(matrix)
        return jnp.sum((vectors * jnp.maximum(values, THRESHOLD)[None] @ vectors.T) * WEIGHTS)

    np.testing.assert_allclose(
        plain(MATRICES["random"]), finite_differences(MATRICES["random"])[0], atol=1e-5
    )
    assert not np.isfinite(plain(MATRICES["identity"])).all()


def summed_by_scan(matrices, thresholds):
    def step(total, inputs):
        return total + jnp.sum(reeig(*inputs) * WEIGHTS), None

    return jax.lax.scan(step, 0.0, (matrices, thresholds))[0]


@pytest.mark.parametrize(
    "mapped",
    [jax.jit(jax.vmap(gradients)), jax.pmap(gradients), jax.jit(jax.grad(summed_by_scan, (0, 1)))],
    ids=["vmap", "pmap", "scan"],
)
def test_the_gradients_hold_under_transformations(mapped):
    matrices = np.stack([MATRICES[name] for name in ("random", "identity", "repeated", "clamped")])
    expected = zip(*map(finite_differences, matrices), strict=True)
    for found, wanted in zip(mapped(matrices, np.full(4, THRESHOLD)), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_the_net_equals_a_numpy_loop():
    random = np.random.default_rng(0)
    net, beta = SPDNet(blocks=2, layers=2), random.normal(size=(2, 5, 4))
    shapes = jax.eval_shape(net.init, jax.random.key(0), beta)["params"]
    params = {name: random.normal(0, 0.5, leaf.shape) for name, leaf in shapes.items()}
    params["rotation"] = ortho_group.rvs(4, 4, random).reshape(2, 2, 4, 4)
    metrics = np.asarray(jax.jit(net.apply)({"params": params}, beta))

    for block, metric in enumerate(np.asarray(jax.jit(gaussian_metric)(beta[:, 0]))):
        metric = metric * 4 / np.trace(metric)
        for position, knots in enumerate(beta[block]):
            for layer in range(2):
                own = {name: value[layer, block] for name, value in params.items()}
                diagonal = np.maximum(knots @ own["diagonal_kernel"] + own["diagonal_bias"], 0)
                threshold = np.maximum(knots @ own["threshold_kernel"] + own["threshold_bias"], 0) + 1e-4
                metric = own["rotation"] @ (metric + np.diag(diagonal)) @ own["rotation"].T
                metric = numpy_reeig(metric, threshold)
            metric = metric * 4 / np.trace(metric)
            np.testing.assert_allclose(metrics[block, position], metric, atol=2e-5)
