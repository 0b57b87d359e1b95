"""gcsfs and TensorStore against the emulator. `test_buckets.py` runs these, in a network namespace:

unshare --map-root-user --net pytest tests/runs/bucket_cases.py
"""

import asyncio
import fcntl
import itertools
import json
import os
import socket
import struct
import threading
import time
import types

import numpy as np
import pytest

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.errors import UserError
from mtl_jax.runs.checkpoints import Checkpoints
from mtl_jax.runs.storage import Store, open_store
from tests.runs.emulator import Emulator
from tests.runs.helpers import (
    AfterStep,
    assert_identical,
    config_file,
    in_commands,
    interrupt,
    start,
    trained,
    usual,
    wait,
)

pytestmark = pytest.mark.skipif(
    [name for _, name in socket.if_nameindex()] != ["lo"], reason="needs a network with loopback alone"
)

RUN = "gs://bucket/run"
CONFIG = usual(train__max_steps=21, train__trackers="tensorboard")  # It saves steps 7, 10, 14, 20 and 21.
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    with Emulator() as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in list(os.environ):
            if name.startswith(("GOOGLE_", "CLOUDSDK_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in (server.environment() | {"HOME": str(tmp_path_factory.mktemp("home"))}).items():
            patch.setenv(name, value)

        import fsspec.config
        import gcsfs.retry

        fsspec.config.set_conf_env(fsspec.config.conf)
        # It retries as often as ever, without the half minute of pauses.
        patch.setattr(gcsfs.retry, "asyncio", types.SimpleNamespace(sleep=lambda _: asyncio.sleep(0)))
        patch.setattr(Store, "heartbeat", 0.2)
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def bucket(emulator):
    """Empty, as on a first launch."""
    emulator.objects.clear()
    emulator.requests.clear()
    yield emulator
    assert not emulator.credentials


@pytest.fixture
def command(capfd):
    def run(*words):
        status = main(list(map(str, words)))
        out, err = capfd.readouterr()
        assert "Traceback" not in err, err
        return types.SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def train(command, tmp_path):
    return lambda: command("train", config_file(CONFIG, tmp_path), "--workdir", RUN)


@pytest.fixture(scope="module")
def stopped_at_17(emulator):
    emulator.objects.clear()
    interrupt(CONFIG, RUN, 17)
    return dict(emulator.objects)


@pytest.fixture
def half_done(stopped_at_17, bucket):
    bucket.objects.update(stopped_at_17)


def assert_undisturbed(bucket, tmp_path):
    """The run in the bucket equals, bit for bit, one that was trained on a disk in one go."""
    for name, content in bucket.files("run").items():
        (tmp_path / "copy" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "copy" / name).write_bytes(content)
    assert_identical(tmp_path / "copy", trained(CONFIG))
    return json.loads(bucket.files("run")["results.json"])["train"]


def test_files_are_written_listed_read_and_deleted(bucket):
    store = open_store("gs://bucket/a run [1]")
    assert (store.names(), store.exists("b.txt")) == ([], False)
    store.write("b.txt", "new")
    store.write_json("inner/a.json", {"é": 1})
    store.write("inner2", "")
    bucket.put("a run [1]/", b"")  # The placeholders that gcsfuse and the console make.
    bucket.put("a run [1]/inner/", b"")
    bucket.put("a run 1/b.txt", b"another run's")
    assert store.names() == ["b.txt", "inner", "inner2"]
    assert (store.read("b.txt"), (store / "inner").read_json("a.json")) == (b"new", {"é": 1})
    with pytest.raises(UserError, match="is a file"):
        (store / "b.txt").names()
    for name in ("inner", "b.txt", "never there"):
        store.delete(name)
    assert (store.names(), bucket.files("a run 1")) == (["inner2"], {"b.txt": b"another run's"})


def test_train_kill_resume_and_predict_from_an_empty_bucket(bucket, command, train, tmp_path):
    wanted = command("predict", trained(CONFIG), "--task=books", "--text=a gripping read").out
    (killed,) = wait(start(["train", config_file(CONFIG, tmp_path), "--workdir", RUN], at=19, signal=9))
    assert killed.returncode == -9, killed.stderr
    assert ".lease" in bucket.files("run")
    assert train().status == 0
    assert assert_undisturbed(bucket, tmp_path)["resumed_from"] in (10, 14)  # The kill races with a save.
    assert ".lease" not in bucket.files("run")
    assert any(request.startswith("tensorstore write") for request in bucket.requests)
    assert command("predict", RUN, "--task=books", "--text=a gripping read").out == wanted
    assert "probabilities" in wanted


def test_compare_goes_on_after_a_run_that_the_bucket_refused(bucket, command, tmp_path):
    words = ["compare", config_file(usual(train__max_steps=4), tmp_path), "--seeds=1", "--no-gradients"]
    with bucket.failing(403, "write study/hard-seed0/checkpoints"):
        assert command(*words, "--workdir=gs://bucket/study").status == 1
    assert command(*words, "--workdir=gs://bucket/study").status == 0
    files = bucket.files("study")
    assert json.loads(files["summary.json"])["unfinished"] == []
    assert "report.html" in files
    assert not any(name.startswith("failures/") for name in files)


def test_passing_429s_and_503s_are_ridden_out(bucket, half_done, train, tmp_path):
    with (
        bucket.failing(429, "gcsfs write", times=3, after=2) as writes,
        bucket.failing(503, "gcsfs read run/checkpoints/17/params", times=3) as reads,
        bucket.failing(503, "tensorstore write", times=1) as arrays,
        bucket.failing(429, "tensorstore write", times=1) as more_arrays,
    ):
        assert train().status == 0
    assert [fault.hits for fault in (writes, reads, arrays, more_arrays)] == [3, 3, 1, 1]
    assert assert_undisturbed(bucket, tmp_path)["resumed_from"] == 17


@pytest.mark.parametrize(
    ("status", "pattern"),
    [
        (503, "read run/checkpoints/17/params/.*d/"),
        (429, "read run/checkpoints/17/progress"),
        (403, "read run/checkpoints/17/state"),
        (403, "run/checkpoints/17/commit_success"),
        (503, "list run/checkpoints/17/params"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_is_not_damaged(bucket, half_done, train, status, pattern):
    before = bucket.files("run")
    with bucket.failing(status, pattern):
        result = train()
    assert result.status == (2 if status == 403 else 1)
    assert ("Storage Object Admin" if status == 403 else "run the same command again") in result.err
    assert "damaged" not in result.err
    assert bucket.files("run") == before


def test_predictions_never_come_from_a_worse_checkpoint_because_of_an_outage(bucket, half_done):
    best = json.loads(bucket.files("run")["checkpoints/17/progress/metadata"])["best_step"]
    for pattern in (f"read run/checkpoints/{best}/params", "read run/checkpoints/17/progress"):
        with bucket.failing(503, pattern), pytest.raises(UserError, match=r"Cannot read.*503"):
            mtl_jax.load(RUN).predict("books", ["a gripping read"])


def test_a_damaged_checkpoint_is_set_aside_whole(bucket, half_done, train, tmp_path):
    bucket.put("run/checkpoints/17/params/manifest.ocdbt", b"rubbish")
    damaged = bucket.files("run/checkpoints/17")
    assert "is set aside as gs://bucket/run/checkpoints/damaged/17-" in train().err
    kept = bucket.files("run/checkpoints/damaged")
    assert {name.partition("/")[2]: content for name, content in kept.items()} == damaged
    assert assert_undisturbed(bucket, tmp_path)["resumed_from"] == 14


@pytest.mark.parametrize(
    ("status", "pattern"),
    [(403, "tensorstore write run/checkpoints/20/"), (503, "write run/checkpoints/20/commit_success")],
)
def test_a_save_that_fails_loses_no_earlier_one(bucket, half_done, train, tmp_path, status, pattern):
    before = bucket.files("run/checkpoints")
    with bucket.failing(status, pattern):
        result = train()
    assert result.status == (2 if status == 403 else 1)
    assert "error: Cannot write gs://bucket/run/checkpoints" in result.err
    assert before.items() <= bucket.files("run/checkpoints").items()
    assert train().status == 0
    assert assert_undisturbed(bucket, tmp_path)["resumed_from"] == 17


def test_logs_that_cannot_be_written_do_not_end_training(bucket, half_done, train, tmp_path):
    with bucket.failing(503, "write run/metrics.jsonl"):
        result = train()
    assert "The logs will be written later" in result.err
    assert "checkpoints/21/commit_success.txt" in bucket.files("run")
    assert (result.status, "results.json" in bucket.files("run")) == (1, False)
    with bucket.failing(429, "write run/tensorboard", times=6):  # As often as gcsfs tries.
        assert train().status == 0
    assert assert_undisturbed(bucket, tmp_path)["resumed_from"] == 21


@pytest.mark.parametrize("status", [403, 503])
def test_the_lease_is_renewed_again_after_an_outage(bucket, status):
    with open_store(RUN).lock():
        with bucket.failing(status, r"write run/\.lease") as outage:
            deadline = time.monotonic() + 60
            while outage.hits < (12 if status == 503 else 2):  # Two renewals have run out of retries.
                assert time.monotonic() < deadline, "the holder stopped renewing"
                time.sleep(0.05)
        rival = open_store(RUN)
        rival.heartbeat = 1.0  # Patient, since the machine may be busy.
        with pytest.raises(UserError, match="Another process is writing"), rival.lock():
            pass


def test_a_trainer_that_lost_its_lease_writes_nothing_more(bucket, half_done, train):
    left = {}

    def take_over(loop):
        with bucket.failing(503, r"run/\.lease"):
            time.sleep(4 * Store.heartbeat)
            bucket.put("run/.lease", b"a rival")
        left.update(bucket.files("run"))

    with in_commands(AfterStep(18, take_over)):
        result = train()
    assert result.status == 1
    assert "Another process has taken over gs://bucket/run" in result.err
    assert bucket.files("run") == left


@pytest.mark.parametrize(
    ("workdir", "status", "cure"),
    [("gs://bukcet/run", None, "no such bucket"), (RUN, 401, "gcloud auth application-default login")],
)
def test_a_wrong_bucket_or_account_is_the_users_to_mend(bucket, command, tmp_path, workdir, status, cure):
    with bucket.failing(status, times=float("inf") if status else 0):
        result = command("train", config_file(CONFIG, tmp_path), "--workdir", workdir)
    assert (result.status, cure in result.err) == (2, True), result.err


@pytest.mark.long
@pytest.mark.parametrize(
    ("first", "status", "clients", "times"), [(0, 403, "", 1), (1, 403, "", 1e9), (2, 503, "gcsfs", 1e9)]
)
def test_a_fault_at_any_request_of_a_resume_and_a_save_loses_nothing(
    bucket, capfd, first, status, clients, times
):
    """The three kinds of fault take turns, so each request meets one."""

    def save(checkpoints, step):
        try:
            checkpoints.save(step, {"w": np.full(3, step)}, {"count": np.array(step)}, {"best_step": 1})
        finally:
            checkpoints.close()

    store = open_store(RUN) / "checkpoints"
    bucket.put("run/config.json", b"{}")
    for step in (1, 2, 3):
        save(Checkpoints(store), step)
    saved = dict(bucket.objects)
    for after in itertools.count(first, 3):
        bucket.objects = dict(saved)
        with bucket.failing(status, clients, times, after) as fault:
            try:
                checkpoints = Checkpoints(store)
                assert checkpoints.latest()[2] == {"count": 3}
                checkpoints.discard_after(3)
                save(checkpoints, 4)
                latest = {4}
            except UserError:
                latest = {3, 4}
        assert Checkpoints(store).latest()[2]["count"].item() in latest, after
        assert Checkpoints(store).best("params")[0] == 1, after
        assert 3 in Checkpoints(store).steps(), after
        assert "Traceback" not in capfd.readouterr().err, after
        if not fault.hits:
            break
    assert after > 50
