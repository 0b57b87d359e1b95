"""Studies on a real Slurm and a real Ray cluster, each in namespaces that have loopback alone."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mtl_jax.study import compare
from mtl_jax.system.places import shipped_folder
from tests.runs.helpers import config_file, lines, results
from tests.tiny import tiny_config

pytestmark = pytest.mark.long
HERE = Path(__file__).parent
ISOLATED = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
TUNE = {"train.learning_rate": [1e-3, 3e-2]}
FLAGS = "--seeds 1 --no-baselines --no-gradients --tune train.learning_rate=1e-3,3e-2"
# A file `RUN.order` beside this module holds a command, which RUN carries out once, at its first checkpoint.
MISHAPS = """
import os, pathlib, subprocess, time
from mtl_jax.training.callbacks import WriteLogs

def on_checkpoint(self, loop, folder=pathlib.Path(__file__).parent):
    run = pathlib.Path(str(loop.checkpoints.store).partition("/checkpoints")[0])
    order = folder / f"{run.name}.order"
    if order.exists():
        command = order.read_text().format(process=os.getpid())
        order.unlink()
        loop.checkpoints.close()
        subprocess.run(command, shell=True, check=True)
        while not loop.stop.signal_number:
            time.sleep(0.1)

if os.environ.get("MISHAPS"):
    WriteLogs.on_checkpoint = on_checkpoint
"""


def config_in(folder):
    (folder / "mishaps.py").write_text(MISHAPS)
    return tiny_config(modules=[str(folder / "mishaps.py")], train__checkpoint_every=4)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    settings = {"seeds": 1, "tune": TUNE, "baselines": False, "gradients": False, "devices": 1}
    compare(config_in(folder), folder / "study", **settings)
    return folder / "study"


def on_cluster(kind, folder, script):
    """Runs a shell script in `folder` beside a new cluster, which ends with it."""
    needs = {"slurm": shutil.which("slurmctld"), "ray": importlib.util.find_spec("ray")}[kind]
    if not (needs and shutil.which("ip")):
        pytest.skip(f"needs {kind} and iproute2")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("needs namespaces of its own, from `unshare` as root")
    shutil.copy(config_file(config_in(folder), folder), folder)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "MISHAPS": "1"}
    environment["JAX_NUM_CPU_DEVICES"] = "1"
    command = [*ISOLATED, "bash", HERE / "cluster.sh", kind, script]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)
    logs = "".join(path.read_text() for path in folder.rglob("*.log"))
    assert done.returncode == 0, done.stdout + done.stderr + logs
    return done.stderr + logs


def assert_same_study(study, local):
    def summary(folder):
        tree = json.loads((folder / "summary.json").read_text())
        tree["methods"] = {name: entry | {"seconds": None} for name, entry in tree["methods"].items()}
        return tree

    assert summary(study) == summary(local)
    assert lines(study / "hard-seed0") == lines(local / "hard-seed0")
    assert results(study / "hard-seed0")["train"]["resumed_from"] == 4


def test_a_trial_never_sees_the_test_rows_and_keeps_no_checkpoints(local):
    assert "test" not in results(local / "tuning/hard-trial0-seed0")
    assert not (local / "tuning/hard-trial0-seed0/checkpoints").exists()


def test_slurm_goes_on_after_a_kill_and_after_its_time_limit(tmp_path, local):
    (tmp_path / "hard-seed0.order").write_text("kill -9 {process}")
    (tmp_path / "hard-trial1-seed0.order").write_text("kill -USR1 {process}")  # As before the time limit.
    script = f"sbatch --wait {shipped_folder('launch')}/study.sbatch config.py --workdir study {FLAGS}"
    logs = on_cluster("slurm", tmp_path, script)
    assert logs.count("will go on from its checkpoint") == 1  # Slurm itself brought the other back.
    assert results(tmp_path / "study/tuning/hard-trial1-seed0")["train"]["resumed_from"] > 0
    assert_same_study(tmp_path / "study", local)


def test_ray_goes_on_after_a_kill(tmp_path, local):
    (tmp_path / "hard-seed0.order").write_text("kill -9 {process}")
    logs = on_cluster("ray", tmp_path, f"mtl-jax compare config.py --workdir study --executor ray {FLAGS}")
    assert "Its Ray worker was lost" in logs
    assert_same_study(tmp_path / "study", local)


@pytest.mark.parametrize("kind", ["slurm", "ray"])
def test_ctrl_c_cancels_what_was_submitted(tmp_path, kind):
    (tmp_path / "single-stack-seed0.order").write_text(f"kill -INT $(cat {tmp_path}/driver)")
    study = f"mtl-jax compare config.py --workdir study --executor {kind} --jobs 1 --seeds 9 --no-baselines"
    script = f"bash -c 'echo $$ > driver; exec {study}'; [ $? = 130 ]"
    if kind == "slurm":
        script += ' && while [ -n "$(squeue --noheader)" ]; do sleep 0.2; done'
    on_cluster(kind, tmp_path, script)
    assert [path.name for path in (tmp_path / "study").glob("*-seed*")] == ["single-stack-seed0"]
    saved = (tmp_path / "study/single-stack-seed0/checkpoints/task_0").glob("[0-9]*")
    assert sorted(int(path.name) for path in saved) == [4, 5]


def test_the_batch_script_trains_in_two_processes_and_requeues(tmp_path):
    (tmp_path / "run.order").write_text("scancel --signal=TERM $SLURM_JOB_ID")  # As before the time limit.
    flags = "--wait --ntasks-per-node=2 --cpus-per-task=1"
    script = "mtl-jax launch slurm | grep -v SBATCH.--gpus > train.sbatch"
    logs = on_cluster(
        "slurm",
        tmp_path,
        f"{script} && MTL_JAX_ALLOW_CPUS=1 sbatch {flags} train.sbatch config.py --workdir run",
    )
    assert "Requeueing to resume" in logs
    trained = results(tmp_path / "run")["train"]
    assert (trained["steps"], trained["device"]) == (12, "2 × cpu on 2 hosts")
    assert trained["resumed_from"] >= 4
