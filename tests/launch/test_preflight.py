"""What is checked before a VM is created. The ssh programs are the real ones, with an agent of the test's."""

import shutil
import subprocess
from pathlib import Path

import pytest

SSH = {name: shutil.which(name) for name in ("ssh-add", "ssh-agent", "ssh-keygen")}
KEY = ".ssh/google_compute_engine"


@pytest.fixture
def agent(cloud, monkeypatch):
    if None in SSH.values():
        pytest.skip("needs OpenSSH's client programs")
    for name, program in SSH.items():
        (cloud.path / "bin" / name).symlink_to(program)
    Path(".ssh").mkdir()
    monkeypatch.setenv("SSH_AUTH_SOCK", "agent")  # Relative, since a socket's path must be short.
    with subprocess.Popen(["ssh-agent", "-D", "-a", "agent"], stdout=subprocess.DEVNULL) as process:
        cloud.wait_for(lambda: subprocess.run(["ssh-add", "-l"], capture_output=True).returncode == 1)
        yield
        process.terminate()


@pytest.mark.parametrize(
    ("passphrase", "held", "accelerator", "cure"),
    [
        ("", [KEY, "other"], "v4-16", None),
        ("", [], "v4-16", None),
        (None, [], "v4-16", None),
        ("", ["other"], "v4-8", None),
        ("", ["other"], "v4-16", f"Run `ssh-add ~/{KEY}`"),
        (None, ["other"], "v4-16", "Run `ssh-keygen"),
        ("a passphrase", [], "v4-16", "has a passphrase"),
    ],
)
def test_a_key_that_gcloud_could_not_use_costs_no_vm(cloud, agent, passphrase, held, accelerator, cure):
    for file, secret in {"other": "", KEY: passphrase}.items():
        if secret is not None:
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-a1", "-N", secret, "-f", file], check=True)
    for file in held:
        subprocess.run(["ssh-add", "-q", file], check=True)
    cloud.fail("tpu-vm create", "as far as this test goes")
    result = cloud.launch(f"--accelerator={accelerator}")
    assert (result.status, len(cloud.calls("create"))) == ((2, 0) if cure else (1, 1))
    assert (cure or "as far as this test goes") in result.err


@pytest.mark.parametrize("signed_in", [True, False])
def test_missing_application_credentials_are_named_before_the_vm_is_created(cloud, signed_in):
    cloud.fail("application-default print-access-token", "not found", times=not signed_in)
    cloud.fail("tpu-vm create", "as far as this test goes")
    result = cloud.launch()
    before, creating, _ = result.err.partition("Creating vm")
    assert creating
    assert ("gcloud auth application-default login" in before) != signed_in
    assert "a-secret-token" not in result.out + result.err
