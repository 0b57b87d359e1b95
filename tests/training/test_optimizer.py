import jax
import numpy as np
import optax
import pytest

import mtl_jax
from mtl_jax.config import TrainConfig
from mtl_jax.errors import UserError
from mtl_jax.training.optimizer import learning_rates
from tests.harness import Harness
from tests.runs.helpers import checkpoints, interrupt, last_state
from tests.tiny import tiny_config


def decayed(config):
    """The paths that move under weight decay with no gradient."""
    harness = Harness(config)
    params, optimizer = harness.random_state.params, harness.trainer.optimizer
    zeros = jax.tree.map(np.zeros_like, params)
    moved, _ = jax.jit(
        lambda: optimizer.update(params, optimizer.init(params), dict.fromkeys(params), zeros, 1.0)
    )()
    changed = jax.tree.leaves_with_path(jax.tree.map(lambda old, new: np.any(old != new), params, moved))
    return {jax.tree_util.keystr(path, simple=True, separator="/") for path, differs in changed if differs}


def test_decay_shrinks_weight_matrices_and_nothing_else():
    usual = {
        f"encoder/block_0/{way}_{kind}" for way in ("forward", "reverse") for kind in ("input", "recurrent")
    }
    usual.add("tasks/0/head/kernel")
    generators = {
        f"activations/{of}_{kind}" for of in ("alpha", "beta") for kind in ("input", "recurrent", "readout")
    }
    assert decayed(tiny_config("taan", train__weight_decay=0.1)) == usual
    assert decayed(tiny_config("htan", train__weight_decay=0.1)) == usual | generators


@pytest.mark.parametrize("decay", ["none", "linear", "cosine"])
@pytest.mark.parametrize("warmup", [0, 0.2, 1])
def test_the_schedules_equal_their_formulas(decay, warmup):
    rising = round(20 * warmup)

    def rate(step):
        if step < rising:
            return (step + 1) / (rising + 1)
        done = (step - rising) / (20 - rising)
        return 0.05 + 0.95 * {"none": 1, "linear": 1 - done, "cosine": (1 + np.cos(np.pi * done)) / 2}[decay]

    found = learning_rates(TrainConfig(learning_rate=0.1, warmup=warmup, decay=decay), 20)
    np.testing.assert_allclose(found, [0.1 * rate(step) for step in range(20)], rtol=1e-5)


def transformation():
    """It has a schedule, a norm over all parameters, a norm for each array and a mask by a task's name."""

    def is_of_books(params):
        return jax.tree.map_with_path(lambda path, _: "books" in jax.tree_util.keystr(path), params)

    lamb = optax.lamb(optax.linear_schedule(0.1, 0.01, 6))
    return optax.chain(optax.clip_by_global_norm(0.01), lamb, optax.masked(optax.scale(0.5), is_of_books))


CONFIG = tiny_config(model__dropout=0, train__max_steps=6)


@pytest.fixture(scope="module")
def custom(tmp_path_factory):
    folder = tmp_path_factory.mktemp("custom")
    mtl_jax.train(CONFIG, folder, devices=1, optimizer=transformation())
    return folder


def test_any_transformation_moves_the_parameters_as_in_a_plain_loop(custom):
    harness, optimizer = Harness(CONFIG), transformation()
    ((first, _),) = harness.states(0)
    params, schedule = harness.by_name(first.params), harness.setup.data_loaders(1)[0].schedule

    def step(params, state, batch, name):
        gradients = jax.grad(
            lambda p: harness.model.apply({"params": p}, batch, name, method="forward").loss
        )(params)
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    state, step = optimizer.init(params), jax.jit(step, static_argnums=3)
    for ((name, rows),) in (schedule[number].rows.items() for number in range(6)):
        params, state = step(params, state, harness.one_batch(name, rows, size=16), name)
    found = checkpoints(custom).latest()[1]
    jax.tree.map(lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=2e-4), found, params)


def test_it_resumes_exactly_and_only_with_a_like_transformation(custom, tmp_path):
    interrupt(CONFIG, tmp_path, 3, devices=1, optimizer=transformation())
    with pytest.raises(UserError, match=r"custom needs its transformation"):
        mtl_jax.train(CONFIG, tmp_path, devices=1)
    with pytest.raises(UserError, match="Resume with the optimizer"):
        mtl_jax.train(CONFIG, tmp_path, devices=1, optimizer=optax.adagrad(0.1))
    mtl_jax.train(CONFIG, tmp_path, devices=1, optimizer=transformation())
    assert jax.tree.all(jax.tree.map(np.array_equal, last_state(tmp_path)[1], last_state(custom)[1]))


def test_what_is_no_transformation_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"such as optax\.lion"):
        mtl_jax.train(CONFIG, tmp_path, optimizer=optax.adam)
