import dataclasses
import json

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from mtl_jax.layers.activation import adaptive_activation
from mtl_jax.layers.generators import ConstantActivations
from mtl_jax.layers.transformer import Encoder, EncoderShape, TransformerLayer

KEY = jax.random.key(0)
SHAPE = EncoderShape(vocab_size=9, width=8, layers=2, heads=2, inner_size=12, max_positions=5)
HIDDEN = np.random.default_rng(0).normal(size=(3, 5, 8))
MASK = np.arange(5) < np.array([[5], [3], [0]])
SEGMENTS = np.tile([0, 0, 1, 1, 1], (3, 1))


def random_params(module, *inputs):
    random = np.random.default_rng(1)
    return jax.tree.map(
        lambda leaf: random.normal(0, 0.5, leaf.shape), jax.eval_shape(module.init, KEY, *inputs)
    )


def by_loop(params, rows, causal):
    """One text without padding, [length, 8], a head and a position at a time."""

    def dense(name, rows):
        return rows @ params[name]["kernel"] + params[name]["bias"]

    def norm(name, rows):
        rows = (rows - rows.mean(1, keepdims=True)) / rows.std(1, keepdims=True)
        return rows * params[name]["scale"] + params[name]["bias"]

    queries, keys, values = np.split(dense("query_key_value", rows), 3, axis=1)
    mixed = np.empty_like(rows)
    for head in (slice(0, 4), slice(4, 8)):
        for position in range(len(rows)):
            seen = slice(position + 1 if causal else None)
            weights = special.softmax(keys[seen, head] @ queries[position, head] / 2)
            mixed[position, head] = weights @ values[seen, head]
    rows = norm("attention_norm", rows + dense("attention_output", mixed))
    inner = dense("inner", rows)
    return norm("output_norm", rows + dense("output", inner * special.ndtr(inner)))


@pytest.mark.parametrize("causal", [False, True])
def test_a_layer_and_its_gradient_equal_a_numpy_loop_that_sees_no_padding(causal):
    layer = TransformerLayer(8, 2, 12, dropout=0.5, causal=causal)
    variables = random_params(layer, HIDDEN, MASK)

    def loss(variables):
        output = layer.apply(variables, HIDDEN, MASK, None)
        return jnp.sum(output * HIDDEN * MASK[..., None]), output

    def expected(variables):
        return np.concatenate(
            [by_loop(variables["params"], HIDDEN[row, MASK[row]], causal) for row in (0, 1)]
        )

    gradients, output = jax.jit(jax.grad(loss, has_aux=True))(variables)
    chex.assert_tree_all_finite((gradients, output))
    np.testing.assert_allclose(np.asarray(output)[MASK], expected(variables), atol=1e-5)

    moved = jax.tree.map(lambda value: value + 1e-7 * np.cos(100 * value), variables)
    slope = sum(
        jax.tree.leaves(jax.tree.map(lambda g, new, old: np.vdot(g, new - old), gradients, moved, variables))
    )
    assert slope == pytest.approx(np.sum((expected(moved) - expected(variables)) * HIDDEN[MASK]), rel=1e-3)


def test_bfloat16_stays_near_float32_and_gives_float32():
    variables = random_params(TransformerLayer(8, 2, 12), HIDDEN, MASK)

    def gradient(dtype):
        layer = TransformerLayer(8, 2, 12, dtype=dtype)
        return jax.jit(jax.grad(lambda hidden: jnp.sum(layer.apply(variables, hidden, MASK) * HIDDEN)))(
            HIDDEN
        )

    exact, rough = gradient(jnp.float32), gradient(jnp.bfloat16)
    assert rough.dtype == np.float32
    assert 1e-4 < np.linalg.norm(rough - exact) / np.linalg.norm(exact) < 0.05


def test_dropout_follows_the_key_and_rematerialisation_changes_no_gradient():
    variables = random_params(Encoder(SHAPE), HIDDEN, SEGMENTS, MASK)

    def gradient(remat):
        encoder = Encoder(SHAPE, dropout=0.2, remat=remat)
        return jax.jit(
            jax.grad(lambda x, key: jnp.sum(encoder.apply(variables, x, SEGMENTS, MASK, key) * HIDDEN))
        )

    plain = gradient(False)
    np.testing.assert_allclose(gradient(True)(HIDDEN, KEY), plain(HIDDEN, KEY), atol=1e-5)
    assert not np.allclose(plain(HIDDEN, jax.random.key(1)), plain(HIDDEN, KEY), atol=1e-2)


def test_the_first_activations_leave_the_encoder_as_it_is_and_each_layer_gets_its_own():
    encoder = Encoder(SHAPE)
    variables = random_params(encoder, HIDDEN, SEGMENTS, MASK)
    (alpha, beta), _ = jax.jit(ConstantActivations(blocks=2, tasks=1, positions=5).init_with_output)(KEY)

    def activate(hidden, tables):
        return adaptive_activation(hidden[None], tables[0].swapaxes(0, 1), tables[1])[0]

    adaptive = jax.jit(
        lambda *tables: encoder.apply(variables, HIDDEN, SEGMENTS, MASK, None, activate, tables)
    )
    plain = np.asarray(jax.jit(encoder.apply)(variables, HIDDEN, SEGMENTS, MASK))
    np.testing.assert_allclose(adaptive(alpha, beta), plain, atol=1e-5)
    last_is_relu = np.asarray(alpha) * np.array([1, 0]).reshape(2, 1, 1, 1)
    np.testing.assert_allclose(adaptive(last_is_relu, beta), np.maximum(plain, 0), atol=1e-5)


def test_too_long_an_input_is_refused():
    encoder = Encoder(dataclasses.replace(SHAPE, max_positions=4))
    with pytest.raises(ValueError, match="at most 4 tokens"):
        jax.eval_shape(encoder.init, KEY, HIDDEN, SEGMENTS, MASK)


def test_a_shape_survives_json():
    assert {EncoderShape(**json.loads(json.dumps(dataclasses.asdict(SHAPE))))} == {SHAPE}
