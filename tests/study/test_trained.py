"""Studies and reports of runs that really train."""

import json
import shutil

import jax
import numpy as np
import pytest

from benchmarks.keep import keep
from mtl_jax import train
from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.data.loading import load_tasks
from mtl_jax.inference.model import Model
from mtl_jax.inference.predictor import predictors_of
from mtl_jax.report.probes import task_gradients
from mtl_jax.runs.checkpoints import Checkpoints
from mtl_jax.runs.folder import Folder
from mtl_jax.study import compare, report
from mtl_jax.system.devices import Devices
from tests.tiny import TINY, tiny_config

pytestmark = pytest.mark.usefixtures("no_charts")
COMPACT = {"config.json", "model.json", "results.json", "predictions.npz", "metrics.jsonl"}


@pytest.fixture(scope="module")
def conflict(tmp_path_factory):
    """Each task sorts the same 32 words in its own way, and the loudest takes the network's one dimension."""
    folder, random = tmp_path_factory.mktemp("conflict"), np.random.default_rng(0)
    tasks = {}
    for name in ("first", "second", "third"):
        labels = random.permutation(32) % 2
        rows = (
            f"word{word} {first} {second},{'ab'[labels[word]]}\n"
            for word in range(32)
            for first, second in ["pq", "qp", "pr", "rp", "qr", "rq", "pp", "qq", "rr"]
        )
        (folder / f"{name}.csv").write_text("text,label\n" + "".join(rows))
        tasks[name] = TaskConfig(path=str(folder / f"{name}.csv"), weight=30 if name == "first" else 1)
    small = {
        "model.embedding_size": 1,
        "model.hidden_size": 1,
        "model.dropout": 0.0,
        "data.test_fraction": 0.25,
    }
    steps = {"max_steps": None, "epochs": 12, "eval_every": 1000, "log_every": 50, "learning_rate": 0.05}
    config = override(
        Config(tasks=tasks), TINY | small | {f"train.{key}": value for key, value in steps.items()}
    )
    return config, folder / "study", compare(config, folder / "study", seeds=3, devices=1)


@pytest.mark.long
def test_tasks_built_to_conflict_are_reported_as_hurt(conflict):
    _, _, summary = conflict
    assert summary["recommended"] == "single-stack"
    assert summary["methods"]["hard"]["verdict"] == "worse"
    assert "hard hurts" in " ".join(summary["conclusion"])


def test_compact_scores_alone_resume_and_give_the_same_summary(conflict, tmp_path, monkeypatch):
    config, study, summary = conflict
    keep(study, tmp_path)
    assert {path.name for path in tmp_path.glob("*/*")} == COMPACT
    assert not any(str(study.parent) in path.read_text() for path in tmp_path.rglob("*.json"))
    monkeypatch.setattr(
        "mtl_jax.study.executors.base.resolve_and_run",
        lambda *arguments, **options: pytest.fail("It trained."),
    )
    assert compare(config, tmp_path, seeds=3) == summary
    page = (tmp_path / "report.html").read_text()
    assert "checkpoints are gone" in page
    assert "mistakes.json is gone" in page


def test_cosines_outlive_the_data_and_the_page_says_when_they_cannot_be_had(conflict, tmp_path):
    config, study, _ = conflict
    run = shutil.copytree(study / "hard-seed0", tmp_path / "run")
    saved = json.loads((run / "config.json").read_text())
    saved["tasks"]["first"]["path"] = str(tmp_path / "gone.csv")
    (run / "config.json").write_text(json.dumps(saved))
    report(run)
    assert (run / "tables/gradient_cosine.csv").read_text() == (
        study / "tables/gradient_cosine.csv"
    ).read_text()
    (run / "probes.json").unlink()
    report(run)
    assert "The training data are gone" in (run / "report.html").read_text()
    shutil.copy(config.tasks["second"].path, tmp_path / "gone.csv")
    report(run)
    assert "The training rows of first have changed" in (run / "report.html").read_text()


def test_a_step_along_a_tasks_gradient_changes_each_loss_by_the_inner_product(conflict):
    config, study, _ = conflict
    folder = Folder(study / "hard-seed0")
    spec, (_, (params,)) = folder.spec(), Checkpoints(folder.store / "checkpoints").best("params")
    examples = {name: data.splits["train"].take(range(40)) for name, data in load_tasks(config).items()}
    rows = {name: spec.preprocessor.encode(spec.tasks[name], own) for name, own in examples.items()}
    gradients = task_gradients(spec, params, rows)
    flat, unravel = jax.flatten_util.ravel_pytree({name: params[name] for name in ("embedding", "encoder")})
    direction = gradients["second"] / np.linalg.norm(gradients["second"])

    def loss(name, step):
        moved = params | unravel(flat + step * direction)
        found = Model(config, predictors_of(spec, lambda _: {"params": moved}, Devices.local(1))).predict(
            name, examples[name].texts
        )
        pairs = zip(found, examples[name].labels, strict=True)
        return -np.mean([np.log(row["probabilities"][label]) for row, label in pairs])

    for name in config.tasks:
        slope = (loss(name, 1e-3) - loss(name, -1e-3)) / 2e-3
        assert gradients[name] @ direction == pytest.approx(slope, abs=2e-3)


@pytest.mark.long
@pytest.mark.parametrize(
    ("method", "tables"),
    [("BCDE", ["gates", "label_similarity"]), ("htan-spd", ["distances_block1"])],
)
def test_reports_of_the_mechanisms(tmp_path, method, tables):
    train(tiny_config(method, ("books", "stars", "kitchen")), tmp_path, devices=1)
    report(tmp_path)
    written = {path.stem for path in (tmp_path / "tables").iterdir()}
    assert written == {
        "scores",
        "calibration",
        "abstaining",
        "by_label1",
        "by_label3",
        "gradient_cosine",
        *tables,
    }
    probes = json.loads((tmp_path / "probes.json").read_text())
    np.testing.assert_allclose(np.diagonal(probes["gradient_cosine"]["cosine"]), 1)
    if "C" in method:
        names = probes["label_similarity"]["names"]
        assert (names[2], len(names)) == ("kitchen: negative", len(probes["label_similarity"]["cosine"]))
