"""Folders whose dev and test rows were carved keep those rows, whichever release wrote them."""

import json

import pytest

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.config import Config, TaskConfig
from mtl_jax.data.identity import canonical_text
from mtl_jax.experiment.resolve import resolve
from mtl_jax.runs.files import FORMAT_VERSION
from mtl_jax.runs.folder import Folder
from mtl_jax.study import compare, report
from tests.formats.carved import SERVED, STOP, config_of, continued_config, evaluated
from tests.formats.samples import assert_same_answers, unpack


@pytest.fixture(params=range(2, FORMAT_VERSION + 1))
def then(request, tmp_path, monkeypatch):
    unpack(f"version{request.param}_carved", tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads((tmp_path / "answers.json").read_text())


def stored_results(name):
    return Folder(name).store.read_json("results.json")


@pytest.mark.parametrize("name", SERVED)
def test_it_predicts_as_it_did_is_scored_on_its_own_rows_and_reports(then, name):
    model = mtl_jax.load(name)
    assert_same_answers(model, then[name]["answers"])
    scores = evaluated(name)
    for task in model.tasks:
        assert scores["test"][task] == pytest.approx(then[name]["scores"]["test"][task])
        dev = stored_results(name)["dev"] if model.trained_on_dev(task) else then[name]["scores"]["dev"]
        assert scores["dev"][task] == pytest.approx(dev[task])
    if name not in ("unfinished", "export"):
        assert report(name, gradients=False).endswith("report.html")


def test_the_commands_that_made_them_resume_them(then, no_encoders):
    before = Folder("unfinished").fingerprints()
    results = mtl_jax.train(config_of(), "unfinished", devices=1)
    assert (results["train"]["resumed_from"], results["train"]["steps"]) == (STOP, 12)
    assert Folder("unfinished").fingerprints() == before
    assert len(Folder("unfinished").seen_texts().train) > 300
    for name, config in (
        ("linear", config_of(method="tfidf-pooled", train__folds=3)),
        ("continued", continued_config()),
    ):
        assert mtl_jax.train(config, name, devices=1)["test"] == then[name]["scores"]["test"]
    assert mtl_jax.auto(config_of(), "auto", 60, devices=1)["test"] == then["auto"]["scores"]["test"]


def test_a_study_gains_a_seed_on_its_own_rows(then):
    summary = compare(config_of(), "study", seeds=2, devices=1, gradients=False)
    assert summary["methods"]["hard"]["seeds"] == [0, 1]
    assert Folder("study/hard-seed1").fingerprints() == Folder("study/hard-seed0").fingerprints()


@pytest.mark.parametrize("old_file", ["intact", "edited", "deleted"])
def test_a_run_that_starts_from_one_holds_out_none_of_its_training_texts(then, old_file, tmp_path, capsys):
    def canonical(config, split):
        return set(map(canonical_text, resolve(config, on_cpu=True).corpus.split(split)["books"].texts))

    trained, *not_trained = (
        canonical(Folder("finished").config(), split) for split in ("train", "dev", "test")
    )
    if old_file != "intact":  # Format 2 could hold out a text and train on it with other punctuation.
        trained -= set.union(*not_trained)
    if old_file == "edited":
        (tmp_path / "books.csv").write_text((tmp_path / "more_books.csv").read_text())
    elif old_file == "deleted":
        (tmp_path / "books.csv").unlink()
    config = Config(tasks={"books": TaskConfig(path="more_books.csv")}, init_from="finished")
    held_out = canonical(config, "dev") | canonical(config, "test")
    assert len(held_out) > 30
    assert not held_out & trained
    assert main(["evaluate", "finished", "--task", "books", "--file", "more_books.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["seen_rows"]["books"] >= len(trained)
