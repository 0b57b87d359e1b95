"""The meta step, against finite differences and NumPy loops, and the episodes that it is given."""

import collections
import dataclasses
import itertools

import jax
import numpy as np
import pytest

from mtl_jax.errors import UserError
from mtl_jax.experiment.setup import Setup, trainer_of
from mtl_jax.system.devices import Devices, to_host
from tests.harness import Harness
from tests.tiny import tiny_config
from tests.training.test_step import PLAIN, assert_close, change, same

RATE, INNER_RATE = PLAIN["train__learning_rate"], 0.2


def meta_config(algorithm, method="hard", tasks=("books", "kitchen"), episodes=3, steps=2, **overrides):
    options = {"tasks_per_step": episodes, "inner_steps": steps, "inner_rate": INNER_RATE}
    settings = PLAIN | {f"options__{algorithm}__{key}": value for key, value in options.items()}
    settings |= {"train__algorithm": algorithm, "train__schedule": "auto"}
    return tiny_config(method, tasks, **settings | overrides)


def in_float64(harness):
    """The setup of the same run, with products in a type that no config offers."""
    spec = harness.setup.spec
    model = spec.config.model.model_copy(update={"dtype": "float64"})
    spec = dataclasses.replace(spec, config=spec.config.model_copy(update={"model": model}))
    return Setup(harness.setup.corpus, spec)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        pytest.param("hard", {}, id="bilstm"),
        pytest.param("hard", {"model__block": "attention", "model__attention_heads": 2}, id="transformer"),
        pytest.param("htan-gauss", {"htan__learning_rate": RATE}, id="htan", marks=pytest.mark.long),
        pytest.param("BCD", {}, id="towers", marks=pytest.mark.long),
        pytest.param(
            "hard", {"model__block": "attention", "model__remat": True}, id="remat", marks=pytest.mark.long
        ),
    ],
)
def test_mamls_gradient_equals_finite_differences_of_the_meta_objective(method, settings):
    """On four devices, and with dropout, which the way back must draw as the way there did."""
    harness = Harness(meta_config("maml", method, model__dropout=0.2, **settings))
    setup, devices, random = in_float64(harness), Devices.local(4), np.random.default_rng(0)
    inputs = harness.setup.data_loaders(4)[0][0]
    state = harness.random_state._replace(balancer={"weights": np.ones(2)})
    state = jax.tree.map(np.float64, state)
    step = devices.spread(trainer_of(setup.spec.stages[0], harness.config).step)

    def take(params):
        """The losses on the fresh batches after adaptation, and the parameters after the step."""
        with jax.enable_x64():
            after, report = to_host(step(state._replace(params=params), inputs.replicated, inputs.batches))
        return sum(values["objective"].sum() for values in report.values.values()), after.params

    gradient = jax.tree.map(lambda old, new: (old - new) / RATE, state.params, take(state.params)[1])
    leaves, structure = jax.tree.flatten(state.params)
    slopes = []
    for at, (path, own) in enumerate(jax.tree.leaves_with_path(gradient)):
        direction = random.normal(size=own.shape)
        above, below = (
            take(structure.unflatten([*leaves[:at], leaves[at] + size * direction, *leaves[at + 1 :]]))[0]
            for size in (1e-7, -1e-7)
        )
        slopes.append((own * direction).sum())
        assert slopes[-1] == pytest.approx((above - below) / 2e-7, rel=1e-6, abs=1e-7), path
    assert np.median(np.abs(slopes)) > 1e-3


@pytest.fixture(scope="module")
def slope():
    """The gradient of a task's loss on some of its rows, from the module alone."""
    harness = Harness(meta_config("fomaml", tasks=TASKS))

    def loss(params, batch, name):
        return harness.model.apply({"params": params}, batch, name, method="forward").loss

    gradient = jax.jit(jax.grad(loss), static_argnums=2)
    return lambda params, name, rows: to_host(gradient(params, harness.one_batch(name, rows, size=14), name))


def plus(tree, factor, other):
    return jax.tree.map(lambda a, b: a + factor * b, tree, other)


TASKS, WEIGHTS = ("books", "kitchen", "stars"), {"books": 1, "kitchen": 2, "stars": 1}


@pytest.mark.parametrize("algorithm", ["fomaml", "reptile"])
def test_first_order_steps_equal_a_numpy_loop(algorithm, slope):
    """On four devices and two accumulated batches, in steps that draw a task twice or a group not at all."""
    settings = {"train__batch_size": 7, "train__accumulate": 2, "tasks__kitchen__weight": 2}
    harness = Harness(meta_config(algorithm, tasks=TASKS, train__scale_losses=False, **settings))
    schedule, states = harness.setup.data_loaders(1)[0].schedule, list(harness.states(5, devices=4))
    assert any(len(set(tasks)) < len(tasks) for _, tasks in states)
    assert {"stars" in tasks for _, tasks in states[1:]} == {True, False}
    for step, ((before, _), (after, _)) in enumerate(itertools.pairwise(states)):
        start = expected = harness.by_name(before.params)
        episodes = [(name, episode) for name, own in schedule[step].rows.items() for episode in own]
        for name, batches in episodes:
            adapted = start
            if algorithm == "fomaml":
                for rows in batches[:2]:
                    adapted = plus(adapted, -INNER_RATE, slope(adapted, name, rows))
                expected = plus(expected, -RATE * WEIGHTS[name], slope(adapted, name, batches[2]))
            else:
                for rows in batches:
                    adapted = plus(adapted, -INNER_RATE * WEIGHTS[name], slope(adapted, name, rows))
                expected = plus(expected, RATE / INNER_RATE / len(episodes), plus(adapted, -1, start))
        assert_close(plus(harness.by_name(after.params), -1, start), plus(expected, -1, start))


@pytest.mark.long
@pytest.mark.parametrize(
    ("algorithm", "method"), [("maml", "htan-spd"), ("fomaml", "BCE"), ("reptile", "DE")]
)
def test_one_and_four_devices_take_the_same_steps(algorithm, method):
    config = meta_config(algorithm, method, train__perturbation=0.3, auxiliary__tasks="pos")
    (one, one_state), (four, four_state) = change(config, 3), change(config, 3, devices=4)
    assert one["embedding"].any()
    assert_close(four, one)
    assert not same(one_state.regularisers, next(Harness(config).states(0))[0].regularisers)
    for name, learned in (("adversarial", lambda own: own), ("spd-distance", lambda own: own["metric"])):
        if name in one_state.regularisers:
            assert_close(learned(four_state.regularisers[name]), learned(one_state.regularisers[name]))


@pytest.mark.long
def test_a_task_that_a_step_did_not_draw_is_not_moved():
    settings = {"train__optimizer": "adam", "train__learning_rate": 0.01, "train__weight_decay": 0.1}
    harness = Harness(meta_config("reptile", "C", TASKS, episodes=2, **settings))
    states = list(harness.states(8))
    for (before, _), (after, drawn) in itertools.pairwise(states):
        old, new = (harness.by_name(state.params)["tasks"] for state in (before, after))
        assert {name for name in TASKS if not same(old[name], new[name])} == set(drawn)


def test_episodes_are_drawn_by_size_and_no_row_is_in_one_twice(monkeypatch):
    monkeypatch.setattr("mtl_jax.data.batches.buckets._WORTH_COMPILING", 0)
    sizes = {"books": 600, "kitchen": 200, "stars": 10}
    harness = Harness(meta_config("maml", tasks=TASKS, episodes=2, data__buckets=3, train__batch_size=4))
    harness.setup.training_rows = rows = {
        name: harness.setup.spec.preprocessor.encode(harness.layout.tasks[name], own.take(range(sizes[name])))
        for name, own in harness.setup.corpus.split("train").items()
    }
    schedule, drawn, lengths = harness.setup.data_loaders(1)[0].schedule, collections.defaultdict(list), set()
    for step in map(schedule.__getitem__, range(schedule.steps_per_epoch)):
        assert sum(map(len, step.rows.values())) == 2
        lengths.add(tuple(step.lengths.values()))
        for name, episodes in step.rows.items():
            assert rows[name].longest[episodes].max() <= step.lengths[harness.layout.group_of[name].name]
            assert all(len(np.unique(episode)) == episode.size for episode in episodes)
            drawn[name] += list(episodes)
    assert {name: np.shape(own) for name, own in drawn.items()} == {
        "books": (50, 3, 4),
        "kitchen": (17, 3, 4),
        "stars": (1, 3, 3),  # Too few rows for batches of 4.
    }
    assert len(np.unique(drawn["books"])) == 600
    assert 1 < len(lengths) <= 3


def test_a_task_too_small_for_an_episode_is_refused():
    with pytest.raises(
        UserError, match=r"needs 601 batches, and books has only 600.*options\.maml\.inner_steps"
    ):
        Harness(meta_config("maml", steps=600)).setup.data_loaders(1)
