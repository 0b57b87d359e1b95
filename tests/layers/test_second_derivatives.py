"""Every layer with a gradient of its own, differentiated twice as MAML does it: forward over reverse."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mtl_jax.layers.activation import adaptive_activation
from mtl_jax.layers.generators import ActivationGenerator
from mtl_jax.layers.lstm import BiLSTM
from mtl_jax.layers.spd import reeig
from mtl_jax.layers.transformer import _exact_gelu
from mtl_jax.system.kernels import Kernels, use_kernels

MASK = np.arange(5) < np.array([5, 2, 0])[:, None]


def of_module(layer, shape, *fixed):
    """A function of its parameters and its first input, and their shapes."""
    variables = jax.eval_shape(layer.init, jax.random.key(0), np.zeros(shape), *fixed)
    return lambda variables, inputs: layer.apply(variables, inputs, *fixed), (variables, np.zeros(shape))


def of_function(function, *shapes):
    return function, tuple(map(np.zeros, shapes))


LAYERS = {
    "lstm": lambda: of_module(BiLSTM(3, dtype=jnp.float64), (3, 5, 2), MASK),
    "generator": lambda: of_module(ActivationGenerator(2, 3, 5, 4, 3), (2, 3, 3)),
    "activation": lambda: of_function(adaptive_activation, (2, 3, 4, 5), (2, 4, 3), (4, 3)),
    "gelu": lambda: of_function(_exact_gelu, (20,)),
    "reeig": lambda: of_function(lambda matrix, floor: reeig(matrix + matrix.mT, floor), (2, 4, 4), (2,)),
}


@pytest.mark.parametrize(
    ("name", "few_launches"),
    [*((name, False) for name in LAYERS if name != "generator"), ("lstm", True), ("generator", True)],
)
def test_hessian_products_equal_finite_differences_of_the_gradient(name, few_launches):
    random = np.random.default_rng(0)
    with jax.enable_x64(), use_kernels(Kernels(few_launches=few_launches)):
        function, shapes = LAYERS[name]()
        point, direction = (
            jax.tree.map(lambda like: random.normal(0, 0.6, like.shape), shapes) for _ in "ab"
        )

        def loss(arguments):
            return sum(jnp.sin(2 * output + 1).sum() for output in jax.tree.leaves(function(*arguments)))

        both = jax.jit(lambda point: jax.jvp(jax.grad(loss), (point,), (direction,)))
        above, below = (
            both(jax.tree.map(lambda x, v, size=size: x + size * v, point, direction))[0]
            for size in (1e-6, -1e-6)
        )
        for product, high, low in zip(*map(jax.tree.leaves, (both(point)[1], above, below)), strict=True):
            assert np.abs(product).max() > 1e-3
            np.testing.assert_allclose(
                product, (np.asarray(high) - np.asarray(low)) / 2e-6, rtol=1e-6, atol=1e-6
            )
