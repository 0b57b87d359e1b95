"""Runs `bucket_cases.py` in a network namespace that has loopback alone, so no client can reach a cloud."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ISOLATED = ["unshare", "--map-root-user", "--net"]


@pytest.mark.long
@pytest.mark.parametrize("marks", ["not long", "long"])
def test_the_real_clients_against_the_emulator(tmp_path, marks):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace of its own, from `unshare --map-root-user --net`")
    cases = [HERE / "bucket_cases.py", "-m", marks, f"--basetemp={tmp_path}/cases", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [*ISOLATED, sys.executable, "-m", "pytest", *cases],
        cwd=HERE.parents[1],
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    if "skipped" in done.stdout.splitlines()[-1]:
        pytest.skip("a new network namespace has more interfaces than loopback here")
