import jax
import numpy as np
import pytest

from mtl_jax.layers import activation
from mtl_jax.layers.activation import adaptive_activation, at_positions, identity_coefficients


def random_inputs(tasks=2, batch=3, length=4, width=5, basis=3):
    random = np.random.default_rng(0)
    shapes = [(tasks, batch, length, width), (tasks, length, basis), (length, basis)]
    return [random.normal(size=shape) for shape in shapes]


def by_loop(hidden, alpha, beta):
    result = np.empty_like(hidden)
    for index, value in np.ndenumerate(hidden):
        task, _, position, _ = index
        result[index] = max(value, 0) + alpha[task, position] @ np.maximum(beta[position] - value, 0)
    return result


@jax.jit
def value_and_gradients(inputs, cotangent):
    value, pull_back = jax.vjp(adaptive_activation, *inputs)
    return value, pull_back(cotangent)


def test_value_equals_a_loop_and_gradients_equal_its_finite_differences():
    inputs = random_inputs()
    cotangent = np.random.default_rng(1).normal(size=inputs[0].shape)
    value, gradients = value_and_gradients(inputs, cotangent)
    np.testing.assert_allclose(value, by_loop(*inputs), atol=1e-5)
    for array, gradient in zip(inputs, gradients, strict=True):
        for index in np.ndindex(array.shape):
            array[index] += 1e-7
            above = by_loop(*inputs)
            array[index] -= 1e-7
            expected = np.sum((above - by_loop(*inputs)) * cotangent) / 1e-7
            assert np.asarray(gradient)[index] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("basis", [1, 3, 8])
def test_starts_as_exactly_the_identity_even_at_the_kinks(basis):
    alpha, beta = (np.tile(row, (4, 1)) for row in identity_coefficients(basis))
    hidden = random_inputs(tasks=1, width=8)[0].astype(np.float32)
    hidden[0, 0, 0, :basis] = beta[0]
    cotangent = 1 + hidden[..., ::-1]
    value, gradients = value_and_gradients((hidden, alpha[None], beta), cotangent)
    assert 0 in hidden
    np.testing.assert_array_equal(value, hidden)
    np.testing.assert_array_equal(gradients[0], cotangent)


def test_eight_knots_start_a_quarter_apart():
    np.testing.assert_array_equal(identity_coefficients(8)[1], np.arange(-1, 1, 0.25))


def test_the_gradient_needs_no_array_with_a_basis_axis():
    inputs = random_inputs(tasks=1, batch=64, length=32, width=64, basis=8)
    memory = value_and_gradients.lower(inputs, inputs[0]).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * inputs[0].size


def test_the_accelerators_form_of_the_gradient_equals_the_cpus():
    hidden, _, beta = random_inputs()
    forms = (activation._sum_at_once, activation._sum_by_rows)
    np.testing.assert_allclose(*(jax.jit(form)(hidden, np.cos(hidden), beta) for form in forms), atol=1e-5)


def test_gradients_under_pmap_and_vmap_equal_the_plain_ones():
    inputs = random_inputs()
    expected = value_and_gradients(inputs, inputs[0])
    stacked = [np.tile(array, (2, 2) + (1,) * array.ndim) for array in inputs]
    mapped = jax.pmap(jax.vmap(value_and_gradients))(stacked, stacked[0])
    for one, many in zip(jax.tree.leaves(expected), jax.tree.leaves(mapped), strict=True):
        np.testing.assert_allclose(np.asarray(many)[1, 1], one, atol=1e-5)


def test_a_table_of_the_wrong_length_is_refused():
    hidden, alpha, beta = random_inputs()
    with pytest.raises(ValueError, match=r"\(2, 1, 3\)"):
        adaptive_activation(hidden, alpha[:, :1], beta[:1])


@pytest.mark.parametrize(("length", "rows"), [(2, [0, 1]), (3, [0, 1, 2]), (5, [0, 1, 2, 2, 2])])
def test_later_positions_reuse_the_last_row(length, rows):
    table = np.arange(12).reshape(3, 2, 2)
    np.testing.assert_array_equal(at_positions(table, length), table[rows])
