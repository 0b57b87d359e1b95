"""The only place that runs `gcloud`. Commands are lists of words, and no local shell sees them."""

import dataclasses
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from mtl_jax.errors import RunError, UserError

Command = list[str]


class GcloudError(RunError):
    """A command failed. The fault may pass: a dropped connection, a VM that is being preempted."""


@dataclasses.dataclass(frozen=True)
class Zone:
    """Where a VM is, and whether to reach it from inside its network."""

    name: str
    project: str | None = None
    internal_ip: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z]+(-[a-z0-9]+)+-[a-z][a-z0-9]*", self.name):
            raise UserError(f"--zone {self.name!r} is not a zone. Give one such as us-central2-b.")
        if self.project is not None and not re.fullmatch(r"[a-z0-9][a-z0-9.:-]*", self.project):
            raise UserError(f"--project {self.project!r} is not a project id. See `gcloud projects list`.")

    @property
    def flags(self) -> list[str]:
        return [f"--zone={self.name}", *([f"--project={self.project}"] if self.project else [])]

    def command(self, *words: str) -> Command:
        """Returns a `gcloud compute tpus` command in this zone."""
        return ["gcloud", "compute", "tpus", *words, *self.flags, "--quiet"]


def run(command: Command, timeout: float = 300, folder: Path | None = None) -> str:
    """Runs a command, and returns its standard output. Raises `GcloudError` if it fails or times out."""
    program = shutil.which(command[0])
    if program is None:
        raise UserError(
            "gcloud is not on PATH. Install the Google Cloud CLI and run `gcloud auth login`, "
            "or see what would be run with --dry-run."
        )
    title = " ".join(command[:5])
    # Files rather than pipes: an ssh that outlives gcloud would hold a pipe open.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        try:
            status = subprocess.run(
                [str(Path(program).absolute()), *command[1:]],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=folder,
                timeout=timeout,
            ).returncode
        except subprocess.TimeoutExpired:
            raise GcloudError(f"`{title}` gave no answer in {timeout:.0f} seconds.") from None
        stdout.seek(0)
        stderr.seek(0)
        output, errors = (file.read().decode(errors="replace") for file in (stdout, stderr))
    if status:
        last_lines = "\n".join(f"{output}\n{errors}".strip().splitlines()[-30:])
        raise GcloudError(f"`{title}` failed with status {status}:\n{last_lines}")
    return output


def fetch(command: Command) -> Any:
    """Returns what a command prints as JSON, or None if the thing is not there. Other failures are raised."""
    try:
        output = run(command)
    except GcloudError as error:
        if re.search(r"\bNOT_FOUND\b|not found: 404", str(error)):
            return None
        raise
    try:
        return json.loads(output)
    except ValueError:
        raise GcloudError(f"`{' '.join(command[:5])}` did not print JSON: {output[:200]!r}") from None
