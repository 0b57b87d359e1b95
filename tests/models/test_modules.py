"""The models as Flax modules, with no config, data set or trainer."""

import doctest
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import mtl_jax
from mtl_jax import Task, UserError
from mtl_jax.models import HTAN, HardSharing, SharedPrivate, htan, shared_private
from mtl_jax.runs.export import export
from tests.runs.helpers import every_kind, trained, usual

KEY = jax.random.key(0)
TOKENS = np.random.default_rng(0).integers(0, 50, (3, 7))
MASK = np.arange(7) < np.array([[7], [4], [1]])
TASKS = {
    "books": 2,
    "topics": 5,
    "stars": Task("stars", "regression", low=-1, high=1),
    "slots": Task("slots", "tagging", labels=("B", "I", "O")),
    "agree": Task("agree", "classification", pair=True, labels=("no", "yes")),
}
MODELS = {
    "shared-private": SharedPrivate(TASKS, 50, embedding_size=4, hidden_size=3, mechanisms="bc"),
    "htan": HTAN(TASKS, 50, embedding_size=4, max_length=5),
}


@pytest.fixture(scope="module", params=MODELS)
def made(request):
    model = MODELS[request.param]
    return model, jax.jit(model.init)(KEY, TOKENS, MASK)


@pytest.mark.parametrize("module", [htan, shared_private])
def test_the_docstrings_example_runs(module):
    with jax.numpy_rank_promotion("allow"):
        assert tuple(doctest.testmod(module, verbose=False)) == (0, 4)


def test_init_makes_every_tasks_parameters_and_each_task_gives_its_own_shape(made):
    model, variables = made
    assert list(variables) == ["params"]
    assert set(variables["params"]["tasks"]) == set(TASKS)
    for task, shape in {
        "books": (3, 2),
        "topics": (3, 5),
        "stars": (3,),
        "slots": (3, 7, 3),
        "agree": (3, 2),
    }.items():
        apart = task == "agree" and not model.joins_pairs
        inputs = [np.stack([array, array], 1) if apart else array for array in (TOKENS, MASK)]
        assert (
            jax.eval_shape(lambda task=task, inputs=inputs: model.apply(variables, *inputs, task=task)).shape
            == shape
        )


def test_dropout_is_on_only_in_training_and_follows_its_key(made):
    model, variables = made

    @jax.jit
    def logits(seed):
        rngs = {"dropout": jax.random.key(seed)}
        return [
            model.apply(variables, TOKENS, MASK, task="books", train=on, rngs=rngs) for on in (False, True)
        ]

    (off, on), (other_off, other_on) = logits(0), logits(1)
    np.testing.assert_array_equal(off, other_off)
    np.testing.assert_array_equal(on, logits(0)[1])
    assert not np.allclose(on, other_on)


def test_the_loss_is_the_cross_entropy_of_the_outputs(made):
    """Under C the outputs are log-probabilities among all tasks' labels already."""
    model, variables = made
    labels = np.array([4, 0, 2])
    logits = jax.jit(lambda: model.apply(variables, TOKENS, MASK, task="topics"))()
    loss = jax.jit(lambda: model.apply(variables, TOKENS, MASK, labels, task="topics", method="loss"))()
    chances = logits if isinstance(model, SharedPrivate) else jax.nn.log_softmax(logits)
    assert loss == pytest.approx(-chances[np.arange(3), labels].mean())


@pytest.mark.parametrize("model_class", [HardSharing, HTAN, SharedPrivate])
def test_the_nnx_bridge_wraps_a_model_with_its_default_layers(model_class):
    # NNX reads JAX's private names, so the newest JAX is at times ahead of it. The package never imports it.
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    model = model_class({"topics": 5}, 50, embedding_size=4, max_length=7)

    def bridged():
        wrapped = nnx.bridge.ToNNX(model, rngs=nnx.Rngs(0)).lazy_init(TOKENS, MASK)
        return wrapped(TOKENS, MASK, task="topics"), nnx.to_pure_dict(nnx.state(wrapped, nnx.Param))

    logits, params = jax.eval_shape(bridged)
    assert logits.shape == (3, 5)
    assert params == jax.eval_shape(model.init, KEY, TOKENS, MASK)["params"]


def test_mistakes_are_named(made):
    model, variables = made
    with pytest.raises(UserError, match="Did you mean 'books'"):
        model.apply(variables, TOKENS, MASK, task="book")
    with pytest.raises(UserError, match=r"shape \[batch, length\]"):
        model.apply(variables, TOKENS[0], MASK[0], task="books")
    with pytest.raises(UserError, match="a Task or a number of classes"):
        type(model)({"books": "two"}, 50)


@pytest.mark.parametrize("method", ["hard", "single"])
def test_a_runs_module_gives_its_predictions(method):
    model, texts = mtl_jax.load(trained(usual(method))), ["a gripping read", "dull"]
    logits = jax.jit(
        lambda: model.module.apply(model.variables, **model.tokenize("kitchen", texts), task="kitchen")
    )()
    wanted = [list(row["probabilities"].values()) for row in model.predict("kitchen", texts)]
    np.testing.assert_allclose(jax.nn.softmax(logits), wanted, atol=1e-6)


def test_a_runs_variables_are_what_init_makes_and_an_exports_give_the_same_outputs(tmp_path):
    export(trained(every_kind()), tmp_path)
    run, exported = mtl_jax.load(trained(every_kind())), mtl_jax.load(tmp_path)
    fresh = jax.eval_shape(run.module.init, KEY, TOKENS, MASK)
    assert jax.tree.map(np.shape, run.variables) == jax.tree.map(np.shape, fresh)
    inputs = run.tokenize("agreement", [("a good book", "not a good book")])
    ours, theirs = (own.module.apply(own.variables, **inputs, task="agreement") for own in (run, exported))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


HOST = """
import os, sys
import jax, mtl_jax
from mtl_jax.system.heap import HEAP

def settings():
    return os.environ.get("XLA_FLAGS"), dict(jax.config.values), HEAP._libc

before = settings()
if sys.argv[1] == "load":
    mtl_jax.load(sys.argv[2]).predict("books", ["dull"])
    assert settings() == before
else:
    jax.config.update("jax_platforms", sys.argv[1])
    mtl_jax.configure()
    print(jax.config.values["jax_num_cpu_devices"] > 0, bool(jax.config.values["jax_compilation_cache_dir"]))
    assert sys.argv[1] == "cpu" or (settings()[0], settings()[2]) == (before[0], None)
"""


def test_only_configure_changes_the_process_and_cpu_settings_need_a_cpu():
    environment = {name: value for name, value in os.environ.items() if name != "JAX_NUM_CPU_DEVICES"}

    def run(*words):
        return subprocess.check_output(
            [sys.executable, "-c", HOST, *words], env=environment, text=True
        ).split()

    assert run("load", trained(usual())) == []
    assert run("cpu") == ["True", "True"]
    assert run("cuda") == ["False", "True"]
