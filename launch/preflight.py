"""What is checked on this side before anything is created, so that a mistake costs no VM."""

import logging
import subprocess
from pathlib import Path

from mtl_jax.errors import UserError

from . import gcloud
from .gcloud import Command, GcloudError

logger = logging.getLogger(__name__)

CREDENTIALS_COMMAND = ["gcloud", "auth", "application-default", "print-access-token", "--quiet"]
_KEY = "~/.ssh/google_compute_engine"


def bucket_command(bucket: str) -> Command:
    return ["gcloud", "storage", "buckets", "describe", f"gs://{bucket}", "--format=json"]


def check_bucket(bucket: str) -> None:
    """Refuses a bucket that is known not to exist."""
    try:
        missing = gcloud.fetch(bucket_command(bucket)) is None
    except GcloudError:
        return  # The VM writes to it under its own account, so the user need not be allowed to look.
    if missing:
        raise UserError(
            f"There is no bucket gs://{bucket}. Mend --workdir, or make it with "
            f"`gcloud storage buckets create gs://{bucket} --location=REGION`."
        )


def check_credentials(workdir: str) -> None:
    """Warns if this machine cannot read the bucket. The VM trains under its own account."""
    try:
        gcloud.run(CREDENTIALS_COMMAND)
    except GcloudError:
        logger.warning(
            f"This machine has no application credentials, so `mtl-jax report` and `predict` cannot read "
            f"{workdir} here. Run `gcloud auth application-default login`. Training does not need them."
        )


def check_ssh_key() -> None:
    """Refuses an ssh set-up with which gcloud cannot reach several workers.

    gcloud refuses an agent that holds only other keys, and stalls at a passphrase.
    """
    key = Path(_KEY).expanduser()
    in_agent = _output("ssh-add", "-l")
    if not key.exists():
        if in_agent:  # Otherwise gcloud makes a key without a passphrase, which needs no agent.
            raise UserError(
                f"gcloud reaches several workers only with its key in your ssh agent, and there is no {_KEY} "
                f"yet. Run `ssh-keygen -t rsa -f {_KEY} && ssh-add {_KEY}`."
            )
        return
    if not (fingerprint := _output("ssh-keygen", "-l", "-f", str(key)).split()[1:2]):
        return  # gcloud cannot tell either, and tries.
    if in_agent and fingerprint[0] not in in_agent:
        raise UserError(
            f"gcloud reaches several workers only with its key in your ssh agent. Run `ssh-add {_KEY}`."
        )
    if not in_agent and not _output("ssh-keygen", "-y", "-P", "", "-f", str(key)):
        raise UserError(
            f"{_KEY} has a passphrase, which gcloud cannot ask for on several workers at once. "
            f'Run `eval "$(ssh-agent)" && ssh-add {_KEY}`.'
        )


def _output(*command: str) -> str:
    """Returns what a program prints, or "" if it fails or is not installed."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace")
