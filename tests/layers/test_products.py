import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mtl_jax.layers.products import project
from mtl_jax.system.kernels import Kernels, use_kernels

ROWS, KERNEL, COTANGENT = (
    np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in ((5, 7), (7, 3), (5, 3))
)


@pytest.mark.parametrize("few_launches", [False, True])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_all_three_products_round_their_factors_and_not_their_sums(dtype, few_launches):
    with use_kernels(Kernels(few_launches=few_launches)):
        outputs, pull_back = jax.vjp(lambda rows, kernel: project(rows, kernel, dtype), ROWS, KERNEL)
        found = (outputs, *pull_back(COTANGENT))
    rows, kernel, cotangent = (array.astype(dtype).astype(np.float64) for array in (ROWS, KERNEL, COTANGENT))
    for got, expected in zip(found, (rows @ kernel, cotangent @ kernel.T, rows.T @ cotangent), strict=True):
        assert got.dtype == jnp.float32
        np.testing.assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(3, 1280), (1280, 3), (1280, 1280)])
def test_a_wide_kernel_has_the_first_and_second_derivatives_of_a_plain_product(shape):
    random = np.random.default_rng(1)
    rows, kernel, change = (random.normal(size=size).astype("f") for size in ((5, shape[0]), shape, shape))
    slope = jax.grad(lambda kernel: (project(rows, kernel, jnp.float32) ** 2).sum() / 2)
    for found, factor in zip(jax.jvp(slope, (kernel,), (change,)), (kernel, change), strict=True):
        expected = rows.T @ (rows @ factor)
        assert np.linalg.norm(found - expected) < 1e-5 * np.linalg.norm(expected)


def test_bfloat16_has_the_second_derivative_that_maml_needs():
    slope = jax.grad(lambda kernel: (project(ROWS, kernel, jnp.bfloat16) ** 2).sum() / 2)
    _, found = jax.jvp(slope, (KERNEL,), (KERNEL[::-1],))
    expected = ROWS.T @ ROWS @ KERNEL[::-1]
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)
