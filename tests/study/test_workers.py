"""`compare --jobs`, with real processes."""

import json
import logging
import os
import signal
import subprocess
import sys
import time

import pytest

from mtl_jax.cli import main
from mtl_jax.errors import UserError
from mtl_jax.runs.folder import Folder
from mtl_jax.study import compare
from mtl_jax.study.executors.shares import shares_of
from mtl_jax.system.devices import DeviceRequest
from tests.runs.helpers import config_file
from tests.tiny import tiny_config

pytestmark = pytest.mark.usefixtures("no_charts")
QUICK = {"baselines": False, "gradients": False, "devices": 1}


def machine(monkeypatch, platform, count, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cores), raising=False)
    return DeviceRequest(platform, count)


def test_cores_are_divided_evenly(monkeypatch):
    shares = shares_of(machine(monkeypatch, "cpu", 4, range(3, 10)), 3)
    assert [share.cores for share in shares] == [[3, 4], [5, 6], [7, 8]]
    assert [share.environment for share in shares] == [{"JAX_NUM_CPU_DEVICES": "2"}] * 3


@pytest.mark.parametrize(
    ("visible", "jobs", "expected"),
    [(None, 2, ["0,1", "2,3"]), ("7,5,2,1", 4, ["7", "5", "2", "1"]), (None, 5, ["0", "1", "2", "3", "0"])],
)
def test_each_job_gets_some_of_the_gpus_that_the_user_allows(visible, jobs, expected, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    shares = shares_of(machine(monkeypatch, "gpu", 4, range(16)), jobs)
    assert [share.environment["CUDA_VISIBLE_DEVICES"] for share in shares] == expected


def test_mistakes_are_explained(monkeypatch, tmp_path, capsys):
    assert main(["compare", "quickstart", "--jobs", "0", "--workdir", str(tmp_path)]) == 2
    assert "--jobs takes a positive number" in capsys.readouterr().err
    with pytest.raises(UserError, match="Lower --jobs"):
        shares_of(machine(monkeypatch, "tpu", 8, range(8)), 9)


@pytest.mark.parametrize(
    ("jobs", "chips", "bounds"), [(4, ["0", "1", "2", "3"], "1,1,1"), (2, ["0,1", "2,3"], "1,2,1")]
)
def test_each_job_has_tpu_chips_of_its_own(jobs, chips, bounds, monkeypatch):
    shares = [share.environment for share in shares_of(machine(monkeypatch, "tpu", 4, range(16)), jobs)]
    assert [share["TPU_VISIBLE_CHIPS"] for share in shares] == chips
    assert {(share["TPU_CHIPS_PER_HOST_BOUNDS"], share["TPU_HOST_BOUNDS"]) for share in shares} == {
        (bounds, "1,1,1")
    }


SABOTAGE = """
import os
from mtl_jax.methods import register_method
from mtl_jax.methods.hard import Hard

class Fragile(Hard):
    def model(self, config, **fields):
        if os.getpid() != {study}:
            print("A word from seed", config.seed, flush=True)
            if config.seed == 0:
                os.kill(os.getpid(), 9)
            if config.seed == 1:
                raise ValueError("odd")
        return super().model(config, **fields)

register_method("fragile", Fragile)
"""


@pytest.mark.long
def test_a_run_that_always_kills_its_worker_and_an_error_cost_one_run_each(tmp_path, capfd, caplog):
    caplog.set_level(logging.INFO)
    (tmp_path / "fragile.py").write_text(SABOTAGE.format(study=os.getpid()))
    config = tiny_config("fragile", modules=[str(tmp_path / "fragile.py")])
    summary = compare(config, tmp_path / "study", seeds=3, jobs=2, **QUICK)
    errors = {run["seed"]: run["error"] for run in summary["unfinished"]}
    assert errors.keys() == {0, 1}
    assert caplog.text.count("fragile, seed 0 will go on from its checkpoint") == 2
    assert "[fragile-seed2] " in caplog.text
    assert "lower --jobs" in errors[0]
    assert "ValueError('odd')" in errors[1]
    assert summary["methods"]["fragile"]["seeds"] == [2]
    assert "A word from seed 2" in capfd.readouterr().err


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_workers_save_and_end_with_the_study(number, tmp_path):
    endless = {"max_steps": None, "epochs": 10**4, "patience": None}
    endless |= {"eval_every": 10**6, "checkpoint_every": 10**6}
    config = tiny_config("hard", **{f"train__{key}": value for key, value in endless.items()})
    words = ["compare", config_file(config, tmp_path), "--jobs", "2", "--seeds", "1", "--no-baselines"]
    command = [sys.executable, "-m", "mtl_jax", *words, "--workdir", str(tmp_path / "study")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        started = set()
        while len(started) < 2:
            line = next(process.stderr)
            started |= {line.split()[0]} if "tokens/s" in line else set()
        process.send_signal(number)
        rest = process.communicate(timeout=60)[1]
    assert process.returncode == (130 if number == signal.SIGINT else -9)
    assert "Traceback" not in rest

    def saved_and_free(run):
        try:
            with Folder(tmp_path / "study" / run).store.lock():
                (progress,) = (tmp_path / "study" / run).glob("checkpoints/**/progress/metadata")
        except UserError:
            return False
        return json.loads(progress.read_text())["step"] > 0

    deadline = time.monotonic() + 60
    while not all(map(saved_and_free, ("hard-seed0", "single-stack-seed0"))):
        assert time.monotonic() < deadline
        time.sleep(0.2)
