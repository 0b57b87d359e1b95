"""Packed tokens and attention in blocks, against the same layers on whole padded arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mtl_jax.layers import attention
from mtl_jax.layers.agreement import drawn
from mtl_jax.layers.lstm import BiLSTM
from mtl_jax.layers.packing import at_most, capacity
from mtl_jax.layers.rotary_transformer import RotaryLayer, RotaryShape
from mtl_jax.layers.transformer import TransformerLayer
from mtl_jax.system.kernels import Kernels, use_kernels

MASK = np.arange(7) < np.array([2, 6, 0, 1, 6, 4])[:, None]  # 19 tokens, and no row is full.
LAYERS = {
    "bilstm": BiLSTM(3),
    "lstm": BiLSTM(3, bidirectional=False),
    "bert": TransformerLayer(8, 2, 5),
    "modernbert": RotaryLayer(RotaryShape(9, 8, 2, 2, 5, 20, (0,), 2, 100.0, 10.0), 1),
}


def with_gradients(function, *arguments):
    def both(*arguments):
        outputs, pull_back = jax.vjp(function, *arguments)
        return outputs, pull_back(drawn(outputs, lambda _: 1.0))

    return jax.tree.leaves(jax.jit(both)(*arguments))


def assert_same(found, expected):
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, other, atol=2e-5, rtol=1e-4)


def run(layer, mask, tokens, towers=False):
    inputs = drawn(jax.ShapeDtypeStruct((*mask.shape, 8), np.float32), lambda _: 1.0)
    variables = drawn(jax.eval_shape(layer.init, jax.random.key(0), inputs, mask), lambda _: 0.5)

    def apply(variables, inputs):
        with at_most(tokens, mask):
            return layer.apply(variables, inputs, mask) * mask[..., None]

    if towers:
        variables, apply = (
            jax.tree.map(lambda own: np.stack([own, -own]), variables),
            jax.vmap(apply, (0, None)),
        )
    return with_gradients(apply, variables, inputs)


@pytest.mark.parametrize("tokens", [19, 25])
@pytest.mark.parametrize("name", LAYERS)
def test_packing_changes_no_value_or_gradient(name, tokens):
    assert_same(run(LAYERS[name], MASK, tokens), run(LAYERS[name], MASK, None))


def test_nor_for_pairs_in_several_towers():
    mask = MASK.reshape(3, 2, 7)
    assert_same(run(LAYERS["bilstm"], mask, 19, towers=True), run(LAYERS["bilstm"], mask, None, towers=True))


@pytest.mark.parametrize("name", LAYERS)
def test_the_layers_do_count_on_the_bound(name):
    assert not np.allclose(run(LAYERS[name], MASK, 5)[0], run(LAYERS[name], MASK, None)[0], atol=1e-3)


def test_a_bound_holds_for_its_own_mask_alone():
    with at_most(19, MASK):
        assert (capacity(MASK), capacity(np.ones_like(MASK))) == (19, None)
    assert capacity(MASK) is None


@pytest.mark.parametrize(("block", "causal"), [(20, False), (100, True)])
def test_attention_in_blocks_is_the_whole_with_its_dropout_and_bias(block, causal, monkeypatch):
    monkeypatch.setattr(attention, "_BLOCK", block)
    *arrays, bias = drawn([np.zeros(shape, "f") for shape in [(6, 4, 7, 3)] * 3 + [(4, 7, 7)]], lambda _: 1.0)
    visible = MASK[:, None, None] & (np.tri(7, dtype=bool) if causal else True)

    def attend(arrays, bias):
        return attention.attend(*arrays, jnp.asarray(visible), jnp.float32, 0.3, jax.random.key(1), bias)

    def keeps_scores():
        kept = jax.tree.leaves(jax.eval_shape(lambda *inputs: jax.vjp(attend, *inputs)[1], arrays, bias))
        return any(leaf.size >= 6 * 4 * 7 * 7 for leaf in kept)

    with use_kernels(Kernels(few_launches=True)):
        whole = with_gradients(attend, arrays, bias)
        assert keeps_scores()
    assert_same(with_gradients(attend, arrays, bias), whole)
    assert not keeps_scores()
