"""The executor for Slurm: one job array for all the runs, which `squeue` watches. It needs no accounting."""

import getpass
import json
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Sequence
from pathlib import Path

from mtl_jax.errors import Interrupted, RunError, UserError
from mtl_jax.runs.storage import BucketStore, Store
from mtl_jax.study.executors.base import STOPPED, Executor, Failure, Job, Listener
from mtl_jax.system.devices import DeviceRequest
from mtl_jax.system.signals import StopRequest, stop_requests

logger = logging.getLogger(__name__)

_LARGEST_ARRAY = 1000  # Slurm's default MaxArraySize is 1001.
_SECONDS_TO_SAVE = 120  # Before the time limit.
_LONGEST_PAUSE, _PATIENCE = 15, 600  # Seconds: between looks, and with a controller that does not answer.
_OUR_FLAGS = re.compile(r"--(array|job-name|output|error|signal|wrap|wait|parsable|no-requeue)(=|$)")
_ASKS_FOR_GPUS = re.compile(r"--gpus|--gres=.*gpu")


class Slurm(Executor):
    """Submits jobs from a machine that has `sbatch`. The nodes must see this Python, the data and the study.

    Args:
        study: The study's folder, whose `slurm/` gets each job's log. For a bucket, the working folder does.
        most: How many jobs may run at a time. By default the cluster decides.
        devices: How many devices each job uses. Without GPUs, it gets as many cores.
        flags: Further flags of `sbatch`, such as `--partition=gpu`.
    """

    def __init__(self, study: Store, most: int | None, devices: int, flags: Sequence[str]) -> None:
        if shutil.which("sbatch") is None:
            raise UserError("--executor slurm needs `sbatch`. Run it on the cluster's login node.")
        for flag in flags:
            if not flag.startswith("--") or _OUR_FLAGS.match(flag):
                raise UserError(
                    f"--sbatch cannot take {flag!r}. Give long flags for resources, as in --sbatch=--gpus=1."
                )
        by_variable = [
            f"--{name[7:].lower()}={value}"
            for name, value in os.environ.items()
            if name.startswith("SBATCH_")
        ]
        on_gpu = any(map(_ASKS_FOR_GPUS.match, [*flags, *by_variable]))
        self.devices, self.slots = DeviceRequest("gpu" if on_gpu else "cpu", devices), most or _LARGEST_ARRAY
        self._flags = [*([] if on_gpu else [f"--cpus-per-task={devices}"]), *flags]
        self._name = f"mtl-jax-{zlib.crc32(study.absolute.encode()):08x}"
        self._folder = Path(Path.cwd() if isinstance(study, BucketStore) else study.root) / "slurm"

    def train(self, jobs: Sequence[Job], listener: Listener) -> None:
        with stop_requests() as stop:
            try:
                if self._queued():
                    logger.info(
                        f"Waiting for this study's earlier jobs. `scancel --name={self._name}` ends them."
                    )
                    self._watch({}, self._folder, listener, stop)
                for first in range(0, len(jobs), _LARGEST_ARRAY):
                    some = dict(enumerate(jobs[first : first + _LARGEST_ARRAY]))
                    self._watch(some, self._submit(some), listener, stop)
            except BaseException:
                subprocess.run(["scancel", *self._ours], check=False)  # Each job saves on SIGTERM.
                raise

    @property
    def _ours(self) -> list[str]:
        return [f"--name={self._name}", f"--user={getpass.getuser()}"]

    def _submit(self, jobs: dict[int, Job]) -> Path:
        """Submits an array, and returns the folder that has each task's job, log and outcome."""
        self._folder.mkdir(exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=self._folder))
        for number, job in jobs.items():
            (folder / f"{number}.job").write_text(job.to_json())
        task = [sys.executable, "-P", "-m", "mtl_jax.study.executors.slurm_task", str(folder)]
        command = [
            *("sbatch", "--parsable", f"--job-name={self._name}", f"--array=0-{len(jobs) - 1}%{self.slots}"),
            *("--requeue", f"--signal=B:USR1@{_SECONDS_TO_SAVE}", "--open-mode=append", "--nodes=1"),
            f"--output={str(folder).replace('%', '%%')}/%a.log",
            *self._flags,
        ]
        script = f"#!/bin/sh\nexec {shlex.join([*task, self.devices.platform, str(self.devices.count)])}\n"
        done = subprocess.run(command, input=script, capture_output=True, text=True, check=False)
        if done.returncode:
            raise UserError(f"Slurm refused the jobs: {done.stderr.strip()} Check the flags of --sbatch.")
        logger.info(
            f"Submitted {len(jobs)} runs as the job array {done.stdout.strip()}. Their logs are in {folder}."
        )
        return folder

    def _watch(self, jobs: dict[int, Job], folder: Path, listener: Listener, stop: StopRequest) -> None:
        """Tells the listener of each task that starts or leaves the queue, until none is left in it."""
        waiting, unstarted, pause = dict(jobs), set(jobs), 0.5
        while True:
            queued = self._queued()
            for number, job in list(waiting.items()):
                if number in unstarted and queued.get(number) != "PENDING":
                    unstarted.remove(number)
                    listener.began(job)
                if number not in queued:
                    listener.ended(waiting.pop(number), _outcome(folder, number))
            if not queued:
                return
            pause = min(pause * 1.05, _LONGEST_PAUSE)  # The controller serves everyone.
            until = time.monotonic() + pause
            while time.monotonic() < until:
                if stop.signal_number:
                    raise Interrupted(STOPPED, stop.signal_number)
                time.sleep(0.1)

    def _queued(self) -> dict[int, str]:
        """Returns the state of each of this study's array tasks that Slurm has not finished with."""
        command = ["squeue", "--noheader", "--array", "--format=%K %T", *self._ours]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        deadline = time.monotonic() + _PATIENCE
        # In a session of its own, so that Ctrl-C does not look like a failure.
        while (
            done := subprocess.run(
                command, capture_output=True, text=True, env=environment, start_new_session=True
            )
        ).returncode:
            if time.monotonic() > deadline:
                raise RunError(f"Slurm does not answer: {done.stderr.strip()} Run the same command again.")
            time.sleep(_LONGEST_PAUSE)
        return {
            int(number): state for number, state in re.findall(r"^(\d+) (\w+)", done.stdout, re.MULTILINE)
        }


def _outcome(folder: Path, number: int) -> Failure | None:
    """Returns what a task that has left the queue wrote about its end."""
    if f"{number}.outcome" not in os.listdir(folder):  # Unlike a look at the file, this renews NFS's cache.
        return Failure(f"Its Slurm job ended early. See {folder}/{number}.log.", 1, cause="lost")
    fields = json.loads((folder / f"{number}.outcome").read_text())
    return fields and Failure(*fields)
