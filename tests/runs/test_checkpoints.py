import errno
import os
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
import pytest
from gcsfs.retry import HttpError

from mtl_jax.errors import UserError
from mtl_jax.runs.checkpoints import Checkpoints
from mtl_jax.runs.faults import OutageError, StorageError
from mtl_jax.runs.storage import open_store
from tests.runs.helpers import checkpoints, contents


def save(folder, steps_and_best):
    own = checkpoints(folder)
    for step, best in steps_and_best:
        own.save(step, {"w": np.full(3, step, np.float32)}, {"count": np.array(step)}, {"best_step": best})
    own.close()
    return own


def test_the_latest_two_and_their_best_are_kept_across_restarts(tmp_path):
    assert save(tmp_path, [(1, None), (2, 2), (3, 2), (4, 2)]).steps() == [4, 3, 2]
    assert save(tmp_path, [(5, 5)]).steps() == [5, 4, 2]
    own = save(tmp_path, [(6, 5), (7, 5)])
    assert own.steps() == [7, 6, 5]
    step, (params,) = own.best("params")
    assert (step, params["w"].tolist()) == (5, [5, 5, 5])
    assert own.latest()[2] == {"count": 7}


def test_before_any_evaluation_the_latest_is_the_best(tmp_path):
    with pytest.raises(UserError, match="holds no checkpoint"):
        checkpoints(tmp_path).best("params")
    assert save(tmp_path, [(1, None), (2, None)]).best("params")[0] == 2


def test_readable_arrays_with_the_wrong_values_count_as_damage(tmp_path, caplog):
    own = save(tmp_path, [(1, 1), (2, 2), (3, 3)])
    save(tmp_path / "other", [(9, 9)])
    (tmp_path / "checkpoints/3/params").rename(tmp_path / "aside")
    (tmp_path / "other/checkpoints/9/params").rename(tmp_path / "checkpoints/3/params")
    assert own.best("params")[0] == 2
    assert "checksum" in caplog.text


@pytest.mark.parametrize("content", [None, b"", b"\xff rubbish", b"{}", b"[]"])
def test_any_file_that_is_lost_or_garbled_is_damage_or_harmless(tmp_path, content):
    own, steps = save(tmp_path, [(1, 1), (2, 2)]), set()
    for path in [path for path in (tmp_path / "checkpoints/2").rglob("*") if path.is_file()]:
        sound = path.read_bytes()
        path.unlink() if content is None else path.write_bytes(content)
        progress, params, state = own.latest()
        assert params["w"][0] == state["count"] == progress["best_step"], path
        steps.add(progress["best_step"])
        path.write_bytes(sound)
    assert steps == {1, 2}


@pytest.mark.parametrize("prefix", ["", "mounted://"])
def test_a_damaged_step_is_set_aside_and_a_half_written_one_deleted(tmp_path, prefix):
    save(tmp_path, [(1, 1), (2, 1), (3, 1)])
    (tmp_path / "checkpoints/2/params/manifest.ocdbt").write_bytes(b"rubbish")
    (tmp_path / "checkpoints/3/commit_success.txt").unlink()
    damaged = contents(tmp_path / "checkpoints/2")
    own = Checkpoints(open_store(f"{prefix}{tmp_path}/checkpoints"))
    assert own.latest()[2] == {"count": 1}
    own.discard_after(1)
    assert own.store.names() == ["1", "damaged"]
    assert save(tmp_path, [(2, 2), (3, 3), (4, 4)]).steps() == [4, 3]
    (aside,) = (tmp_path / "checkpoints/damaged").iterdir()
    assert contents(aside) == damaged


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (OSError(errno.EIO, "Input/output error"), OutageError),
        (PermissionError(errno.EACCES, "Permission denied"), StorageError),
        (ValueError("UNAVAILABLE: Error reading the manifest"), OutageError),
        (ValueError("UNKNOWN: Failed to read [os_error_code='5']"), OutageError),
        (HttpError({"code": 503, "message": "Service Unavailable"}), OutageError),
        (RuntimeError("can't start new thread"), Exception),
        (MemoryError(), Exception),
    ],
)
def test_no_other_error_counts_as_damage(tmp_path, monkeypatch, caplog, error, raised):
    def restore(handler, folder):
        raise Exception("Orbax wraps some errors") from error

    own = save(tmp_path, [(1, 1), (2, 2)])
    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", restore)
    for load in (own.latest, lambda: own.best("params")):
        with pytest.raises(raised) as caught:
            load()
        assert caught.type is raised
    assert "damaged" not in caplog.text


def test_a_file_that_a_disk_cannot_look_at_is_not_missing(tmp_path):
    own, file = save(tmp_path, [(1, 1), (2, 2)]), tmp_path / "checkpoints/2/params/_METADATA"
    file.unlink()
    file.symlink_to(file)  # Orbax takes the error, as any other, for the file's absence.
    with pytest.raises(StorageError, match="Cannot read"):
        own.latest()


@pytest.mark.parametrize("call", ["stat", "read_bytes"])
def test_a_failing_mount_costs_neither_the_latest_nor_the_best(tmp_path, monkeypatch, call):
    owner, name = (os, "4/commit_success.txt") if call == "stat" else (Path, "4/progress/metadata")
    working = getattr(owner, call)

    def failing(path, **options):
        if str(path).endswith(name):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return working(path, **options)

    def resume():
        own.discard_after(4)
        own.save(5, {"w": np.zeros(3)}, {"count": np.array(5)}, {"best_step": 5})
        own.close()

    save(tmp_path, [(2, 2), (3, 2), (4, 2)])
    own = Checkpoints(open_store(f"mounted://{tmp_path}/checkpoints"))
    with monkeypatch.context() as patch:
        patch.setattr(owner, call, failing)
        with pytest.raises(OutageError):
            resume()
        own.close()
    assert {2, 4} <= set(own.steps())


def test_a_truncated_array_leaves_no_read_running(tmp_path, capfd):
    own, random = Checkpoints(open_store(tmp_path)), np.random.default_rng(0)
    for step in (1, 2):
        own.save(
            step,
            {f"w{n}": random.normal(size=(200, 200)) for n in range(40)},
            {"n": np.ones(1)},
            {"best_step": step},
        )
    own.close()
    for path in [path for path in tmp_path.glob("2/params/*/d/*") if path.stat().st_size > 100_000]:
        sound = path.read_bytes()
        path.write_bytes(sound[: len(sound) // 2])
        assert own.best("params")[0] == 1
        path.write_bytes(sound)
    assert own.best("params")[0] == 2
    assert "Event loop is closed" not in capfd.readouterr().err
