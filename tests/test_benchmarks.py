"""The peers must be the same models, or their timings mean nothing."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import ours
from benchmarks.contest import Result, contest
from benchmarks.speed import without_slower_dtypes
from tests.tiny import tiny_config

pytest.importorskip("torch", reason="the peers are written in PyTorch")


def test_every_form_of_the_layer_agrees():
    from benchmarks import peers

    shape = (3, 8, 5, 4)
    expected = ours.Layer(shape, "ours").check()
    for other in (ours.Layer(shape, "flax"), peers.Layer(shape, "packed"), peers.Layer(shape, "tuned")):
        assert other.check() == pytest.approx(expected, rel=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(
    ("method", "tasks"), [("ABC", ["books", "kitchen"]), ("shared-private", ["similarity"])]
)
def test_the_peer_has_the_same_loss(method, tasks, tmp_path):
    entries = {
        "ours": (
            "benchmarks.ours:Training",
            (tiny_config(method, tasks, model__word_shapes=False), tmp_path / "handover"),
        ),
        "peer": ("benchmarks.peers:Towers", (tmp_path / "handover", "tuned")),
    }
    results = contest(entries, rounds=1)
    assert results["peer"].check == pytest.approx(results["ours"].check, rel=1e-5)


@pytest.mark.long
def test_the_gpu_command_runs_to_its_end_without_a_gpu_or_the_larger_libraries(tmp_path):
    pytest.importorskip("transformers", reason="BERT's peer is written with Transformers")
    absent = ("platformdirs", "tensorflow_datasets", "gcsfs", "openpyxl", "chardet")
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    root = Path(__file__).parents[1]
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{root}", "JAX_PLATFORMS": "cpu"}
    environment["JAX_NUM_CPU_DEVICES"] = "1"
    parts = ("kernels", "training", "shared-private", "bert-bfloat16")  # The others differ only in a config.
    command = [sys.executable, "-m", "benchmarks.gpu", *parts, "--minutes", "30"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(": done in ") == len(parts)
    assert "skipped cuDNN's LSTM: it needs an NVIDIA GPU" in done.stdout


def test_the_gpu_command_says_what_it_had_no_time_for():
    command = [sys.executable, "-m", "benchmarks.gpu", "kernels", "--minutes", "0"]
    assert "kernels: skipped, for want of time" in subprocess.check_output(command, text=True)


def test_a_peer_counts_in_its_faster_dtype():
    rates = {"ours": 1, "tuned in float32": 3, "tuned in bfloat16": 5, "packed": 2}
    rates |= {"other in float32": 4, "other in bfloat16": 2}
    kept = without_slower_dtypes({name: Result({}, [rate]) for name, rate in rates.items()})
    assert list(kept) == ["ours", "tuned in bfloat16", "packed", "other in float32"]
