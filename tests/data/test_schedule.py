import collections
import itertools

import numpy as np
import pytest

from mtl_jax.config import load_config
from mtl_jax.data.batches.buckets import best_shapes, choose_buckets
from mtl_jax.data.batches.groups import Layout
from mtl_jax.data.batches.schedule import Schedule, apportion
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.tasks import Task

SIZES = {"large": 6400, "small": 390, "scores": 1600}
TASKS = {name: Task(name, "regression" if name == "scores" else "classification") for name in SIZES}
ROWS = {
    name: Rows(
        np.zeros(0), np.zeros(0), np.random.default_rng(size).geometric(0.02, (size, 1)).clip(max=256), 0
    )
    for name, size in SIZES.items()
}


def schedule(**changes):
    config = load_config(
        None, {"data.buckets": 6} | {f"train.{key}": value for key, value in changes.items()}
    )
    return Schedule(config, Layout(TASKS.values()), ROWS, choose_buckets(config, TASKS, ROWS))


def epoch(planned, number=0):
    return [planned[number * planned.steps_per_epoch + at] for at in range(planned.steps_per_epoch)]


def test_an_epoch_holds_every_row_once_in_a_new_order():
    planned = schedule(schedule="sampled")
    orders = [
        np.concatenate([s.rows["large"] for s in epoch(planned, n) if "large" in s.rows]) for n in (0, 1)
    ]
    assert all(sorted(order) == list(range(6400)) for order in orders)
    assert not np.array_equal(*orders)


@pytest.mark.parametrize("kind", ["sampled", "all"])
def test_rows_fit_a_few_shapes_with_little_padding(kind):
    steps, layout = epoch(schedule(schedule=kind)), Layout(TASKS.values())
    real = padded = 0
    for step in steps:
        assert len(step.rows) == (3 if kind == "all" else 1)
        for name, rows in step.rows.items():
            length = step.lengths[layout.group_of[name].name]
            assert ROWS[name].longest[rows].max() <= length
            real, padded = real + ROWS[name].longest[rows].sum(), padded + 32 * length
    assert 2 < len({tuple(sorted(step.lengths.items())) for step in steps}) <= (6 if kind == "all" else 12)
    shuffled = ROWS["large"].longest.reshape(-1, 32)  # Each batch padded to its own longest row.
    assert real / padded > 2 * shuffled.mean() / shuffled.max(1).mean()


def test_temperature_flattens_the_shares_of_the_tasks():
    counts = collections.Counter(
        name for step in epoch(schedule(schedule="sampled", temperature=2)) for name in step.rows
    )
    assert counts.total() == 263
    assert counts["large"] / counts["scores"] == pytest.approx(2, abs=0.05)


def test_a_step_does_not_depend_on_the_steps_asked_for_before():
    walked = schedule(schedule="all")
    last = [walked[step] for step in range(200)][-1]
    assert all(
        np.array_equal(rows, last.rows[name]) for name, rows in schedule(schedule="all")[199].rows.items()
    )


def test_the_chosen_shapes_pad_least():
    needs = np.sort(np.random.default_rng(0).integers(1, 40, 25)) * 4

    def padding(lengths):
        return np.array(lengths)[np.searchsorted(lengths, needs)].sum()

    best = min(padding([*cut, needs[-1]]) for cut in itertools.combinations(np.unique(needs)[:-1], 2))
    assert padding(best_shapes(needs[:, None], np.array([10_000]), 3)[-1][1][:, 0]) == best


def test_apportioning_leaves_no_task_out():
    assert apportion(10, np.array([1000, 1, 1])) == [8, 1, 1]
