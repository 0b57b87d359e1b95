"""Driving `worker.sh` over ssh, and reading what it reports."""

import dataclasses
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from . import gcloud
from .gcloud import Command, GcloudError
from .machines import Machine

ARCHIVE = "mtl-jax-job.tar.gz"
_ROOT = ".mtl_jax"  # In the home folder of each worker.
_SCRIPT = f"{_ROOT}/job/worker.sh"
_REPORT = re.compile(r"mtl-jax-report (\w+) (\d+) (\S+) ([\d.]+) (\d+) ?(.*)")
_SIGTERM_STATUS = "143"


@dataclasses.dataclass(frozen=True)
class WorkerReport:
    """What one worker's `worker.sh` says about its training process."""

    state: str  # idle, running, stopped, lost (in a reboot, say), or training's exit status.
    worker: int
    job: str
    ended: float
    log_size: int
    last_line: str

    @property
    def interrupted(self) -> bool:
        return self.state in ("idle", "lost", _SIGTERM_STATUS)

    @property
    def crashed(self) -> bool:
        return self.state.isdigit() and self.state not in ("0", _SIGTERM_STATUS)

    @property
    def summary(self) -> str:
        words = {"0": "finished", "idle": "not started", "lost": "interrupted"}
        if self.crashed:
            return f"failed with status {self.state}"
        return "interrupted" if self.state == _SIGTERM_STATUS else words.get(self.state, self.state)


def report_to_show(reports: Sequence[WorkerReport]) -> WorkerReport:
    """Returns the report of the worker that crashed first, or else of the one that logs the progress."""
    crashed = [report for report in reports if report.crashed]
    if crashed:
        return min(crashed, key=lambda report: report.ended)
    return max(reports, key=lambda report: report.log_size)


@dataclasses.dataclass(frozen=True)
class Workers:
    """Runs `worker.sh` on the hosts of one TPU VM."""

    machine: Machine

    def upload_command(self) -> Command:
        return self._connect("scp", ARCHIVE, f"{self.machine.name}:", "--worker=all")

    def install_command(self) -> Command:
        """Returns the command that installs the job and deletes the archive, which may hold secrets.

        gcloud repeats a command whose connection drops. A repeat finds no `incoming` after a success, and
        an empty one after a failure, so it ends as the first try did.
        """
        new = f"{_ROOT}/incoming"
        unpack = f"rm -rf {new} && mkdir -p {new} && chmod 700 {_ROOT} && tar -xzf {ARCHIVE} -C {new}"
        return self._ssh(
            f"if [ -e {ARCHIVE} ]; then {unpack} && rm {ARCHIVE}; fi"
            f" && if [ -e {new} ]; then bash {new}/worker.sh install; fi"
            f" || {{ rm -rf {ARCHIVE} {new}; mkdir -p {new}; exit 1; }}"
        )

    def start_command(self, job: str, arguments: Sequence[str]) -> Command:
        return self._ssh(shlex.join(["bash", _SCRIPT, "start", job, *arguments]))

    def report_command(self) -> Command:
        return self._ask("report", otherwise="echo mtl-jax-report idle 0 - 0 0")

    def install(self, folder: Path) -> None:
        """Sends the archive in `folder` to every worker, and installs what it needs."""
        gcloud.run(self.upload_command(), timeout=3600, folder=folder)
        gcloud.run(self.install_command(), timeout=1800)

    def start(self, job: str, arguments: Sequence[str]) -> None:
        gcloud.run(self.start_command(job, arguments))

    def reports(self, count: int) -> list[WorkerReport]:
        """Returns each worker's report. Raises `GcloudError` if fewer than `count` answer."""
        matches = _REPORT.findall(gcloud.run(self.report_command()))
        if len(matches) < max(count, 1):
            raise GcloudError(f"Only {len(matches)} of the {count} workers of {self.machine.name} answered.")
        reports = [
            WorkerReport(state, int(worker), job, float(ended), int(size), line.strip())
            for state, worker, job, ended, size, line in matches
        ]
        return sorted(reports, key=lambda report: report.worker)

    def log(self, worker: int, lines: int) -> str:
        return gcloud.run(self._ask(f"logs {lines}", worker=str(worker)))

    def stop(self) -> None:
        """Stops training, and returns when it has saved and ended."""
        gcloud.run(self._ask("stop"))

    def _ask(self, action: str, worker: str = "all", otherwise: str = "true") -> Command:
        return self._ssh(f"if [ -e {_SCRIPT} ]; then bash {_SCRIPT} {action}; else {otherwise}; fi", worker)

    def _ssh(self, script: str, worker: str = "all") -> Command:
        return self._connect("ssh", self.machine.name, f"--worker={worker}", f"--command={script}")

    def _connect(self, *words: str) -> Command:
        zone = self.machine.zone
        return zone.command("tpu-vm", *words, *(["--internal-ip"] if zone.internal_ip else []))
