import errno
import os
import subprocess
import sys
import time

import pytest

from mtl_jax.errors import RunError, UserError
from mtl_jax.runs.storage import Store, open_store, writing

HOLDER = """
import sys
from mtl_jax.runs.storage import Store, open_store
Store.heartbeat = 0.1
with open_store(sys.argv[1]).lock():
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=["", "mounted://"])
def store(request, tmp_path, monkeypatch):
    monkeypatch.setattr(Store, "heartbeat", 0.125)  # A mount's lease is watched for 16 of them.
    return open_store(f"{request.param}{tmp_path}/a run")


def test_files_are_written_listed_read_and_deleted(store):
    assert store.names() == []
    store.write_json("inner/a.json", {"é": 1})
    store.write("b.txt", "old")
    store.write("b.txt", "new")
    store.write(".DS_Store", "")
    assert store.names() == ["b.txt", "inner"]
    assert (store.read("b.txt"), (store / "inner").read_json("a.json")) == (b"new", {"é": 1})
    with pytest.raises(UserError, match=r"b\.txt is damaged"):
        store.read_json("b.txt")
    with pytest.raises(UserError, match="is a file"):
        (store / "b.txt").names()
    for name in ("inner", "b.txt", "never there"):
        store.delete(name)
    assert store.names() == []
    with pytest.raises(UserError, match="Cannot read"):
        store.read("b.txt")


def test_a_living_holder_blocks_the_folder_and_a_killed_one_does_not(store):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, str(store)], **pipes) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(UserError, match="Another process"), store.lock():
            pass
        holder.kill()
    with store.lock():
        assert store.names() == []


def test_a_lease_that_was_given_back_costs_no_wait(tmp_path, monkeypatch):
    store, waits = open_store(f"mounted://{tmp_path}"), []
    monkeypatch.setattr(time, "sleep", waits.append)
    for _ in range(2):
        with store.lock():
            pass
    assert sum(waits) < store.heartbeat


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    store = open_store(tmp_path)
    store.write("a", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RunError, match="no space left"):
        store.write("a", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_other_failures_are_told_apart(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="Cannot write") as caught:
        open_store(tmp_path / "file" / "run").write("a", "")
    assert caught.value.status == 2
    with pytest.raises(ValueError, match="a bug"), writing("here"):
        raise ValueError("a bug")
    with pytest.raises(UserError, match="Give a local folder"):
        open_store("unknown://place")


@pytest.mark.parametrize(
    "call", ["open(path, 'a')", "os.replace(path, path + '2')", "fcntl.flock(open(path), fcntl.LOCK_EX)"]
)
def test_the_stand_in_for_a_bucket_does_forbid(tmp_path, call):
    (tmp_path / "file").touch()
    program = (
        "import fcntl, os, sys; from tests.runs.driver import forbid_what_buckets_lack\n"
        f"forbid_what_buckets_lack(sys.argv[1]); path = sys.argv[1] + '/file'; {call}"
    )
    root = os.path.join(os.path.dirname(__file__), "..", "..")
    done = subprocess.run([sys.executable, "-c", program, tmp_path], cwd=root, capture_output=True)
    assert done.returncode == 99, done.stderr


def test_a_holder_behind_the_cache_of_a_mount_is_waited_for(tmp_path, monkeypatch):
    """gcsfuse shows the lease unchanged for 60 seconds, though its holder renews it."""
    waits = []

    def wait(seconds):
        waits.append(seconds)
        if sum(waits) > 60 + Store.heartbeat:
            (tmp_path / ".lease").write_text("the holder, later")

    (tmp_path / ".lease").write_text("the holder")
    monkeypatch.setattr(time, "sleep", wait)
    with pytest.raises(UserError, match="Another process"), open_store(f"mounted://{tmp_path}").lock():
        pass


@pytest.mark.parametrize("rival", ["stays", "has left"])
def test_a_holder_that_was_paused_and_replaced_writes_nothing(tmp_path, monkeypatch, rival):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    store, lease, now = open_store(f"mounted://{tmp_path}"), tmp_path / ".lease", time.time()
    inner = store / "inner"
    with store.lock():
        monkeypatch.setattr(time, "time", lambda: now + 100)
        inner.write("a", "after a pause in which nobody came")
        lease.write_text("a rival") if rival == "stays" else lease.unlink()
        monkeypatch.setattr(time, "time", lambda: now + 200)
        for change in (lambda: inner.write("b", ""), lambda: store.delete("inner")):
            with pytest.raises(RunError, match="has taken over"):
                change()
    assert inner.names() == ["a"]
    assert lease.exists() == (rival == "stays")
