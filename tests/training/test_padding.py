"""`train.packing`: bounds that every batch keeps, and steps that give what padded ones do."""

import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtl_jax.config import override
from mtl_jax.data.batches import buckets
from mtl_jax.data.batches.groups import Layout
from mtl_jax.data.batches.schedule import Schedule, most_tokens
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.layers.packing import at_most, capacity
from mtl_jax.losses import STATISTIC, Regulariser, Term
from mtl_jax.system.devices import Devices
from mtl_jax.tasks import Task
from mtl_jax.training.compiling import compiled_steps
from tests.harness import Harness
from tests.tiny import tiny_config
from tests.training.test_step import PLAIN, assert_close

LADDER = np.array([8, 20, 40])


def schedule_of(lengths, size):
    task = Task("a", "classification", lengths.shape[1] == 2, ("no", "yes"))
    layout, rows = Layout([task]), Rows(np.zeros(0), np.zeros(0), lengths, 0)
    config = tiny_config(train__batch_size=size, train__packing=True)
    return Schedule(config, layout, {"a": rows}, {layout.groups[0].name: LADDER})


@given(st.integers(1, 150), st.integers(1, 2), st.integers(1, 12), st.integers(1, 4))
def test_every_epoch_holds_each_row_once_and_keeps_the_bounds(count, texts, size, parts):
    lengths = np.random.default_rng(count).integers(0, 41, (count, texts))
    schedule = schedule_of(lengths, size)
    (bounds,) = most_tokens((schedule,), parts).values()
    for epoch in range(3):
        steps = [schedule[epoch * schedule.steps_per_epoch + at] for at in range(schedule.steps_per_epoch)]
        assert sorted(row for step in steps for row in step.rows["a"]) == list(range(count))
        for step in steps:
            (length,), rows = step.lengths.values(), step.rows["a"]
            assert len(rows) <= size
            assert lengths[rows].max() <= length
            assert max(lengths[rows[part::parts]].sum() for part in range(parts)) <= bounds[length]


def test_the_bounds_are_tight_and_the_batches_still_change():
    lengths = np.random.default_rng(0).integers(1, 41, (3200, 2))
    schedule = schedule_of(lengths, 32)
    (bounds,), steps = most_tokens((schedule,), 2).values(), [schedule[step] for step in range(200)]
    padded = [length for step in steps[:100] for length in step.lengths.values()]
    assert lengths.sum() / (64 * sum(padded)) < 0.6
    assert lengths.sum() / (2 * sum(map(bounds.get, padded))) > 0.95
    assert len({frozenset(step.rows["a"]) for step in steps}) == 200


def moves(harness, loader, step, unbounded):
    """What one step does on two devices, from the first state."""
    steps, inputs = compiled_steps(harness.trainer, Devices.local(2)), loader[step]
    if unbounded:
        inputs = inputs._replace(batches={g: own._replace(buckets=None) for g, own in inputs.batches.items()})
    first = steps.on_host(state := steps.start(loader.seed, harness.setup.initial_params()))[0]
    steps.compile(state, [inputs])
    state, report = steps(state, inputs)
    return jax.tree.map(np.subtract, steps.on_host(state)[0].params, first.params), report.values


@pytest.mark.parametrize(
    ("method", "tasks", "settings"),
    [
        ("BD", ("books", "kitchen"), {"train.schedule": "sampled"}),
        ("htan", ("books", "kitchen", "brands"), {"train.perturbation": 0.3}),
        pytest.param("ACE", ("books", "kitchen"), {"auxiliary.tasks": "parse"}, marks=pytest.mark.long),
        pytest.param(
            "A",
            ("books", "kitchen"),
            {"train.balancer": "pcgrad", "auxiliary.tasks": "pos"},
            marks=pytest.mark.long,
        ),
        pytest.param("shared-private", ("similarity",), {"train.accumulate": 2}, marks=pytest.mark.long),
    ],
)
def test_a_step_is_that_of_the_padded_batches(method, tasks, settings, monkeypatch):
    monkeypatch.setattr(buckets, "_WORTH_COMPILING", 0)
    settings = settings | {"data.buckets": 2, "train.joint_rows": False, "train.max_steps": 40}
    harness = Harness(override(tiny_config(method, tasks, **PLAIN), settings))
    (loader,) = harness.setup.data_loaders(2, on_cpu=True)
    by_length = sorted(range(20, 40), key=lambda step: loader[step].tokens)
    batch = next(iter(loader[by_length[0]].batches.values()))
    with at_most(batch.buckets.tokens[0], mask := batch.mask[0, 0, 0, ..., : batch.buckets.lengths[0]]):
        assert capacity(mask)
    several = len(loader[0].tasks) > 1
    assert len(batch.buckets.lengths) == 1 + several
    for step in (by_length[0], by_length[-1])[: 1 + several]:
        assert_close(moves(harness, loader, step, False), moves(harness, loader, step, True))


def test_tasks_take_turns_in_one_compiled_step_on_a_cpu_alone(monkeypatch):
    monkeypatch.setattr(buckets, "_WORTH_COMPILING", 0)
    (loader,) = Harness(tiny_config(data__buckets=3, train__schedule="all")).setup.data_loaders(1)
    on_cpu = dataclasses.replace(loader, on_cpu=True)
    assert len({loader[step].shape for step in range(12)}) > 1
    assert len({on_cpu[step].shape for step in range(12)}) == 1
    assert all(batch.buckets is None for batch in loader[0].batches.values())


def test_independent_models_share_their_compiled_steps():
    setup = Harness(tiny_config("single-stack", ("books", "kitchen", "brands"))).setup
    books, kitchen, _ = loaders = setup.data_loaders(1)
    alone = [list(most_tokens((loader.schedule,), 1).values()) for loader in loaders]
    assert alone[0] != alone[1]
    assert books[0].shape == kitchen[0].shape


@dataclasses.dataclass(frozen=True)
class ByPosition(Regulariser):
    def terms(self, params, state, batch, output):
        return {STATISTIC + "rows": Term(batch.mask.sum(0) * 1.0)}


@dataclasses.dataclass(frozen=True)
class Unmasking(Regulariser):
    def prepare(self, model, forward, batch, clock):
        return batch._replace(mask=jax.numpy.ones_like(batch.mask))


@pytest.mark.long
@pytest.mark.parametrize(("regulariser", "schedule"), [(ByPosition, "all"), (Unmasking, "sampled")])
def test_a_regulariser_may_rely_on_the_padding(regulariser, schedule, monkeypatch):
    monkeypatch.setattr(buckets, "_WORTH_COMPILING", 0)
    harness = Harness(tiny_config(**PLAIN | {"train__schedule": schedule, "data__buckets": 2}))
    harness.trainer = dataclasses.replace(harness.trainer, regularisers=(("mine", regulariser()),))
    (loader,) = harness.setup.data_loaders(2, on_cpu=True)
    assert_close(moves(harness, loader, 0, False), moves(harness, loader, 0, True))
