import itertools
import re

import jax
import numpy as np
import optax
import pytest

import mtl_jax
from mtl_jax.config import TaskConfig, TrainConfig
from mtl_jax.errors import UserError
from mtl_jax.losses.anchor import anchor_penalty
from mtl_jax.runs.checkpoints import Checkpoints
from mtl_jax.runs.storage import open_store
from mtl_jax.system.devices import Devices, to_host
from mtl_jax.training import balancers
from mtl_jax.training.balancers import Weights
from mtl_jax.training.compiling import compiled_steps
from mtl_jax.training.optimizer import learning_rates
from tests.harness import Harness
from tests.runs.helpers import interrupt, without_speed
from tests.tiny import tiny_config

# Under plain descent a step is the gradient itself, where Adam would hide a wrong scale.
PLAIN = {
    "model__dropout": 0,
    "train__optimizer": "sgd",
    "train__clip_norm": None,
    "train__learning_rate": 0.5,
    "train__warmup": 0,
    "train__decay": "none",
    "train__schedule": "all",
    "train__batch_size": 14,  # Four devices get 4, 4, 3 and 3 rows.
}


def change(config, steps=1, devices=1):
    states = [state for state, _ in Harness(config).states(steps, devices)]
    return jax.tree.map(np.subtract, states[-1].params, states[0].params), states[-1]


def assert_close(got, expected):
    for (path, ours), theirs in zip(jax.tree.leaves_with_path(got), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-6, rtol=2e-3, err_msg=str(path))


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        pytest.param("ABCDE", {}, marks=pytest.mark.long),
        pytest.param("E", {"adversarial__form": "fitted"}, marks=pytest.mark.long),
        ("htan-spd", {}),
    ],
)
def test_one_and_four_devices_give_the_same_gradients(method, settings):
    config = tiny_config(method, train__perturbation=0.3, **PLAIN, **settings)
    (one, one_state), (four, four_state) = change(config, 3), change(config, 3, devices=4)
    # The task embeddings are the generators' inputs, and wait behind their readouts, which start at 0.
    parts = [part for name, part in one.items() if name != "tasks/0/activation"]
    assert all(any(np.any(leaf) for leaf in jax.tree.leaves(part)) for part in parts)
    assert_close(four, one)
    four_learned, one_learned = (
        state.regularisers["spd-distance"]["metric"]
        if method == "htan-spd"
        else state.regularisers["adversarial"]
        for state in (four_state, one_state)
    )
    assert_close(four_learned, one_learned)


@pytest.mark.long
@pytest.mark.parametrize("balancer", ["uncertainty", "dwa", "gradnorm", "mgda", "pcgrad", "cagrad", "famo"])
def test_one_and_four_devices_agree_under_each_balancer(balancer):
    options = {"train__balancer_options": {"window": 1}} if balancer == "dwa" else {}
    config = tiny_config(train__balancer=balancer, model__causal=True, **options, **PLAIN)
    (one, one_state), (four, four_state) = change(config, 4), change(config, 4, devices=4)
    assert_close(four, one)
    assert_close(four_state.balancer, one_state.balancer)


def test_the_step_is_the_gradient_of_the_weighted_losses_however_it_is_accumulated():
    settings = PLAIN | {"train__batch_size": 7, "train__accumulate": 2, "tasks__kitchen__weight": 3}
    harness = Harness(tiny_config("D", **settings))
    (before, _), (after, _) = harness.states(1, devices=2)
    rows = harness.setup.data_loaders(1)[0].schedule[0].rows

    def loss(params):
        total = 0
        for name, weight in (("books", 1), ("kitchen", 3)):
            terms = harness.values(harness.by_name(params), *harness.batch([name], rows[name], size=14))
            total += weight * terms["task"][0] + 0.1 * terms["orthogonality"][0]
        return total

    expected = jax.tree.map(lambda gradient: -0.5 * gradient, jax.jit(jax.grad(loss))(before.params))
    assert_close(jax.tree.map(np.subtract, after.params, before.params), expected)


@pytest.mark.long
def test_per_task_gradients_add_up_to_the_joint_one():
    """GradNorm's first weights are 1, so its path through the step must give what the plain sum gives."""
    settings = PLAIN | {"auxiliary__tasks": "pos"}
    tasks = ("books", "kitchen", "stars")
    joint, _ = change(tiny_config("AC", tasks, **settings))
    assert_close(change(tiny_config("AC", tasks, train__balancer="gradnorm", **settings))[0], joint)


def test_a_balancer_weighs_a_task_together_with_its_regularisers_terms(monkeypatch):
    half = jax.numpy.full(2, 0.5)
    halves = balancers.get_balancer("fixed", {})._replace(
        update=lambda state, *_: (Weights(half, half), state), weights=lambda _: half
    )
    monkeypatch.setitem(balancers.BALANCERS._entries, "halves", lambda: halves)
    settings = PLAIN | {"orthogonality__weight": 10}
    whole, _ = change(tiny_config("D", **settings))
    halved, _ = change(tiny_config("D", train__balancer="halves", **settings))
    assert_close(halved, optax.tree.scale(0.5, whole))


def test_what_sat_a_step_out_is_not_moved():
    harness = Harness(tiny_config("D", train__weight_decay=0.1))
    states = list(harness.states(8))
    assert {tasks[0] for _, tasks in states[1:]} == {"books", "kitchen"}
    kettle = harness.setup.spec.tokenizer.backend.token_to_id("kettle")
    for (before, _), (after, (task,)) in itertools.pairwise(states):
        busy = harness.layout.indices[task]
        for part in ("tasks/0/tower", "tasks/0/head"):
            old, new = (
                jax.tree.leaves((state.params[part], state.optimizer[part])) for state in (before, after)
            )
            assert all(np.array_equal(a[1 - busy], b[1 - busy]) for a, b in zip(old, new, strict=True))
            assert not any(np.array_equal(a[busy], b[busy]) for a, b in zip(old, new, strict=True))
        if task == "books":
            np.testing.assert_array_equal(
                before.params["embedding"][kettle], after.params["embedding"][kettle]
            )


def test_the_optimizer_equals_optax_adamw_with_clipping():
    harness = Harness(tiny_config(train__weight_decay=0.1, train__clip_norm=2.0))
    ours, params = harness.trainer.optimizer, {"encoder": harness.random_params["encoder"]}
    theirs = optax.chain(
        optax.clip_by_global_norm(2.0),
        optax.adamw(0.01, weight_decay=0.1, mask=jax.tree.map(lambda leaf: leaf.ndim == 2, params)),
    )

    @jax.jit
    def both(params):
        expected, state, their_state = params, ours.init(params), theirs.init(params)
        for scale in (1.0, -0.01, 0.1):
            gradient = jax.tree.map(lambda leaf, scale=scale: scale * jax.numpy.sin(7 * leaf), expected)
            params, state = ours.update(params, state, {"encoder": None}, gradient, 0.01)
            updates, their_state = theirs.update(gradient, their_state, expected)
            expected = optax.apply_updates(expected, updates)
        return params, expected

    assert_close(*both(params))


def test_frozen_vectors_do_not_move():
    moved, state = change(tiny_config(model__train_vectors=False))
    assert not moved["embedding"].any()
    assert "embedding" not in state.optimizer
    assert moved["encoder"]["block_0"]["forward_input"].any()


def test_the_learning_rate_warms_up_and_decays():
    rates = learning_rates(TrainConfig(learning_rate=1, warmup=0.1), 100)
    assert np.all(np.diff(rates[:11]) > 0)
    assert rates[10] == 1
    np.testing.assert_allclose(np.diff(rates[10:]), -0.95 / 90, atol=2e-7)


def test_compilations_do_not_grow_with_the_number_of_tasks():
    tasks = {f"task {n}": TaskConfig(dataset="synthetic/books") for n in range(12)}
    harness = Harness(
        tiny_config(train__max_steps=60, train__joint_rows=False).model_copy(update={"tasks": tasks})
    )
    assert len({task for _, tasks in harness.states(60) for task in tasks}) == 12
    assert len(compiled_steps(harness.trainer, Devices.local(1)).executables) == 1


def test_a_step_does_not_copy_the_other_tasks_rows():
    """That would cost time in proportion to the number of tasks."""
    tasks = {f"task {n}": TaskConfig(dataset="synthetic/books") for n in range(11)}
    harness = Harness(tiny_config("C", train__joint_rows=False).model_copy(update={"tasks": tasks}))
    list(harness.states(1))
    (step,) = compiled_steps(harness.trainer, Devices.local(1)).executables.values()
    assert re.search(r"f32\[11,[\d,]+\]\S* parameter\(", step.as_text())
    assert not re.search(r"f32\[11,[\d,]+\]\S* copy\(", step.as_text())


@pytest.mark.parametrize("schedule", ["sampled", "jmt"])
def test_a_balancer_that_needs_every_task_is_refused_under_other_schedules(schedule, tmp_path):
    with pytest.raises(UserError, match="compares all tasks in each step"):
        mtl_jax.train(tiny_config("A", train__balancer="pcgrad", train__schedule=schedule), tmp_path)


JMT = {
    "train__schedule": "jmt",
    "train__batch_size": 200,
    "auxiliary__tasks": "pos,parse",
    "train__max_steps": 16,
}


@pytest.mark.long
def test_jmt_moves_only_its_stage_and_anchors_the_levels_below():
    harness = Harness(tiny_config("A", **JMT))
    states = list(harness.states(7))
    assert [tasks[0] for _, tasks in states[1:7]] == ["pos"] * 3 + ["parse"] * 3
    moved = {name for name, part in states[3][0].params.items() if not same(part, states[0][0].params[name])}
    assert moved == {"embedding", "marks", "shapes", "shared_1", "tasks/2/head"}
    assert same(states[3][0].params["tasks/2/head"], states[7][0].params["tasks/2/head"])

    def held(task):
        return set(harness.trainer.algorithm.held(harness.stack, harness.layout.tasks[task].level)) - {
            "marks",
            "shapes",
        }

    assert held("pos") == {"embedding"}
    assert held("parse") == {"embedding", "shared_1", "shared_2"}
    assert held("books") == {"embedding", "shared_1", "shared_2", "shared_3"}
    params, before = states[3][0].params, states[0][0].params
    squares = sum(((params["shared_1"][name] - old) ** 2).sum() for name, old in before["shared_1"].items())
    assert anchor_penalty(params, {"shared_1": before["shared_1"]}, 0.5) == pytest.approx(0.5 * squares)


def test_jmt_pulls_a_held_level_towards_its_anchor():
    """The anchor is so far away that its pull outweighs the task's gradient."""
    harness, devices = Harness(tiny_config("A", **JMT)), Devices.local(1)
    (before, _), _ = harness.states(1)
    far = before.algorithm | {"anchor": jax.tree.map(lambda p: p + 1e9, before.algorithm["anchor"])}
    state = devices.replicate(before._replace(algorithm=far))
    steps, inputs = compiled_steps(harness.trainer, devices), harness.setup.data_loaders(1)[0][0]
    steps.compile(state, [inputs])
    after, _ = steps(state, inputs)
    moves = to_host(after).params["embedding"] - before.params["embedding"]
    assert moves.min() == 0 < moves.max()


def same(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        pytest.param("ABCDE", {"train__schedule": "all", "train__balancer": "famo"}, marks=pytest.mark.long),
        ("A", JMT),
        ("htan-spd", {"train__balancer": "uncertainty"}),
    ],
)
def test_resuming_is_exact(method, settings, tmp_path):
    config = tiny_config(method, **settings)
    mtl_jax.train(config, tmp_path / "whole", devices=1)
    interrupt(config, tmp_path / "parts", 5, devices=1)
    assert mtl_jax.train(config, tmp_path / "parts", devices=1)["train"]["resumed_from"] == 5
    whole, parts = (
        Checkpoints(open_store(tmp_path / name / "checkpoints")).latest() for name in ("whole", "parts")
    )
    assert same(whole[1:], parts[1:])
    assert without_speed(whole[0]["lines"]) == without_speed(parts[0]["lines"])
    if settings is JMT:
        assert all(line["anchor"] > 0 for line in whole[0]["lines"])
