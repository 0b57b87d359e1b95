"""`launch tpu --study`, against the stand-in."""

import json
import os
import signal

import pytest

from tests.runs.helpers import config_file, results
from tests.tiny import tiny_config

# Holds the shared model at its first checkpoint while a file beside the study exists.
HOLD = """
import os, pathlib, time
from mtl_jax.training.callbacks import WriteLogs

def on_checkpoint(self, loop):
    hold = pathlib.Path({hold!r})
    if loop.name == "hard" and hold.exists():
        loop.checkpoints.close()
        hold.write_text(str(os.getpid()))
        time.sleep(600)

if "job" in pathlib.Path(__file__).parts:
    WriteLogs.on_checkpoint = on_checkpoint
"""


def test_each_host_of_a_slice_trains_its_part_and_outlives_another_that_fails(cloud):
    def first_fails():
        assert [cloud.arguments(worker)[-1] for worker in (0, 1)] == ["--shard=0/2", "--shard=1/2"]
        cloud.end(1, "a run failed")

    result = cloud.launch(
        "--study", "--accelerator=v4-16", events=[first_fails, None, None, lambda: cloud.end(worker=1)]
    )
    assert result.status == 1
    assert "a run failed" in result.err


@pytest.mark.long
def test_from_creation_through_a_preemption_to_deletion(cloud, tmp_path, monkeypatch):
    hold, study = tmp_path / "hold", tmp_path / "mount/study"
    hold.touch()
    (tmp_path / "hold.py").write_text(HOLD.format(hold=str(hold)))
    config = tiny_config(modules=["hold.py"], train__checkpoint_every=4)
    # The study's folder stands for a bucket, which outlives the VM.
    monkeypatch.setattr("mtl_jax.launch.bundle.Job.bucket", "bucket")
    cloud.use_real_trainer()

    def preempt():
        cloud.wait_for(hold.read_text)
        cloud.preempt()
        os.kill(int(hold.read_text()), signal.SIGKILL)  # The stand-in cuts the power of one session only.
        hold.unlink()

    words = [
        "--study",
        "--seeds=1",
        "--spot",
        "--delete-when-done",
        f"--workdir={study}",
        "--env=MTL_JAX_OFFLINE=1",
    ]
    result = cloud.launch(*words, config=config_file(config, tmp_path), events=[preempt, cloud.wait_for_exit])
    assert result.status == 0, result.err
    assert "was preempted. Restart 1" in result.err
    assert (len(cloud.calls("create")), cloud.names()) == (2, set())
    assert results(study / "hard-seed0")["train"]["resumed_from"] == 4
    assert json.loads((study / "summary.json").read_text())["unfinished"] == []
