"""Each accelerator's form of a layer against the CPU's, all of them run on a CPU."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import rnn

from mtl_jax.layers.agreement import (
    Probe,
    as_towers,
    attention_probe,
    generator_probe,
    lstm_probe,
    relative_error,
    spd_probe,
)
from mtl_jax.layers.lstm import BiLSTM
from mtl_jax.layers.small_scans import with_parallel_derivative
from mtl_jax.layers.transformer import TransformerLayer
from mtl_jax.system.kernels import Kernels, use_kernels
from tests.layers.cudnn_stand_in import stand_in_for_cudnn

CPU, STACKED, CUDNN = Kernels(), Kernels(few_launches=True), Kernels(True, True, True)


@functools.cache
def lstm_case(bidirectional=True):
    probe = lstm_probe(3, bidirectional, length=11)  # One trip of the unrolled loop, and some left over.
    return probe, probe.run(CPU)


@pytest.mark.parametrize("bidirectional", [True, False])
@pytest.mark.parametrize("kernels", [STACKED, CUDNN], ids=["stacked", "packed for cuDNN"])
def test_the_lstm_equals_the_cpus(kernels, bidirectional, monkeypatch):
    stand_in_for_cudnn(monkeypatch)
    probe, expected = lstm_case(bidirectional)
    assert relative_error(probe.run(kernels), expected) < 1e-5


def test_the_packed_lstm_equals_the_cpus_under_vmap(monkeypatch):
    stand_in_for_cudnn(monkeypatch)
    probe = as_towers(lstm_case()[0])
    assert relative_error(probe.run(CUDNN), probe.run(CPU)) < 1e-5


def test_a_wrong_gradient_shows(monkeypatch):
    stand_in_for_cudnn(monkeypatch, gradient_scale=1.1)
    probe, expected = lstm_case()
    assert relative_error(probe.run(CUDNN), expected) == pytest.approx(0.1, rel=1e-3)
    assert relative_error([np.array([np.nan]), np.ones(1)], [np.ones(1)] * 2) == np.inf


def test_jaxs_own_cudnn_calls_take_our_arguments(monkeypatch):
    """Traced down to the primitives, under vmap. Only the size of cuDNN's scratch space is made up."""
    sizes = types.SimpleNamespace(compute_rnn_workspace_reserve_space_sizes=lambda *_: (7, 7))
    monkeypatch.setattr(rnn, "gpu_rnn", sizes)
    probe = as_towers(lstm_case()[0])
    with use_kernels(CUDNN):
        traced = jax.make_jaxpr(jax.grad(lambda *both: probe.function(*both).sum(), (0, 1)))(*probe.arguments)
    assert "rnn_fwd" in str(traced)
    assert "rnn_bwd" in str(traced)
    assert [own.shape for own in traced.out_avals] == [own.shape for own in jax.tree.leaves(probe.arguments)]


def test_the_stacked_lstm_in_bfloat16_keeps_float32_states_and_gradients():
    probe, expected = lstm_case()
    mask = expected[0].any(-1)
    low = Probe(lambda own, inputs: BiLSTM(3, dtype=jnp.bfloat16).apply(own, inputs, mask), probe.arguments)
    with use_kernels(STACKED):
        assert jax.eval_shape(low.function, *low.arguments).dtype == jnp.float32
    assert 1e-4 < relative_error(low.run(STACKED), expected) < 0.03


def test_the_stacked_lstm_has_the_cpus_second_derivative():
    probe = lstm_probe(2, length=4)
    variables, inputs = probe.arguments

    def curvature(kernels):
        gradient = jax.grad(lambda own: (probe.function(own, inputs) ** 2).sum())
        with use_kernels(kernels):
            return jax.tree.leaves(jax.jit(lambda own: jax.jvp(gradient, (own,), (own,))[1])(variables))

    assert relative_error(curvature(STACKED), curvature(CPU)) < 1e-5


def test_the_stacked_lstm_exports_for_any_length():
    (variables, inputs), expected = lstm_case()[0].arguments, lstm_case()[1][0]
    rows, length = jax.export.symbolic_shape("rows, length")
    shapes = jax.ShapeDtypeStruct((rows, length, 24), np.float32), jax.ShapeDtypeStruct((rows, length), bool)
    with use_kernels(STACKED):
        exported = jax.export.export(jax.jit(BiLSTM(3).apply))(variables, *shapes)
    np.testing.assert_allclose(exported.call(variables, inputs, expected.any(-1)), expected, atol=1e-5)


def test_the_generators_equal_the_cpus():
    probe = generator_probe(positions=11, size=3)
    assert 0 < relative_error(probe.run(STACKED), probe.run(CPU)) < 1e-5


def test_the_spdnet_equals_the_cpus():
    probe = spd_probe(positions=3, basis=3, layers=2)
    expected = probe.run(CPU)
    assert all(np.abs(array).max() > 1e-4 for array in expected)  # Thresholds and diagonals are all at work.
    assert 0 < relative_error(probe.run(STACKED), expected) < 1e-4


def test_a_parallel_derivative_is_right_to_second_order():
    def step(turn, state, push):
        return jnp.tanh(turn @ state + push)

    def by_scan(turn, first, pushes):
        return jax.lax.scan(lambda state, push: (step(turn, state, push),) * 2, first, pushes)[1]

    def in_parallel(*arguments):
        return with_parallel_derivative(step, by_scan(*arguments), *arguments)

    random = np.random.default_rng(0)
    arguments = tuple(random.normal(size=shape).astype(np.float32) for shape in [(2, 2), 2, (5, 2)])

    def derivatives(function):
        gradient = jax.grad(lambda own: (function(*own) ** 3).sum())
        return jax.tree.leaves(jax.jit(lambda own: jax.jvp(gradient, (own,), (own,)))(arguments))

    assert relative_error(derivatives(in_parallel), derivatives(by_scan)) < 1e-5


@pytest.mark.parametrize("causal", [False, True])
def test_fused_attention_equals_ours(causal, monkeypatch):
    stand_in_for_cudnn(monkeypatch)
    probe = attention_probe(8, causal)
    assert 0 < relative_error(probe.run(CUDNN), probe.run(CPU)) < 0.03


@pytest.mark.parametrize(
    ("changes", "length", "fused"),
    [
        ({}, 6, True),
        ({}, 5, False),
        ({"dropout": 0.1}, 6, False),
        ({"dtype": jnp.float32}, 6, False),
        ({"heads": 4}, 6, False),
    ],
)
def test_attention_is_fused_only_where_cudnn_serves(changes, length, fused, monkeypatch):
    calls = []
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda own, *_, **__: calls.append(1) or own)
    layer = TransformerLayer(**{"width": 16, "heads": 2, "inner_size": 4, "dtype": jnp.bfloat16} | changes)
    key = jax.random.key(0)
    with use_kernels(CUDNN):
        jax.eval_shape(layer.init, key, np.ones((2, length, 16), np.float32), np.ones((2, length), bool), key)
    assert bool(calls) == fused
