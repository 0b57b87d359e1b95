"""A cloud in a temporary folder. Every test here has a PATH on which the only `gcloud` is the stand-in."""

import contextlib
import fcntl
import importlib.util
import json
import shlex
import shutil
import sys
import time
import types
from pathlib import Path

import pytest

from mtl_jax.cli import main
from mtl_jax.launch import watch

HERE = Path(__file__).parent
_spec = importlib.util.spec_from_file_location("stand_in_gcloud", HERE / "stand_in_gcloud.py")
stand_in = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(stand_in)

NAMES = """bash cat chmod cp date dirname flock gzip mkdir mkfifo mv
nohup rm setsid sleep tail tar touch tr true wc"""
TOOLS = {name: shutil.which(name) for name in NAMES.split()}

# The workers start with no uv, so that its installation is run too.
PYTHON3 = """
[[ "$1 $2 $3 ${*: -1}" == "-m pip install uv" ]] || exit 2
mkdir -p "${*: -2:1}/bin" && cp "$STAND_IN_CLOUD/uv" "${*: -2:1}/bin/uv"
"""
UV = """
echo "$*" >>"$STAND_IN_CLOUD/installs"
if [[ -e $STAND_IN_CLOUD/broken-installer ]]; then echo "No solution found" >&2; exit 1; fi
if [[ $1 == venv ]]; then
  mkdir -p "${*: -1}/bin" && cp "$STAND_IN_CLOUD/python" "${*: -1}/bin/python"
  mkfifo "$HOME/orders"
else
  [[ -s ${*: -1} ]]
fi
"""
# Stands for training: it notes how it was called, and ends as the test tells it to.
TRAINER = """
trap 'echo saved; exit 143' TERM
exec 3<>"$HOME/orders"
printf '%s\\0' "$@" >"$HOME/arguments"
printf %s "${NOTE:-}" >"$HOME/note"
echo "step 1 on $STAND_IN_HOST"
touch "$HOME/.mtl_jax/state/listening"
read -r -t 120 -u 3 status words || exit 99
echo "$words"
exit "$status"
"""
REAL_TRAINER = """
[[ $* != *gs://* && $* != *--distributed* ]] || exit 99 # Either would reach beyond this machine.
exec {python} "$@"
"""


def write_program(path, body):
    path.write_text(f"#!{TOOLS['bash']}\n{body}")
    path.chmod(0o755)


class Cloud(stand_in.Cloud):
    """The test's hand on the cloud, whose one VM is named `vm`."""

    write_program = staticmethod(write_program)

    def __init__(self, path, monkeypatch, capsys):
        super().__init__(path)
        self.path, self.monkeypatch, self.capsys = path, monkeypatch, capsys
        for folder in (path / "bin", path / "worker-bin"):
            folder.mkdir(parents=True)
        for name, program in TOOLS.items():
            (path / "worker-bin" / name).symlink_to(program)
        (path / "bin/bash").symlink_to(TOOLS["bash"])
        code = f"import sys; sys.path.append({str(HERE)!r}); import stand_in_gcloud; stand_in_gcloud.main()"
        write_program(path / "bin/gcloud", f'exec {shlex.join([sys.executable, "-IS", "-c", code])} "$@"')
        write_program(path / "worker-bin/hostname", 'echo "$STAND_IN_HOST"')
        write_program(path / "worker-bin/python3", PYTHON3)
        write_program(path / "uv", UV)
        write_program(path / "python", TRAINER)
        (path / "calls.jsonl").touch()
        self.write({"tpu-vm": {}, "queued-resources": {}, "faults": {}})

    def use_real_trainer(self):
        write_program(self.path / "python", REAL_TRAINER.format(python=shlex.quote(sys.executable)))

    def command(self, action, *words):
        status = main(["launch", action, "--name=vm", "--zone=us-central2-b", *map(str, words)])
        out, err = self.capsys.readouterr()
        return types.SimpleNamespace(status=status, out=out, err=err)

    def launch(self, *words, events=(), config="quickstart"):
        """`launch tpu`. Each of `events` happens between two polls; None lets a poll pass."""
        pending = [*events, *[None] * 25]

        def between_polls(seconds):
            assert pending, "the launcher keeps on polling"
            if event := pending.pop(0):
                event()

        self.monkeypatch.setattr(watch, "time", types.SimpleNamespace(sleep=between_polls))
        defaults = ["--accelerator=v4-8", "--workdir=gs://bucket/run"]
        result = self.command("tpu", *([config] if config else []), *defaults, *words)
        assert not any(pending), f"the launcher ended early:\n{result.err}"
        return result

    def calls(self, verb=None):
        calls = [json.loads(line) for line in (self.path / "calls.jsonl").read_text().splitlines()]
        return [words for words in calls if verb in (None, words[3])]

    def starts(self):
        return sum("worker.sh start" in " ".join(words) for words in self.calls("ssh"))

    def names(self):
        world = self.read()
        return {*world["tpu-vm"], *world["queued-resources"]}

    def file(self, name, worker=0):
        return Path(self.home("vm", worker), name)

    def arguments(self, worker=0):
        self.wait_for(self.file(".mtl_jax/state/listening", worker).exists)
        return self.file("arguments", worker).read_text().split("\0")[:-1]

    @contextlib.contextmanager
    def editing(self):
        world = self.read()
        yield world
        self.write(world)

    @staticmethod
    def wait_for(condition):
        deadline = time.monotonic() + 600
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)

    def wait_for_exit(self, worker=0):
        with self.file(".mtl_jax/lock", worker).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)

    def end(self, status=0, words="done", worker=0):
        self.arguments(worker)
        self.file("orders", worker).write_text(f"{status} {words}\n")
        self.wait_for_exit(worker)

    def add_foreign_vm(self, **fields):
        with self.editing() as world:
            self.boot(world, "vm", {"acceleratorType": "v4-8", "labels": {"team": "vision"}, **fields})

    def set_request(self, state, **error):
        with self.editing() as world:
            world["queued-resources"]["vm"]["state"] = {"state": state, "failedData": {"error": error}}

    def grant(self):
        with self.editing() as world:
            request = world["queued-resources"]["vm"]
            request["state"] = {"state": "ACTIVE"}
            self.boot(
                world, "vm", {**request["tpu"]["nodeSpec"][0]["node"], "queuedResource": request["name"]}
            )

    def preempt(self, initiator="SERVICE"):
        with self.editing() as world:
            if request := world["queued-resources"].get("vm"):
                request["state"] = {"state": "SUSPENDED", "stateInitiator": initiator}
                self.destroy(world, "vm")
            else:
                world["tpu-vm"]["vm"]["state"] = "PREEMPTED"
                for worker in range(len(world["tpu-vm"]["vm"]["networkEndpoints"])):
                    self.cut_power("vm", worker)

    def fail(self, command, message, times=1):
        with self.editing() as world:
            world["faults"][command] = [message] * times


@pytest.fixture(autouse=True)
def cloud(tmp_path, monkeypatch, capsys):
    if missing := [name for name, program in TOOLS.items() if program is None]:
        pytest.skip(f"the worker script needs {', '.join(missing)}")
    cloud = Cloud(tmp_path / "the cloud", monkeypatch, capsys)
    monkeypatch.setenv("PATH", str(cloud.path / "bin"))
    monkeypatch.setenv("STAND_IN_CLOUD", cloud.folder)
    monkeypatch.setenv("HOME", str(tmp_path))  # Keeps the developer's ssh key and agent out of it.
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.chdir(tmp_path)
    assert shutil.which("gcloud") == str(cloud.path / "bin/gcloud")
    yield cloud
    world = cloud.read()
    for name in list(world["tpu-vm"]):
        cloud.destroy(world, name)


@pytest.fixture(autouse=True)
def _no_tracing(monkeypatch, request):
    """It takes longer than the rest of a launch, so only its own tests have it."""
    if "test_rehearsal" not in request.node.nodeid:
        monkeypatch.setattr("mtl_jax.launch.rehearsal._configs", lambda *arguments: ())
