"""Trackers, read back from a local MLflow store and from W&B's offline files."""

import json
import threading

import pytest

import mtl_jax
from mtl_jax.config import override
from mtl_jax.errors import Interrupted, UserError
from mtl_jax.runs.logs import read_lines
from mtl_jax.runs.storage import open_store
from mtl_jax.study import compare
from mtl_jax.tracking import TRACKERS
from mtl_jax.tracking.base import Tracker
from tests.tiny import tiny_config


class StopOnce(mtl_jax.Callback):
    def on_log(self, loop, line):
        if loop.step == 4:
            loop.interrupt()


def train_in_two_parts(folder, trackers):
    config = tiny_config(train__trackers=trackers)
    with pytest.raises(Interrupted):
        mtl_jax.train(config, folder, devices=1, callbacks=[StopOnce()])
    return mtl_jax.train(config, folder, devices=1), read_lines(open_store(folder))


@pytest.mark.long
def test_a_resumed_run_is_one_mlflow_run(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    client = pytest.importorskip("mlflow").MlflowClient()
    results, lines = train_in_two_parts(tmp_path / "run", ["mlflow"])
    (run,) = client.search_runs([client.get_experiment_by_name("mtl_jax").experiment_id])
    assert (run.info.run_name, run.info.status, run.data.params["model.hidden_size"]) == (
        "run",
        "FINISHED",
        "4",
    )
    for key in ("loss", "learning_rate", "speed/tokens_per_second"):
        curve = [(point.step, point.value) for point in client.get_metric_history(run.info.run_id, key)]
        assert curve == [(line["step"], line[key]) for line in lines]
    assert run.data.metrics["test/books/accuracy"] == results["test"]["books"]["accuracy"]
    assert not (tmp_path / "run/tensorboard").exists()


def offline_records(path):
    """Reads a .wandb file: a header, then LevelDB's blocks of records."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, content = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (room := -at % 32768) < 7:
            at += room
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        content, at = content + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # A whole record, or the last part of one.
            yield Record.FromString(content)
            content = b""


@pytest.mark.long
def test_a_resumed_run_is_one_wandb_run(tmp_path, monkeypatch):
    settings = {"MODE": "offline", "ERROR_REPORTING": "false"}
    for name, value in (
        settings | dict.fromkeys(["DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"], str(tmp_path))
    ).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    wandb = pytest.importorskip("wandb")
    results, lines = train_in_two_parts(tmp_path / "run", ["wandb", "tensorboard"])
    wandb.teardown()
    records = [
        record
        for path in sorted(tmp_path.glob("wandb/offline-*/*.wandb"))
        for record in offline_records(path)
    ]

    def values(items):
        return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}

    assert {record.run.run_id for record in records if record.HasField("run")} == {
        (tmp_path / "run/trackers/wandb").read_text()
    }
    history = [values(record.history.item) for record in records if record.HasField("history")]
    assert [(row["step"], row["loss"]) for row in history] == [(line["step"], line["loss"]) for line in lines]
    assert values(item for record in records for item in record.config.update)["model.hidden_size"] == 4
    summary = values(item for record in records for item in record.summary.update)
    assert summary["test/books/accuracy"] == results["test"]["books"]["accuracy"]


@pytest.fixture
def records(monkeypatch):
    """Puts a tracker that keeps its records in a dict in MLflow's place."""
    kept = {}

    class Kept(Tracker):
        def open(self, subject, record):
            self.record = kept.setdefault(subject.name, {"group": subject.group})
            return subject.name

        def log(self, step, metrics):
            self.record.setdefault("steps", []).append(step)

        def summarise(self, scores):
            self.record["scores"] = scores

        def close(self, status):
            self.record["status"] = status

    monkeypatch.setitem(TRACKERS._entries, "mlflow", Kept)
    monkeypatch.setattr("mtl_jax.experiment.checks.check_trackers", lambda names: None)
    return kept


def test_a_study_and_its_linear_runs_have_records(tmp_path, records, monkeypatch):
    config = tiny_config(train__trackers=["mlflow"])
    summary = compare(config, tmp_path / "study", seeds=1, gradients=False, devices=1)
    assert records.keys() == {"study", "hard-seed0", "single-stack-seed0", "tfidf", "tfidf-pooled"}
    assert {(record["group"], record["status"]) for record in records.values()} == {("study", "finished")}
    assert records["study"]["scores"]["methods/hard/gain"] == summary["methods"]["hard"]["gain"]
    assert records["hard-seed0"]["steps"] == [4, 8, 12]
    assert "test/books/accuracy" in records["tfidf"]["scores"]


@pytest.mark.long
def test_a_search_has_one_record(tmp_path, records, no_encoders):
    results = mtl_jax.auto(
        tiny_config(train__trackers=["mlflow"]), tmp_path / "best", minutes=0.05, devices=1
    )
    assert list(records) == ["best"]
    assert records["best"]["scores"]["test/books/accuracy"] == results["test"]["books"]["accuracy"]


@pytest.mark.parametrize("fault", ["open", "summarise", "hang"])
def test_a_tracker_that_fails_or_hangs_costs_only_a_warning(tmp_path, records, monkeypatch, caplog, fault):
    over = threading.Event()
    broken = (lambda *arguments: over.wait()) if fault == "hang" else (lambda *arguments: 1 / 0)
    monkeypatch.setattr(TRACKERS["mlflow"], "close" if fault == "hang" else fault, broken)
    monkeypatch.setattr("mtl_jax.tracking.records._SECONDS_TO_FINISH", 0.5)
    config = override(tiny_config("tfidf"), {"train.trackers": "mlflow"})
    assert mtl_jax.train(config, tmp_path)["test"]["books"]["accuracy"] > 0.6
    over.set()
    assert caplog.text.count("The tracker mlflow") == 1


def test_a_tracker_that_is_not_installed_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("mtl_jax.tracking.importlib.util.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"pip install \S+wandb"):
        mtl_jax.train(tiny_config(train__trackers="wandb"), tmp_path)
