import jax
import numpy as np
import pytest
from scipy.special import expit

from mtl_jax.layers.activation import identity_coefficients
from mtl_jax.layers.generators import ActivationGenerator, ConstantActivations


def by_loop(params, positions):
    """Eq. 3 one block, task and position at a time, with α and β really fed back."""

    def unroll(name, block, others):
        parts = ("input", "recurrent", "bias", "readout", "base")
        weights, recurrent, bias, readout, base = (params[f"{name}_{part}"][block] for part in parts)
        state = cell = np.zeros(len(recurrent))
        outputs = [base[0]]
        for other in others:
            gates = np.concatenate([outputs[-1], other]) @ weights + state @ recurrent + bias[0]
            write, keep, candidate, show = np.split(gates, 4)
            cell = expit(keep) * cell + expit(write) * np.tanh(candidate)
            state = expit(show) * np.tanh(cell)
            outputs.append(base[0] + state @ readout)
        return outputs[1:]

    alpha, beta = [], []
    for block, tasks in enumerate(params["tasks"]):
        beta.append(unroll("beta", block, [[]] * positions))
        alpha.append([unroll("alpha", block, [[*row, *task] for row in beta[-1]]) for task in tasks])
    return np.swapaxes(alpha, 1, 2), np.array(beta)


def test_tables_and_gradients_equal_those_of_a_numpy_loop():
    generator = ActivationGenerator(blocks=2, tasks=3, positions=6, basis=4, size=5)
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(generator.init, jax.random.key(0))["params"]
    params = {name: random.normal(0, 0.5, leaf.shape) for name, leaf in shapes.items()}
    expected = by_loop(params, 6)
    weights = [random.normal(size=table.shape) for table in expected]

    def score(tables):
        return sum((table * weight).sum() for table, weight in zip(tables, weights, strict=True))

    def loss(params):
        tables = generator.apply({"params": params})
        return score(tables), tables

    gradients, tables = jax.jit(jax.grad(loss, has_aux=True))(params)
    for table, wanted in zip(tables, expected, strict=True):
        np.testing.assert_allclose(table, wanted, atol=1e-5)
    for name, value in params.items():
        change = random.normal(0, 1e-6, value.shape)
        above, below = (score(by_loop({**params, name: value + sign * change}, 6)) for sign in (1, -1))
        assert np.vdot(gradients[name], change) == pytest.approx((above - below) / 2, rel=1e-3), name


@pytest.mark.parametrize(
    "module",
    [
        ActivationGenerator(2, 1, 1, basis=1),
        ConstantActivations(2, 3, 5),
        ConstantActivations(1, 2, 4, basis=3),
    ],
)
def test_every_row_starts_as_the_identity(module):
    (alpha, beta), _ = jax.jit(module.init_with_output)(jax.random.key(0))
    first_alpha, first_beta = identity_coefficients(module.basis)
    np.testing.assert_array_equal(
        alpha, np.tile(first_alpha, (module.blocks, module.positions, module.tasks, 1))
    )
    np.testing.assert_array_equal(beta, np.tile(first_beta, (module.blocks, module.positions, 1)))


def test_the_first_weights_forget_neither_task_nor_position():
    generator = ActivationGenerator(blocks=2, tasks=3, positions=512)
    (alpha, _), variables = jax.jit(generator.init_with_output)(jax.random.key(0))
    np.testing.assert_array_equal(alpha, np.tile(identity_coefficients(8)[0], (2, 512, 3, 1)))

    random = np.random.default_rng(0)
    readouts = {f"{name}_readout": random.normal(0, 0.1, (2, 16, 8)) for name in ("alpha", "beta")}
    alpha, beta = map(np.asarray, jax.jit(generator.apply)({"params": {**variables["params"], **readouts}}))
    assert alpha[:, -1].std(axis=1).mean() > 0.01
    assert np.abs(alpha[:, -1] - alpha[:, -2]).max() > 1e-5
    assert np.abs(beta[:, -1] - beta[:, -2]).max() > 1e-5
