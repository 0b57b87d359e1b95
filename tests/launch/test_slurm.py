"""The batch script, with stand-ins for `srun` and `scontrol`."""

import subprocess
from pathlib import Path

import pytest

from mtl_jax.cli import main

WORDS = ["quickstart", "--workdir", "my run; $HOME"]


@pytest.fixture
def submit(cloud, capsys):
    main(["launch", "slurm"])
    Path("train.sbatch").write_text(capsys.readouterr().out)
    cloud.write_program(cloud.path / "bin/scontrol", 'echo "scontrol $*"')

    def submit(ending, **variables):
        cloud.write_program(cloud.path / "bin/srun", f"printf '%s\\n' \"$@\"; {ending}")
        environment = {"PATH": str(cloud.path / "bin"), "SLURM_JOB_ID": "7", **variables}
        done = subprocess.run(
            ["bash", "train.sbatch", *WORDS], env=environment, capture_output=True, text=True
        )
        return done.returncode, done.stdout.splitlines()

    return submit


@pytest.mark.parametrize(("tasks", "extra"), [("1", []), ("8", ["--distributed"])])
def test_only_several_tasks_are_distributed(submit, tasks, extra):
    status, lines = submit("exit 0", SLURM_NTASKS=tasks, SLURM_CPUS_PER_TASK="4")
    assert (status, lines) == (0, ["--cpus-per-task=4", "mtl-jax", "train", *WORDS, *extra])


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
