"""The program under a full disk, a kill and Ctrl-C."""

import errno
import os
import signal
import subprocess
import sys

import pytest

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.runs.storage import LocalStore
from mtl_jax.system.atomic import replacing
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
from mtl_jax.system.atomic import replacing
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


MAIN = "import sys; from mtl_jax.cli import main; sys.exit(main(sys.argv[1:]))"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_standard_output_on_a_full_disk_is_an_error_without_a_traceback(tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\na fine book,pos\na dull book,neg\n")
    with open("/dev/full", "w") as full:
        done = python(MAIN, "inspect", tmp_path / "rows.csv", stdout=full)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("error: The output is incomplete: No space left")
    assert "Traceback" not in done.stderr


def test_ctrl_c_inside_an_import_that_would_mask_it_ends_quietly(tmp_path):
    masking = (
        "import signal\ntry:\n    signal.raise_signal(2)\nexcept BaseException:\n    raise ImportError\n"
    )
    (tmp_path / "jax.py").write_text(masking)
    program = "import signal; signal.signal(2, signal.default_int_handler); " + MAIN
    done = python(program, "train", "quickstart", "--workdir", "run", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (130, "")


def test_a_truncated_entry_of_the_compilation_cache_is_written_again(tmp_path):
    program = """
import jax, mtl_jax, pathlib, sys
mtl_jax.configure()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
def double(x): return 2 * x
jax.jit(double)(1.0)
(entry,) = pathlib.Path(sys.argv[1]).glob("compiled/jit_double*-cache")
entry.write_bytes(entry.read_bytes()[:20])
jax.clear_caches()
print(jax.jit(double)(1.0), entry.stat().st_size > 20)
"""
    done = python(program, tmp_path, env=os.environ | {"MTL_JAX_CACHE": str(tmp_path)})
    assert (done.stdout, done.stderr) == ("2.0 True\n", "")


def test_a_line_is_logged_while_tfds_has_replaced_the_import_function():
    program = (
        "import logging; from etils import epy; from mtl_jax import cli; cli._log_to_stderr()\n"
        "with epy.lazy_imports(): logging.getLogger('mtl_jax').info('Still working.')"
    )
    done = python(program)
    assert (done.returncode, done.stderr) == (0, "Still working.\n")
