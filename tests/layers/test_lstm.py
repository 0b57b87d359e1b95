import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mtl_jax.layers.lstm import BiLSTM

LENGTHS = [6, 3, 1, 0]


def stepped_by_hand(params, inputs, lengths, directions):
    """The textbook cell, one real token at a time, with JAX's own gradient."""
    rows = []
    for row, length in zip(inputs, lengths, strict=True):
        sides = []
        for name in directions:
            size = len(params[f"{name}_recurrent"])
            state = cell = jnp.zeros(size)
            states = [state] * len(row)
            for at in range(length)[:: 1 if name == "forward" else -1]:
                logits = row[at] @ params[f"{name}_input"] + state @ params[f"{name}_recurrent"]
                i, f, g, o = jnp.split(logits + params[f"{name}_bias"], 4)
                cell = jax.nn.sigmoid(f) * cell + jax.nn.sigmoid(i) * jnp.tanh(g)
                state = states[at] = jax.nn.sigmoid(o) * jnp.tanh(cell)
            sides.append(jnp.stack(states))
        rows.append(jnp.concatenate(sides, axis=-1))
    return jnp.stack(rows)


def case(layer):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(4, 6, 5)).astype(np.float32)
    mask = np.arange(6) < np.array(LENGTHS)[:, None]
    shapes = jax.eval_shape(layer.init, jax.random.key(0), inputs, mask)["params"]
    return (
        {name: random.normal(0, 0.5, s.shape).astype(np.float32) for name, s in shapes.items()},
        inputs,
        mask,
    )


@pytest.mark.parametrize("directions", [("forward", "reverse"), ("forward",)])
def test_values_and_gradients_equal_a_cell_stepped_by_hand(directions):
    layer = BiLSTM(3, bidirectional=len(directions) == 2)
    params, inputs, mask = case(layer)
    cotangent = np.random.default_rng(1).normal(size=(4, 6, 3 * len(directions))).astype(np.float32)

    def with_gradients(function):
        outputs, pull_back = jax.vjp(function, params, inputs)
        return outputs, pull_back(jnp.asarray(cotangent))

    ours = jax.jit(lambda: with_gradients(lambda p, x: layer.apply({"params": p}, x, mask)))()
    theirs = with_gradients(lambda p, x: stepped_by_hand(p, x, LENGTHS, directions))
    for got, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5)
    assert not np.asarray(ours[0])[~mask].any()


def test_bfloat16_keeps_float32_states_and_gradients():
    params, inputs, mask = case(BiLSTM(3))

    def run(dtype):
        def loss(p):
            states = BiLSTM(3, dtype=dtype).apply({"params": p}, inputs, mask)
            return (states**2).sum(), states

        return jax.tree.leaves(jax.jit(jax.grad(loss, has_aux=True))(params))

    for low, full in zip(run(jnp.bfloat16), run(jnp.float32), strict=True):
        assert low.dtype == jnp.float32
        assert 0 < np.abs(low - full).max() < 0.05 * np.abs(full).max()


@pytest.mark.parametrize(("stored", "dtype"), [(jnp.float64, jnp.float32), (jnp.bfloat16, jnp.bfloat16)])
def test_parameters_need_not_be_float32(stored, dtype):
    params, inputs, mask = case(BiLSTM(3))

    def gradients(own, dtype):
        loss = jax.grad(lambda p: (BiLSTM(3, dtype=dtype).apply({"params": p}, inputs, mask) ** 2).sum())
        return jax.tree.leaves(jax.jit(loss)(own))

    expected = gradients(params, jnp.float32)
    with jax.enable_x64(stored == jnp.float64):
        found = gradients(jax.tree.map(lambda leaf: jnp.asarray(leaf, stored), params), dtype)
    for got, full in zip(found, expected, strict=True):
        assert got.dtype == stored
        assert np.abs(np.asarray(got, np.float32) - full).max() < 0.05 * np.abs(full).max()
