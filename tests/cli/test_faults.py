"""The program under a full disk, a kill and Ctrl-C."""

import errno
import os
import signal
import subprocess
import sys

import pytest

import mtl_jax
from mtl_jax.atomic import replacing
from mtl_jax.cli import main
from mtl_jax.runs.storage import LocalStore
from tests.runs.helpers import contents, interrupt, trained, usual


def python(program, *arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "timeout": 120} | options
    return subprocess.run([sys.executable, "-c", program, *map(str, arguments)], **options)


def export(run, out):
    return main(["export", str(run), "--out", str(out)])


@pytest.fixture(scope="module")
def old_export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    assert export(trained(usual()), folder) == 0
    return folder


def failing_at(monkeypatch, method, name):
    real = getattr(LocalStore, method)

    def failing(store, path, *arguments):
        if path.endswith(name):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) if method == "_put" else KeyboardInterrupt
        return real(store, path, *arguments)

    monkeypatch.setattr(LocalStore, method, failing)


@pytest.mark.parametrize("name", ["weights_0.safetensors", "functions.json"])
def test_a_full_disk_leaves_the_old_export_as_it_was(old_export, monkeypatch, capsys, name):
    before = contents(old_export)
    failing_at(monkeypatch, "_put", name)
    assert export(trained(usual()), old_export) == 1
    assert "no space left" in capsys.readouterr().err
    assert contents(old_export) == before


def test_an_export_that_is_stopped_between_two_files_is_refused_and_can_be_made_again(
    old_export, monkeypatch
):
    before = contents(old_export).keys()
    with monkeypatch.context() as patch:
        failing_at(patch, "replace", "task_1.jaxexport")
        assert export(trained(usual()), old_export) == 130
    with pytest.raises(mtl_jax.UserError, match="incomplete export"):
        mtl_jax.load(old_export)
    assert export(trained(usual()), old_export) == 0
    assert contents(old_export).keys() == before


def test_every_command_says_that_a_run_has_not_finished(tmp_path, capsys):
    run, out = tmp_path / "run", tmp_path / "out"
    interrupt(usual(), run, 9)
    for command, said in (
        (["predict", run, "--text", "dull"], "checkpoint of step 9"),
        (["evaluate", run], "checkpoint of step 9"),
        (["export", run, "--out", out], "checkpoint of step 9"),
        (["predict", out, "--text", "dull"], "had not finished"),
    ):
        assert main(list(map(str, command))) == 0
        assert capsys.readouterr().err.count(said) == 1
    assert main(["predict", str(trained(usual())), "--text", "dull"]) == 0
    assert "finished" not in capsys.readouterr().err


def test_a_killed_writers_draft_is_removed_and_a_living_ones_is_not(tmp_path):
    program = """
import os, pathlib, signal, sys
from mtl_jax.atomic import replacing
with replacing(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("new")
    if sys.argv[2:]:
        os.kill(os.getpid(), signal.SIGKILL)
"""
    (tmp_path / "mine.partial").touch()
    with replacing(tmp_path / "living") as draft:
        draft.write_text("kept")
        assert python(program, tmp_path / "killed", "die").returncode == -signal.SIGKILL
        assert len(list(tmp_path.glob(".killed.*.partial"))) == 1
        assert python(program, tmp_path / "later").returncode == 0
    assert contents(tmp_path) == {"living": b"kept", "later": b"new", "mine.partial": b""}
