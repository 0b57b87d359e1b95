"""`export` as users run it: its check, its card, zip files, and what it refuses."""

import json
import shutil
import subprocess
import sys
import zipfile

import pytest
import safetensors.numpy

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.data.synthetic import load_synthetic
from mtl_jax.errors import UserError
from mtl_jax.shipping.card import _licence
from tests.runs.helpers import contents
from tests.shipping.models import TEXTS, assert_same, random_model
from tests.tiny import TINY, tiny_config

pytest.importorskip("onnx")
TASK = "<b>mood</b>"
SECRET = "my own description"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("shipping"), load_synthetic("books").splits["train"]
    lines = [
        json.dumps({"text": text, "label": label})
        for text, label in zip(rows.texts, rows.labels, strict=True)
    ]
    (folder / "rows.jsonl").write_text("\n".join(lines))
    task = TaskConfig(path=str(folder / "rows.jsonl"), descriptions={"positive": SECRET})
    mtl_jax.train(
        override(Config(tasks={TASK: task}), TINY | {"train.max_steps": 200}), folder / "run", devices=1
    )
    return folder / "run"


@pytest.fixture(scope="module")
def export(run):
    mtl_jax.export(run, run.parent / "export", format="onnx")
    return run.parent / "export"


def test_the_command_prints_each_change_and_writes_one_file(run, tmp_path, capsys):
    assert main(["export", str(run), "--format", "onnx", "--int8", "--out", str(tmp_path / "model.zip")]) == 0
    dev = json.loads((run / "results.json").read_text())["dev"][TASK]["accuracy"]
    assert f"dev accuracy {dev:.4f} in the run, {dev:.4f} in the export (+0.0000)" in capsys.readouterr().out
    with zipfile.ZipFile(tmp_path / "model.zip") as archive:
        assert archive.namelist() == [
            "README.md",
            "model.json",
            "model.onnx",
            "predictor.py",
            "tokenizer.json",
        ]
    assert_same(mtl_jax.load(tmp_path / "model.zip").predict_all(TEXTS), mtl_jax.load(run).predict_all(TEXTS))


@pytest.mark.parametrize("test_fraction", [0.2, 0])
def test_a_model_that_was_fitted_to_dev_is_not_scored_on_it(tmp_path, test_fraction):
    # Each text has a word of its own, so a model scores 1 on the rows that it has seen and guesses the rest.
    rows = (f"item{number} here,{'ab'[number % 2]}" for number in range(200))
    (tmp_path / "rows.csv").write_text("\n".join(["text,label", *rows]))
    changes = {"method": "tfidf", "train.folds": 3, "data.test_fraction": test_fraction}
    config = override(Config(tasks={"items": TaskConfig(path=str(tmp_path / "rows.csv"))}), changes)
    results = mtl_jax.train(config, tmp_path / "run")
    (change,) = mtl_jax.export(tmp_path / "run", tmp_path / "export", format="onnx")
    expected = ("test", results["test"]["items"]["accuracy"]) if test_fraction else (None, None)
    assert (change.split, change.run) == expected
    assert "dev accuracy" not in (tmp_path / "export/README.md").read_text()


def test_a_jax_export_has_a_card_too_and_loads_from_a_zip(run, tmp_path):
    mtl_jax.export(run, tmp_path / "model.zip")
    assert mtl_jax.load(tmp_path / "model.zip").predict_all(TEXTS) == mtl_jax.load(run).predict_all(TEXTS)
    with zipfile.ZipFile(tmp_path / "model.zip") as archive:
        assert b"for JAX" in archive.read("README.md")


def test_the_card_has_the_scores_and_nothing_private(run, export):
    card, score = (
        (export / "README.md").read_text(),
        json.loads((run / "results.json").read_text())["test"][TASK]["accuracy"],
    )
    (row,) = (line for line in card.splitlines() if "| test |" in line)
    low, high = map(float, row.split("|")[-2].split(" to "))
    assert f"{score:.4f}" in row
    assert low < score <= high < low + 0.3
    assert r"**\<b\>mood\</b\>**: classification. Labels: negative, positive." in card
    for content in contents(export).values():
        assert str(run.parent).encode() not in content
        assert SECRET.encode() not in content


def test_the_licence_is_that_of_the_model_s_own_card(tmp_path):
    assert _licence(str(tmp_path)) == "not stated"
    (tmp_path / "README.md").write_text("---\nlanguage: en\nlicense: apache-2.0\n---\n# A model")
    assert _licence(str(tmp_path)) == "apache-2.0"


def test_predict_imports_no_jax_and_runs_no_code_from_the_folder(export, tmp_path):
    shutil.copytree(export, tmp_path / "export")
    (tmp_path / "export/predictor.py").write_text("raise SystemExit(7)")
    program = "import sys, mtl_jax.cli as c; c.main(sys.argv[1:]); assert 'jax' not in sys.modules"
    done = subprocess.run(
        [sys.executable, "-Pc", program, "predict", ".", "--text", "fine"],
        cwd=tmp_path / "export",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == mtl_jax.load(export).predict_all(["fine"])[0]


@pytest.mark.parametrize("data", ["there", "gone"])
def test_an_export_that_answers_worse_is_refused_and_the_one_before_stays(
    run, export, tmp_path, monkeypatch, data
):
    shutil.copytree(export, tmp_path / "export")
    monkeypatch.setattr("mtl_jax.shipping.translation.products._GATES", [3, 2, 1, 0])
    if data == "gone":
        monkeypatch.setattr("mtl_jax.shipping.exporting.rows_to_check", lambda *arguments: {})
    with pytest.raises(UserError, match=r"nothing was written.*--max-loss (0\.\d+)") as refusal:
        mtl_jax.export(run, tmp_path / "export", format="onnx")
    assert contents(tmp_path / "export") == contents(export)
    mtl_jax.export(
        run, tmp_path / "export", format="onnx", max_loss=float(str(refusal.value).split()[-1][:-1])
    )
    assert contents(tmp_path / "export") != contents(export)


def test_mistakes_are_explained_and_no_file_of_the_user_s_is_lost(run, export, tmp_path, capsys):
    (tmp_path / "photos.zip").write_text("mine")
    shutil.copytree(export, tmp_path / "cut")
    (tmp_path / "cut/model.onnx").write_bytes(b"\x08")
    for words, said in [
        (["export", run, "--format", "onnx", "--out", run], "holds other files"),
        (["export", run, "--out", tmp_path / "photos.zip"], "exists and is no export"),
        (["export", run, "--int8", "--out", tmp_path / "new"], "goes with --format onnx"),
        (["evaluate", export], "is an ONNX export"),
        (["predict", tmp_path / "photos.zip", "--text", "a"], "Cannot unpack"),
        (["predict", tmp_path / "cut", "--text", "a"], "incomplete or damaged"),
    ]:
        assert main(list(map(str, words))) == 2
        assert said in capsys.readouterr().err
    assert (tmp_path / "photos.zip").read_text() == "mine"


def test_what_has_no_onnx_form_is_refused_by_name(tmp_path, monkeypatch):
    import jax.numpy as jnp

    from mtl_jax.shipping.onnx_folder import write_onnx

    monkeypatch.setattr(
        "mtl_jax.models.hard_sharing.mean_max_pool", lambda states, mask: jnp.arctan(states.sum(1))
    )
    with pytest.raises(UserError, match="method hard has no ONNX form, since it uses `atan`"):
        write_onnx(random_model(tiny_config()), tmp_path, int8=False)


@pytest.mark.long
def test_a_jax_export_holds_no_weights_of_tasks_that_a_model_does_not_serve(tmp_path):
    config = tiny_config(train__fine_tune_epochs=1, train__fine_tune_tasks=["books"])
    mtl_jax.train(config, tmp_path / "run", devices=1)
    assert {change.agreement for change in mtl_jax.export(tmp_path / "run", tmp_path / "export")} == {1.0}
    for stage, task in enumerate(["kitchen", "books"]):
        weights = safetensors.numpy.load_file(tmp_path / f"export/weights_{stage}.safetensors")
        assert {name.split("/")[2] for name in weights if name.startswith("params/tasks/")} == {task}
