"""A task's `rate` and `shares_head`, the batch for each device, and optimisers by name."""

import collections

import jax
import numpy as np
import optax
import pytest

import mtl_jax
from mtl_jax.config import TrainConfig
from mtl_jax.errors import UserError
from mtl_jax.experiment.resolve import resolve
from mtl_jax.experiment.setup import Setup
from mtl_jax.training.optimizer import learning_rates
from mtl_jax.training.optimizers import OPTIMIZERS, check_optimizer
from tests.tiny import tiny_config

THREE = ("books", "kitchen", "stars")


@pytest.mark.parametrize(
    ("rates", "wanted"),
    [
        ({"books": 0.7}, {"books": 0.7}),
        ({"books": 1, "kitchen": 2, "stars": 5}, {"books": 1 / 8, "stars": 5 / 8}),
    ],
)
def test_a_rate_is_a_share_of_the_steps(rates, wanted):
    config = tiny_config(tasks=THREE, **{f"tasks__{name}__rate": rate for name, rate in rates.items()})
    resolved = resolve(config, on_cpu=True)
    schedule = Setup.fresh(resolved.config, resolved.corpus).data_loaders(1)[0].schedule
    counts = collections.Counter(
        name for step in range(schedule.steps_per_epoch) for name in schedule[step].rows
    )
    assert {name: counts[name] / counts.total() for name in wanted} == pytest.approx(wanted, abs=0.01)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"tasks__books__rate": 1}, "leaves no steps"),
        ({"tasks__books__rate": 0.5, "train__schedule": "all"}, "holds all tasks"),
        ({"tasks__books__shares_head": "kitchn"}, "Did you mean 'kitchen'"),
        ({"tasks__books__shares_head": "stars"}, "differ in kind"),
        (
            {"tasks__books__shares_head": "kitchen", "tasks__kitchen__shares_head": "books"},
            "another's head itself",
        ),
        ({"tasks__books__shares_head": "kitchen", "method": "C"}, "one head already"),
        (
            {"train__optimizer": "lion", "train__optimizer_options": {"beta": 0.5}},
            "unexpected keyword argument 'beta'",
        ),
    ],
)
def test_what_cannot_be_followed_is_refused(changes, said):
    with pytest.raises(UserError, match=said):
        resolve(tiny_config(tasks=THREE, **changes), on_cpu=True)


def test_a_task_without_any_weight_is_answered_by_the_head_that_another_trains(tmp_path):
    changes = {"tasks__books__shares_head": "kitchen", "tasks__books__weight": 0, "train__max_steps": 300}
    results = mtl_jax.train(tiny_config(**changes, train__learning_rate=3e-2), tmp_path, devices=1)
    model = mtl_jax.load(tmp_path)
    (answer,) = model.predict_all(["it is great"])
    assert answer["books"] == answer["kitchen"]
    assert "tasks" not in model.variables["params"]
    assert results["test"]["books"]["accuracy"] > 0.6


def test_a_run_keeps_the_batch_that_its_first_devices_gave():
    config = tiny_config(train__batch_size_per_device=3)
    first = resolve(config, on_cpu=True, devices=8).config
    assert (
        first.train.batch_size
        == resolve(config, on_cpu=True, devices=2, stored=first).config.train.batch_size
        == 24
    )


@pytest.mark.parametrize("name", list(OPTIMIZERS))
def test_each_named_optimiser_takes_a_traced_rate(name):
    assert check_optimizer(TrainConfig(optimizer=name)) is None


def test_a_named_optimiser_equals_optax_with_the_config_s_schedule_and_clipping(tmp_path):
    named = tiny_config(
        train__optimizer="rmsprop", train__optimizer_options={"decay": 0.8}, train__clip_norm=0.05
    )
    rates = jax.numpy.asarray(learning_rates(named.train, 12))
    by_hand = optax.chain(optax.clip_by_global_norm(0.05), optax.rmsprop(lambda step: rates[step], decay=0.8))
    mtl_jax.train(named, tmp_path / "named", devices=1)
    mtl_jax.train(tiny_config(), tmp_path / "by hand", devices=1, optimizer=by_hand)
    both = (mtl_jax.load(tmp_path / name).variables for name in ("named", "by hand"))
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-5), *both)
