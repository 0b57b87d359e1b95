"""Measures how far two kernels of a layer differ, in values and gradients, on small test cases."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mtl_jax.layers.activation import adaptive_activation
from mtl_jax.layers.generators import ActivationGenerator
from mtl_jax.layers.lstm import BiLSTM
from mtl_jax.layers.spd import SPDNet
from mtl_jax.layers.transformer import TransformerLayer
from mtl_jax.system.kernels import Kernels, use_kernels


@dataclasses.dataclass(frozen=True)
class Probe:
    """A test case: a function that runs a layer, with fixed random arguments."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # NumPy's arrays.

    def run(self, kernels: Kernels, device: Any = None) -> list[np.ndarray]:
        """Returns the outputs under these kernels, and the gradients of a fixed random mix of them."""

        def with_gradients(*arguments: Any) -> Any:
            outputs, pull_back = jax.vjp(self.function, *arguments)
            return outputs, pull_back(drawn(outputs, lambda shape: 1.0))

        with use_kernels(kernels):
            results = jax.jit(with_gradients)(*jax.device_put(self.arguments, device))
        return [np.asarray(leaf, np.float64) for leaf in jax.tree.leaves(results)]


def relative_error(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """Returns the largest error of any array, over its expected norm, or infinity if one is not finite."""
    pairs = zip(actual, expected, strict=True)
    errors = [np.linalg.norm(got - wanted) / (np.linalg.norm(wanted) + 1e-12) for got, wanted in pairs]
    return float(np.max(np.nan_to_num(errors, nan=np.inf, posinf=np.inf)))


def drawn(shapes: Any, spread: Callable[[tuple[int, ...]], float]) -> Any:
    """Returns fixed random arrays of these shapes, each with the standard deviation `spread(shape)`."""
    random = np.random.default_rng(0)
    return jax.tree.map(lambda s: random.normal(0, spread(s.shape), s.shape).astype(s.dtype), shapes)


def lstm_probe(hidden_size: int, bidirectional: bool = True, length: int = 20) -> Probe:
    return _on_rows(BiLSTM(hidden_size, bidirectional), 24, length)


def attention_probe(
    head_size: int = 64, causal: bool = False, dtype: Any = jnp.bfloat16, length: int = 20
) -> Probe:
    return _on_rows(TransformerLayer(2 * head_size, 2, 32, causal=causal, dtype=dtype), 2 * head_size, length)


def generator_probe(positions: int, size: int = 16) -> Probe:
    layer = ActivationGenerator(blocks=2, tasks=3, positions=positions, size=size)
    return Probe(layer.apply, (drawn(jax.eval_shape(layer.init, jax.random.key(0)), lambda shape: 0.2),))


def activation_probe() -> Probe:
    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in [(2, 3, 5, 16), (2, 5, 8), (5, 8)]]
    return Probe(adaptive_activation, tuple(drawn(shapes, lambda shape: 1.0)))


def spd_probe(positions: int, basis: int = 8, layers: int = 1) -> Probe:
    """Returns a probe of the SPDNet, with thresholds high enough for ReEig to raise some eigenvalues."""
    net = SPDNet(2, layers)
    beta = drawn(jax.ShapeDtypeStruct((2, positions, basis), np.float32), lambda _: 1.0)
    params = drawn(jax.eval_shape(net.init, jax.random.key(0), beta)["params"], lambda shape: 0.1)
    params["rotation"] = np.linalg.qr(params["rotation"])[0]
    params["threshold_bias"] += 0.5
    return Probe(net.apply, ({"params": params}, beta))


def as_tasks(probe: Probe) -> Probe:
    """Returns the probe on two batches, as when a step holds several tasks."""
    return Probe(jax.vmap(probe.function, (None, 0)), (probe.arguments[0], _twice(probe.arguments[1])))


def as_towers(probe: Probe) -> Probe:
    """Returns the probe with two sets of parameters on each of two batches, as under mechanism B."""
    return as_tasks(
        Probe(jax.vmap(probe.function, (0, None)), (_twice(probe.arguments[0]), probe.arguments[1]))
    )


def _twice(tree: Any) -> Any:
    return jax.tree.map(lambda array: np.stack([array, -0.5 * array]), tree)


def _on_rows(layer: nn.Module, width: int, length: int) -> Probe:
    """Returns a probe of a layer on rows that are full, partly padded or empty."""
    mask = np.arange(length)[None] < np.array([length, length - 1, length // 2, 2, 1, 0])[:, None]
    inputs = drawn(jax.ShapeDtypeStruct((*mask.shape, width), np.float32), lambda shape: 1.0)
    with use_kernels(Kernels()):
        shapes = jax.eval_shape(layer.init, jax.random.key(0), inputs, mask)
    variables = drawn(shapes, lambda shape: shape[0] ** -0.5 if shape[1:] else 0.5)

    def real_outputs(variables: Any, inputs: jax.Array) -> jax.Array:
        outputs: Any = layer.apply(variables, inputs, mask)
        return outputs * mask[..., None]  # Not `where`: a NaN at padding would spread in the next layer.

    return Probe(real_outputs, (variables, inputs))
