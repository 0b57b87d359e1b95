"""What is compiled and when, and what keeps the training thread free."""

import dataclasses
import logging
import threading
import time

import jax
import numpy as np
import pytest

from benchmarks.lowering import lowered_for_tpu
from mtl_jax.config import load_config
from mtl_jax.data.batches.buckets import Tiling, choose_buckets
from mtl_jax.data.batches.groups import Layout
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.experiment.run import train
from mtl_jax.layers import splash
from mtl_jax.layers.attention import self_attention
from mtl_jax.runs import logs
from mtl_jax.runs.storage import open_store
from mtl_jax.system import heartbeat, runtime
from mtl_jax.system.devices import Devices
from mtl_jax.system.kernels import Kernels, use_kernels
from mtl_jax.system.places import cache_folder
from mtl_jax.tasks import Task
from mtl_jax.training import compiling, kernel_choice
from mtl_jax.training.callbacks import Callback
from tests.harness import Harness
from tests.tiny import tiny_config


def shapes_of(count, rows, tiling, **settings):
    """The padded length of each compiled shape, for tasks of six groups."""
    forms = [("classification", False, 2), ("classification", False, 70), ("classification", True, 2)]
    forms += [("regression", False, 0), ("regression", True, 0), ("classification", False, 300)]
    tasks = {
        str(n): Task(str(n), *forms[n % 6][:2], tuple(map(str, range(forms[n % 6][2])))) for n in range(count)
    }
    lengths = np.random.default_rng(0).lognormal(3, 0.9, (rows, 1)).clip(1, 500).astype(int)
    encoded = dict.fromkeys(tasks, Rows(np.zeros(0), np.zeros(0), lengths))
    buckets = choose_buckets(load_config(None, settings), tasks, encoded, tiling)
    assert all(lengths.max() <= each[-1] for each in buckets.values())
    return [length for group in Layout(tasks.values()).groups for length in buckets[group.name].tolist()]


def test_a_shape_is_compiled_only_where_it_saves_more_than_it_costs():
    counts = [len(shapes_of(1, 3000, Tiling(), **{"train.max_steps": steps})) for steps in (10, 200, 900)]
    assert 1 == counts[0] < counts[1] < counts[2] < 6


def test_a_hundred_tasks_compile_twelve_shapes():
    assert len(shapes_of(100, 20_000, Tiling())) in (11, 12)


def test_an_accelerator_gets_four_lengths_that_fill_its_tiles():
    assert shapes_of(1, 200_000, Tiling(on_cpu=False)) == [32, 64, 128, 512]
    assert shapes_of(1, 200_000, Tiling(on_cpu=False, limit=500))[-1] == 500
    assert Tiling(on_cpu=False, recurrent=True).lengths(np.array([1, 24, 130])).tolist() == [8, 24, 136]


@pytest.mark.parametrize("settings", [{}, {"train__algorithm": "reptile"}, {"train__schedule": "all"}])
def test_a_host_builds_exactly_its_devices_rows(settings):
    harness = Harness(tiny_config("hard", ("books", "brands"), train__accumulate=2, **settings))
    (whole,) = harness.setup.data_loaders(4)
    mine = dataclasses.replace(whole, local_devices=(1, 3))
    ahead = mine.from_step(0)
    for step, part in zip(range(3), ahead, strict=False):
        expected = whole[step]
        expected = expected._replace(batches=jax.tree.map(lambda array: array[1::2], expected.batches))
        assert jax.tree.all(jax.tree.map(np.array_equal, part, expected))
    ahead.close()


def test_nothing_is_compiled_after_the_first_step(tmp_path, monkeypatch):
    monkeypatch.setattr(compiling, "cores", lambda: 2)
    monkeypatch.setattr("mtl_jax.data.batches.buckets._WORTH_COMPILING", 0)
    events = []

    def record(event, seconds, **_):
        if "backend_compile" in event:
            events.append("compiled")

    class Record(Callback):
        def on_step(self, loop):
            events.append("step")

        def on_end(self, loop):
            events.append(len(loop._steps.executables))

    jax.monitoring.register_event_duration_secs_listener(record)
    try:
        train(tiny_config(model__hidden_size=3, data__buckets=2), tmp_path, devices=1, callbacks=[Record()])
    finally:
        jax.monitoring.unregister_event_duration_listener(record)
    assert events[events.index("step") - 1 :][:14] == ["compiled", *["step"] * 12, 2]


@pytest.mark.parametrize(("present", "dtype"), [(True, "bfloat16"), (False, "float32")])
def test_auto_multiplies_in_bfloat16_only_in_steps_on_a_cpu_that_has_it(present, dtype, monkeypatch):
    monkeypatch.delenv("MTL_JAX_BFLOAT16")
    monkeypatch.setattr(kernel_choice, "has_bfloat16", lambda: present)
    harness = Harness(tiny_config())

    def program():
        return str(
            jax.make_jaxpr(
                lambda: harness.forward(harness.random_params, "books", harness.one_batch("books"))
            )()
        )

    with use_kernels(kernel_choice.kernels_named({}, on_cpu=True)):
        assert ("bf16" in program()) == (dtype == "bfloat16")
    assert "bf16" not in program()


@pytest.mark.parametrize("method", ["hard", "htan"])
def test_scanned_layers_give_the_gradient_of_unrolled_ones(method, tiny_bert):
    keys = {
        "model__pretrained": str(tiny_bert),
        "model__embedding_size": None,
        "model__remat": method == "hard",
    }
    harness = Harness(tiny_config(method, **keys))
    batch, params = harness.one_batch("books"), jax.tree.map(lambda leaf: 0.3 * leaf, harness.random_params)

    def loss(params):
        rngs = {"dropout": jax.random.key(0)}
        output = harness.model.apply({"params": params}, batch, "books", True, method="forward", rngs=rngs)
        return output.loss + output.activations["shared"][0].var()

    def traced(kernels):
        with use_kernels(kernels):
            return jax.jit(jax.grad(loss)).lower(params)

    unrolled, scanned = traced(Kernels()), traced(Kernels(few_launches=True))
    assert scanned.as_text().count("chlo.erf") < unrolled.as_text().count("chlo.erf") + (method == "hard")
    ours, expected = (jax.tree.leaves(each.compile()(params)) for each in (scanned, unrolled))
    for got, wanted in zip(ours, expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4)


@pytest.mark.parametrize("sight", [{}, {"causal": True}, {"reach": 5}])
def test_splash_attention_equals_the_plain_form(sight, monkeypatch):
    monkeypatch.setattr(splash, "INTERPRET", True)
    arrays = np.random.default_rng(0).normal(size=(3, 2, 1, 128, 8)).astype(np.float32)
    mask = np.arange(128)[None] < np.array([[128], [40]])

    def values_and_gradients(kernels):
        def total(arrays):
            mixed = self_attention(*arrays, mask, np.float32, 0.0, None, **sight) * mask[..., None, None]
            return (mixed**2).sum(), mixed

        with use_kernels(kernels), jax.numpy_rank_promotion("allow"):
            return jax.jit(jax.grad(total, has_aux=True))(arrays)

    fused, plain = values_and_gradients(Kernels(splash_attention=True)), values_and_gradients(Kernels())
    for got, wanted in zip(fused, plain, strict=True):
        assert 0 < np.abs(got - wanted).max() < 1e-4


def test_a_tpu_step_has_splash_attention_and_few_collectives(tmp_path):
    (tmp_path / "long.tsv").write_text("".join(f"{'word ' * 70}{n}\t{'ab'[n % 2]}\n" for n in range(60)))
    keys = {
        "model__block": "attention",
        "data__max_length": 128,
        "tasks__long__path": str(tmp_path / "long.tsv"),
    }
    with jax.numpy_rank_promotion("allow"):
        lowered = lowered_for_tpu(tiny_config("htan-spd", ("books",), **keys), Devices.local())
    assert lowered["lengths"] == [128]
    assert "splash_mha" in lowered["text"]
    assert 3 <= lowered["collectives"] <= 6


def test_the_compilation_cache_moves_beside_a_run_and_back(tmp_path):
    before = jax.config.values["jax_compilation_cache_dir"]
    least = jax.config.values["jax_persistent_cache_min_compile_time_secs"]
    jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    try:
        with runtime.compilation_cache_in(str(tmp_path)):
            jax.jit(lambda x: x * 12.25)(1.0)
        jax.jit(lambda x: x * 13.25)(1.0)
    finally:
        jax.config.update("jax_compilation_cache_dir", before)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", least)
    assert len(list(tmp_path.glob("*-cache"))) == 1


def test_a_log_line_is_written_once_and_off_the_training_thread(tmp_path, monkeypatch):
    store, written = open_store(tmp_path), []
    for name, method in {"write": store.write, "append": store.append}.items():

        def watched(file, content, method=method):
            written.append((file, len(content), threading.current_thread() is threading.main_thread()))
            method(file, content)

        monkeypatch.setattr(store, name, watched)
    writer, lines = logs.LogWriter(store), [{"step": step, "loss": 0.5} for step in range(1, 6)]
    for line in lines:
        writer.add([line])
        writer.write(force=True)
        writer.flush()
    assert [entry[1:] for entry in written if entry[0] == logs.METRICS] == [(25, False)] * 5
    store.append(logs.METRICS, b'{"step": 6, "lo')
    assert logs.read_lines(store) == lines


def test_silent_work_is_named_and_waiting_is_not(monkeypatch, caplog):
    monkeypatch.setattr(heartbeat, "SILENCE", 0.02)
    caplog.set_level(logging.INFO)
    with heartbeat.heartbeat():
        time.sleep(0.1)
        assert not caplog.text
        with heartbeat.doing("training"), heartbeat.doing("compiling"):
            for _ in range(500):
                if not caplog.text:
                    time.sleep(0.01)
    assert "Still compiling" in caplog.text
