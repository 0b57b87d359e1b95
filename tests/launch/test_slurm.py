"""The batch script, with stand-ins for `srun` and `scontrol`."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mtl_jax.cli import main

WORDS = ["quickstart", "--workdir", "my run; $HOME"]
GREP = shutil.which("grep")
# It runs anything but training, once for each of the platforms in $TASKS.
SRUN = """
if [[ $* != *mtl-jax* ]]; then
  for platform in $TASKS; do PLATFORM=$platform "$@" || exit; done
  exit
fi
printf '%s\\n' "$@"
"""


@pytest.fixture
def submit(cloud, capsys):
    main(["launch", "slurm"])
    Path("train.sbatch").write_text(capsys.readouterr().out)
    (cloud.path / "bin/grep").symlink_to(GREP)
    cloud.write_program(cloud.path / "bin/scontrol", 'echo "scontrol $*"')
    cloud.write_program(cloud.path / "bin/python3", 'echo a greeting; echo "platform: $PLATFORM"')

    def submit(ending, **variables):
        cloud.write_program(cloud.path / "bin/srun", SRUN + ending)
        environment = {"PATH": str(cloud.path / "bin"), "SLURM_JOB_ID": "7", "TASKS": "gpu", **variables}
        done = subprocess.run(
            ["bash", "train.sbatch", *WORDS], env=environment, capture_output=True, text=True
        )
        return done.returncode, (done.stderr if done.returncode == 2 else done.stdout).splitlines()

    return submit


@pytest.mark.parametrize("tasks", ["cpu", "gpu cpu gpu", ""])
def test_nothing_trains_unless_every_task_has_a_gpu(submit, tasks):
    status, (message,) = submit("exit 0", TASKS=tasks)
    assert status == 2
    assert f"Only {tasks.count('gpu')} of {len(tasks.split())} tasks see a GPU" in message


@pytest.mark.parametrize(("platforms", "said"), [("cpu", "Only 0 of 1 tasks"), ("absent", "did not start")])
def test_the_real_jax_without_a_gpu_fails_the_job(submit, cloud, platforms, said):
    cloud.write_program(cloud.path / "bin/python3", f'exec {shlex.quote(sys.executable)} "$@"')
    status, lines = submit("exit 0", JAX_PLATFORMS=platforms)
    assert status == 2
    assert said in lines[-1]


def test_only_several_tasks_are_distributed(submit):
    """Slurm need not set SLURM_NTASKS for a script that asks only for --ntasks-per-node."""
    variables = {"SLURM_CPUS_PER_TASK": "4", "SLURMD_NODENAME": "first"}
    assert submit("exit 0", **variables) == (0, ["--cpus-per-task=4", "mtl-jax", "train", *WORDS])
    status, lines = submit("exit 0", TASKS="gpu " * 8, **variables)
    assert (status, lines[5:]) == (
        0,
        ["mtl-jax", "train", *WORDS, "--coordinator=first:20007", "--num-processes=8"],
    )


@pytest.mark.parametrize(
    ("ending", "restarts", "status", "requeued"),
    [
        ("exit 143", "0", 143, True),
        ("exit 143", "20", 143, False),
        ("exit 1", "0", 1, False),
        ("kill -TERM $PPID; exit 143", "0", 143, False),  # As scancel does.
    ],
)
def test_only_the_time_limit_requeues(submit, ending, restarts, status, requeued):
    result, lines = submit(ending, SLURM_RESTART_COUNT=restarts)
    assert (result, "scontrol requeue 7" in lines) == (status, requeued)
