"""Runs that are trained once and then copied, and ways to disturb a training."""

import dataclasses
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

from mtl_jax.errors import Interrupted
from mtl_jax.experiment.run import train
from mtl_jax.runs.checkpoints import Checkpoints, flatten
from mtl_jax.runs.storage import open_store
from mtl_jax.training.callbacks import Callback
from mtl_jax.training.loop import Loop
from tests.tiny import tiny_config

# An epoch has 76 steps. So checkpoints fall in mid-epoch, and most of them between two log lines.
CADENCE = {"train__max_steps": 30, "train__eval_every": 10, "train__checkpoint_every": 7}
# To compare device counts. Adam would hide a gradient's scale, and each device draws its own dropout.
PLAIN = {"model__dropout": 0, "train__optimizer": "sgd", "train__learning_rate": 0.3}


def usual(method="hard", **overrides):
    return tiny_config(method, **CADENCE | overrides)


def all_at_once(method):
    """One compilation serves all of its steps."""
    return usual(method, **PLAIN, train__max_steps=12, train__eval_every=6, train__schedule="all")


def every_kind():
    """Pairs, scores and tags, under a method that has tables of α and β."""
    return tiny_config("taan", ("agreement", "stars", "brands"), train__schedule="all", train__max_steps=8)


def trained(config, devices=None):
    """The folder of an undisturbed run. Do not change it."""
    return _trained(config.model_dump_json(), type(config), devices)


@functools.cache
def _trained(text, kind, devices):
    folder = Path(tempfile.mkdtemp(dir=os.environ["MTL_JAX_CACHE"]))
    train(kind.model_validate_json(text), folder, devices=devices)
    return folder


def copy_of(config, tmp_path):
    return shutil.copytree(trained(config), tmp_path / "run")


@dataclasses.dataclass
class AfterStep(Callback):
    """Calls `action(loop)` after one step of each stage, or of one stage."""

    number: int
    action: Callable = Loop.interrupt
    stage: int | None = None

    def on_step(self, loop):
        if loop.step == self.number and self.stage in (None, loop.loader.stage_index):
            self.action(loop)


def in_commands(callback):
    """Gives a callback to the trainings that `mtl-jax train` starts in this process."""
    return mock.patch("mtl_jax.experiment.run.train", functools.partial(train, callbacks=[callback]))


def interrupt(config, folder, step, number=signal.SIGTERM, stage=None, **options):
    with pytest.raises(Interrupted) as stop:
        train(
            config,
            folder,
            callbacks=[AfterStep(step, lambda _: signal.raise_signal(number), stage)],
            **options,
        )
    return stop.value


def config_file(config, folder):
    path = Path(tempfile.mkdtemp(dir=folder), "config.py")
    body = f"Config.model_validate_json({config.model_dump_json()!r})"
    path.write_text(f"from mtl_jax import Config\ndef get_config(): return {body}\n")
    return str(path)


def start(arguments, environment=None, **plan):
    """`mtl-jax` in a process of its own.

    After its step number `at` it sends itself `signal`, limits its `file_size`, or lists its `sockets`.
    Under the path `bucket` it may do only what a bucket allows.
    """
    command = [sys.executable, Path(__file__).with_name("driver.py"), json.dumps(plan), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    return subprocess.Popen(command, env=os.environ | (environment or {}), text=True, **pipes)


def wait(*processes):
    """None is left running, whatever happens."""
    try:
        outputs = [process.communicate(timeout=900) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [
        subprocess.CompletedProcess(process.args, process.returncode, *output)
        for process, output in zip(processes, outputs, strict=True)
    ]


def checkpoints(folder, member=""):
    return Checkpoints(open_store(Path(folder, "checkpoints", member)))


def last_state(folder, member=""):
    """Progress without its timings, and every array by name."""
    progress, params, state = checkpoints(folder, member).latest()
    progress["lines"] = without_speed(progress["lines"])
    return {k: v for k, v in progress.items() if "seconds" not in k}, flatten(params) | state


def results(folder):
    return json.loads(Path(folder, "results.json").read_text())


def lines(folder):
    """The log, without what depends on the machine."""
    return without_speed(map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines()))


def without_speed(lines):
    return [{key: value for key, value in line.items() if not key.startswith("speed/")} for line in lines]


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def assert_identical(folder, reference, members=("",)):
    for member in members:
        (progress, arrays), (wanted_progress, wanted) = (last_state(f, member) for f in (folder, reference))
        assert progress == wanted_progress
        assert jax.tree.map(np.ndarray.tobytes, arrays) == jax.tree.map(np.ndarray.tobytes, wanted)
    assert lines(folder) == lines(reference)
    assert Path(folder, "mistakes.json").read_bytes() == Path(reference, "mistakes.json").read_bytes()
    assert results(folder) | {"train": None} == results(reference) | {"train": None}
    assert results(folder)["train"]["best_step"] == results(reference)["train"]["best_step"]


def assert_close(folder, reference, tolerance=2e-5):
    (progress, arrays), (wanted_progress, wanted) = last_state(folder), last_state(reference)
    assert (progress["step"], progress["tokens"]) == (wanted_progress["step"], wanted_progress["tokens"])
    assert arrays.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(arrays[name], wanted[name], atol=tolerance, rtol=tolerance, err_msg=name)
    losses, wanted_losses = ([line["loss"] for line in lines(each)] for each in (folder, reference))
    assert losses == pytest.approx(wanted_losses, rel=1e-4)
