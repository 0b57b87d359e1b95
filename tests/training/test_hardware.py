"""Devices and the choice of kernels. CPU devices pass for GPUs here, and JAX's references for cuDNN."""

import json
import logging
import os
import subprocess
import sys
import types

import jax
import pytest
from jax.experimental import rnn

from mtl_jax.config import override
from mtl_jax.errors import UserError
from mtl_jax.experiment import hardware
from mtl_jax.experiment.run import train
from mtl_jax.experiment.setup import trainer_of
from mtl_jax.runs.export import export
from mtl_jax.system import runtime
from mtl_jax.system.devices import Devices
from mtl_jax.system.kernels import Kernels, use_kernels
from mtl_jax.training.compiling import compiled_steps
from mtl_jax.training.kernel_choice import KernelTrial
from tests.harness import Harness
from tests.layers.cudnn_stand_in import stand_in_for_cudnn
from tests.runs.helpers import PLAIN, copy_of, interrupt, trained, usual
from tests.tiny import tiny_config

DEFAULT_KERNELS = {"lstm": "scan", "attention": "plain"}


@pytest.fixture
def as_gpu(monkeypatch):
    monkeypatch.setattr(Devices, "on_gpu", True)
    yield
    compiled_steps.cache_clear()


def trial_of(config):
    harness = Harness(config)
    loader, devices = harness.setup.data_loaders(1)[0], Devices.local(1)
    trainer = trainer_of(harness.setup.spec.stages[0], loader.config)
    return KernelTrial(trainer, loader, devices, harness.setup.initial_params)


def timed_as(monkeypatch, own, cudnn):
    """Each is a step's seconds and its gradient's norm."""
    monkeypatch.setattr(KernelTrial, "_time", lambda _, names: cudnn if "cudnn" in names.values() else own)


def test_results_name_the_devices_that_trained(tmp_path):
    folder = copy_of(usual(), tmp_path)
    for results in (json.loads((folder / "results.json").read_text()), train(usual(), folder, devices=1)):
        assert (results["train"]["device"], results["train"]["kernels"]) == ("4 × cpu", DEFAULT_KERNELS)


@pytest.mark.parametrize(
    ("present", "warning"), [("has_nvidia_gpu", "an NVIDIA GPU"), ("tpu_chips", "a TPU"), (None, None)]
)
def test_an_idle_accelerator_is_a_warning(present, warning, monkeypatch, caplog):
    for name in ("has_nvidia_gpu", "tpu_chips"):
        monkeypatch.setattr(hardware, name, lambda name=name: name == present)
    hardware.find_devices(tiny_config(), None)
    assert f"although this machine has {warning}" in caplog.text if warning else not caplog.text


def test_cudnn_is_refused_on_a_cpu_before_anything_is_written(tmp_path):
    with pytest.raises(UserError, match="needs an NVIDIA GPU"):
        train(tiny_config(model__lstm_kernel="cudnn"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("scale", "cudnn", "chosen", "warning"),
    [
        (1.0, (1.0, 5.0), "cudnn", ""),
        (1.0, (3.0, 5.0), "scan", ""),
        (1.0, (1.0, 6.0), "scan", "has the norm 6"),
        (1.2, (1.0, 5.0), "scan", "off by 20%"),
    ],
)
def test_auto_takes_cudnn_only_if_it_is_right_and_faster(
    scale, cudnn, chosen, warning, as_gpu, monkeypatch, caplog
):
    stand_in_for_cudnn(monkeypatch, scale)
    timed_as(monkeypatch, (2.0, 5.0), cudnn)
    assert trial_of(tiny_config()).choose({}) == DEFAULT_KERNELS | {"lstm": chosen}
    assert warning in caplog.text if warning else not caplog.text


def test_without_cudnn_auto_keeps_the_scan_and_asking_for_it_fails(as_gpu, caplog):
    assert trial_of(tiny_config()).choose({}) == DEFAULT_KERNELS
    assert "is not used" in caplog.text
    with pytest.raises(UserError, match="cudnn cannot serve"):
        trial_of(tiny_config(model__lstm_kernel="cudnn")).choose({})


@pytest.mark.parametrize(
    ("layer", "keys", "obstacle"),
    [
        ("lstm", {"train__deterministic": True}, "train.deterministic"),
        ("lstm", {"train__algorithm": "maml"}, "second derivatives"),
        ("lstm", {"model__block": "attention", "model__dtype": "float32"}, "no lstm layer"),
        ("attention", {"model__block": "attention", "model__dtype": "float32"}, "bfloat16"),
    ],
)
def test_what_rules_cudnn_out(layer, keys, obstacle, as_gpu, caplog):
    caplog.set_level(logging.INFO, "mtl_jax.training.kernel_choice")
    assert trial_of(tiny_config(**keys)).choose({}) == DEFAULT_KERNELS
    assert "cuDNN" not in caplog.text
    with pytest.raises(UserError, match=obstacle):
        trial_of(tiny_config(**keys, **{f"model__{layer}_kernel": "cudnn"})).choose({})


def test_determinism_overrules_the_kernel_that_a_run_has_kept(as_gpu):
    kept = DEFAULT_KERNELS | {"lstm": "cudnn"}
    assert trial_of(tiny_config()).choose(kept) == kept
    assert trial_of(tiny_config(train__deterministic=True)).choose(kept) == DEFAULT_KERNELS


def test_auto_tries_fused_attention_in_bfloat16(as_gpu, monkeypatch):
    stand_in_for_cudnn(monkeypatch)
    timed_as(monkeypatch, (2.0, 5.0), (1.0, 5.0))
    config = tiny_config(model__block="attention", model__dtype="bfloat16", model__dropout=0)
    assert trial_of(config).choose({}) == DEFAULT_KERNELS | {"attention": "cudnn"}


def test_a_run_keeps_its_kernel_when_it_resumes_and_can_move_to_a_cpu(as_gpu, monkeypatch, tmp_path):
    stand_in_for_cudnn(monkeypatch)
    config, folder, time, tried = usual(**PLAIN), tmp_path / "run", KernelTrial._time, []

    def cudnn_is_faster(trial, names):
        tried.append(names["lstm"])
        return (1.0 if names["lstm"] == "cudnn" else 2.0), time(trial, names)[1]

    monkeypatch.setattr(KernelTrial, "_time", cudnn_is_faster)
    for step in (8, 16):
        interrupt(config, folder, step)
        assert json.loads((folder / "devices.json").read_text())["kernels"]["lstm"] == "cudnn"
    assert tried == ["scan", "cudnn"]
    with monkeypatch.context() as portable:
        portable.delattr(rnn, "lstm_fwd")
        export(folder, tmp_path / "export")

    monkeypatch.setattr(Devices, "on_gpu", False)
    results = train(override(config, {"model.lstm_kernel": "scan"}), folder)
    assert (results["train"]["resumed_from"], results["train"]["kernels"]) == (16, DEFAULT_KERNELS)
    ours, undisturbed = (
        [json.loads(line)["gradient_norm"] for line in (run / "metrics.jsonl").read_text().splitlines()]
        for run in (folder, trained(config))
    )
    assert ours == pytest.approx(undisturbed, rel=1e-3)


def test_a_whole_step_traces_down_to_cudnns_own_primitives(monkeypatch):
    """They have no rule for vmap or for a derivative, and towers, tasks and the perturbation need none."""
    sizes = types.SimpleNamespace(compute_rnn_workspace_reserve_space_sizes=lambda *_: (7, 7))
    monkeypatch.setattr(rnn, "gpu_rnn", sizes)
    trial = trial_of(tiny_config("B", train__schedule="all", train__perturbation=0.1))
    state, inputs = (
        jax.eval_shape(trial.trainer.init, trial.loader.seed, trial.initial_params()),
        trial.loader[0],
    )
    with use_kernels(Kernels(True, cudnn_lstm=True)):
        traced = trial.devices.spread_by_mesh(trial.trainer.step).trace(
            state, inputs.replicated, inputs.batches
        )
    assert "rnn_bwd" in str(traced.jaxpr)


def test_xla_knows_the_options_for_determinism(as_gpu):
    devices = hardware.find_devices(tiny_config(train__deterministic=True), 2)
    function = devices.spread(lambda state, _, share: state + jax.lax.psum(share, "devices"))
    assert function(devices.replicate(1.0), (), devices.split(jax.numpy.arange(2.0))) == 2
    assert devices.compiler_options["xla_gpu_exclude_nondeterministic_ops"]


def test_gpu_hosts_do_not_wait_for_each_others_tuning(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")
    monkeypatch.setattr(runtime, "_cpu_only", lambda _: False)
    monkeypatch.setattr(runtime, "has_nvidia_gpu", lambda: True)
    runtime.configure.__wrapped__()
    assert "--xla_gpu_shard_autotuning=false" in os.environ["XLA_FLAGS"]
    # XLA aborts on a flag that it does not know.
    subprocess.run([sys.executable, "-c", "import jax; jax.numpy.ones(1) + 1"], check=True)
