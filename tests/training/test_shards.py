"""The optimiser split over devices. `test_step.py` shows that its gradients have the right scale."""

import jax
import numpy as np
import pytest

import mtl_jax
from mtl_jax.system.devices import Devices
from mtl_jax.training.compiling import compiled_steps
from tests.harness import Harness
from tests.runs.helpers import interrupt, last_state
from tests.tiny import tiny_config
from tests.training.test_step import assert_close, same

# Three devices divide few of its arrays, and every step is clipped.
CONFIG = tiny_config(
    "D",
    model__hidden_size=5,
    model__embedding_size=7,
    model__dropout=0,
    train__batch_size=12,
    train__weight_decay=0.1,
    train__clip_norm=0.01,
    train__max_steps=6,
)


def test_a_device_holds_its_share_of_the_moments_and_nothing_is_lost():
    harness = Harness(CONFIG)
    steps, whole = compiled_steps(harness.trainer, Devices.local(3)), harness.random_state
    placed = steps.place(whole)
    held, total = (
        sum(size(leaf) for own in state.optimizer.values() for leaf in jax.tree.leaves((own.mu, own.nu)))
        for state, size in ((placed, lambda leaf: leaf.addressable_data(0).size), (whole, np.size))
    )
    assert total / 3 <= held < total / 2.7
    assert same(steps.on_host(placed)[0], whole)


def test_three_devices_take_the_steps_of_one_and_never_sum_a_whole_gradient():
    harness = Harness(CONFIG)
    (*_, (one, _)), (*_, (three, _)) = harness.states(6), harness.states(6, devices=3)
    assert_close(three.params, one.params)
    for ours, theirs in zip(*map(jax.tree.leaves, (three.optimizer, one.optimizer)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.abs(theirs).max())
    (step,) = compiled_steps(harness.trainer, Devices.local(3)).executables.values()
    summed = [
        line.partition(" all-reduce(")[0] for line in step.as_text().splitlines() if " all-reduce(" in line
    ]
    assert " reduce-scatter(" in step.as_text()
    assert not any(",20]" in shapes for shapes in summed)  # The width of an LSTM's matrices.


@pytest.mark.long
@pytest.mark.parametrize(("before", "after"), [(3, 3), (3, 1), (1, 3)])
def test_a_checkpoint_resumes_on_any_number_of_devices(before, after, tmp_path):
    mtl_jax.train(CONFIG, tmp_path / "whole", devices=3)
    interrupt(CONFIG, tmp_path / "parts", 3, devices=before)
    assert mtl_jax.train(CONFIG, tmp_path / "parts", devices=after)["train"]["resumed_from"] == 3
    whole, parts = (last_state(tmp_path / name)[1] for name in ("whole", "parts"))
    assert_close(parts, whole)
    assert before != after or same(parts, whole)
