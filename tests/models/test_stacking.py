"""Tasks share a compiled step, and neither the model nor a checkpoint shows it."""

import jax
import numpy as np
import pytest

import mtl_jax
from mtl_jax.config import TaskConfig
from mtl_jax.data.batches.groups import Layout
from mtl_jax.runs.export import export
from mtl_jax.system.devices import Devices
from mtl_jax.tasks import Task
from mtl_jax.training.compiling import compiled_steps
from tests.harness import Harness
from tests.runs.helpers import PLAIN, assert_identical, checkpoints, interrupt
from tests.tiny import tiny_config

ODD = {"a/b": 2, "..": 40, "é 100%": 5, "tasks": 3}  # Each name with its number of classes.


def with_classes(config, folder, sizes):
    tasks = {}
    for number, (name, size) in enumerate(sizes.items()):
        rows = "".join(f"w{n % size} v{n} u{number},c{n % size}\n" for n in range(200))
        (folder / f"{number}.csv").write_text("text,label\n" + rows)
        tasks[name] = TaskConfig(path=str(folder / f"{number}.csv"))
    return config.model_copy(update={"tasks": tasks})


def test_heads_are_stacked_only_with_those_of_a_like_size():
    sizes = {f"binary {n}": 2 for n in range(20)} | {"few": 30, "many": 10_000}
    layout = Layout(Task(name, "classification", labels=("",) * size) for name, size in sizes.items())
    assert [(group.size, max(group.classes)) for group in layout.groups] == [(21, 30), (1, 10_000)]


@pytest.mark.parametrize("method", ["hard", "C", "htan-gauss", "cross-stitch", "mmoe"])
def test_a_stacked_step_is_the_gradient_of_the_module_called_by_name(method, tmp_path):
    settings = {"train__schedule": "all", "train__clip_norm": None, "train__warmup": 0, "htan__weight": 0}
    config = tiny_config(method, **PLAIN, **settings, htan__learning_rate=0.3)
    harness = Harness(with_classes(config, tmp_path, ODD))
    (before, _), (after, _) = harness.states(1)
    before, after = harness.by_name(before.params), harness.by_name(after.params)
    rows = harness.setup.data_loaders(1)[0].schedule[0].rows

    def loss(params):
        batches = {name: harness.one_batch(name, rows[name], size=16, length=4) for name in ODD}
        return sum(harness.model.apply({"params": params}, batches[n], n, method="forward").loss for n in ODD)

    wanted = jax.tree.map(lambda old, slope: old - 0.3 * slope, before, jax.jit(jax.grad(loss))(before))
    jax.tree.map(lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=2e-6), after, wanted)


def test_a_balancer_sees_the_same_gradients_however_the_tasks_are_grouped(tmp_path, monkeypatch):
    config = with_classes(tiny_config(train__balancer="mgda", **PLAIN), tmp_path, ODD)
    apart = Harness(config)
    monkeypatch.setattr("mtl_jax.data.batches.groups._FEW_LABELS", 64)
    together = Harness(config)
    assert [[group.indices for group in own.layout.groups] for own in (apart, together)] == [
        [(0, 2, 3), (1,)],
        [(0, 1, 2, 3)],
    ]
    moved = []
    for harness in (apart, together):
        params = harness.stack.stack(apart.random_params, harness.layout.names)
        devices, inputs = Devices.local(1), harness.setup.data_loaders(1)[0][0]
        state = devices.replicate(harness.random_state._replace(params=params))
        state, _ = devices.spread(harness.trainer.step)(state, inputs.replicated, inputs.batches)
        moved.append(harness.by_name(jax.device_get(state.params)))
    jax.tree.map(lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=1e-5), *moved)


def test_a_checkpoint_holds_each_head_under_its_name_at_its_own_size_and_resumes_exactly(tmp_path):
    config = with_classes(tiny_config(), tmp_path, ODD)
    results = mtl_jax.train(config, tmp_path / "whole")
    _, params, state = checkpoints(tmp_path / "whole").latest()
    for name, size in ODD.items():
        assert params["tasks"][name]["head"]["kernel"].shape == (16, size)
        assert state[f"optimizer-tasks-{name}-head-mu-kernel"].shape == (16, size)
    assert results["train"]["parameters"] == sum(leaf.size for leaf in jax.tree.leaves(params))

    interrupt(config, tmp_path / "parts", 5)
    mtl_jax.train(config, tmp_path / "parts")
    assert_identical(tmp_path / "parts", tmp_path / "whole")
    export(tmp_path / "whole", tmp_path / "export")
    ours, theirs = (mtl_jax.load(tmp_path / name).predict("a/b", ["w1 v3"]) for name in ("export", "whole"))
    assert ours == theirs


def test_tasks_with_different_numbers_of_classes_compile_once(tmp_path):
    sizes = {f"task {size}": size for size in range(2, 14)}
    harness = Harness(with_classes(tiny_config(train__max_steps=60), tmp_path, sizes))
    assert len({task for _, tasks in harness.states(60) for task in tasks}) == 12
    assert len(compiled_steps(harness.trainer, Devices.local(1)).executables) == 1
