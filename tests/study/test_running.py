"""Studies whose training is fabricated. `test_trained.py` has those that train."""

import json
import logging
import shutil

import numpy as np
import pytest

from mtl_jax.cli import main
from mtl_jax.config import Config, TaskConfig
from mtl_jax.errors import Interrupted, RunError, UserError
from mtl_jax.study import compare, report, summarise
from tests.tiny import tiny_config

pytestmark = pytest.mark.usefixtures("no_charts")
CONFIG = tiny_config()


@pytest.fixture(autouse=True)
def _no_linear_models(monkeypatch, request):
    if "linear" not in request.node.name:
        monkeypatch.setattr("mtl_jax.study.running.fit_baselines", lambda *arguments: None)


def words(summary):
    return " ".join(summary["conclusion"])


def test_the_summary_agrees_with_the_runs_and_names_the_harm(fabricator, tmp_path):
    fabricator.accuracy = {("hard", "books"): 0.99, ("hard", "kitchen"): 0.55, "htan": 0.95}
    summary = compare(CONFIG, tmp_path, ["hard", "htan", "taan"])

    def scores(method):
        runs = (json.loads((tmp_path / f"{method}-seed{seed}/results.json").read_text()) for seed in range(3))
        return np.array([[run["test"][task]["accuracy"] for task in CONFIG.tasks] for run in runs])

    hard = summary["methods"]["hard"]
    assert hard["mean"] == pytest.approx(scores("hard").mean())
    assert hard["std"] == pytest.approx(scores("hard").mean(1).std(ddof=1))
    assert hard["gain"] == pytest.approx(scores("hard").mean() - scores("single-stack").mean())
    assert hard["gain_interval"][0] < hard["gain"] < hard["gain_interval"][1]
    assert (hard["baseline"], hard["parameters"], hard["seconds"]) == ("single-stack", 1000, 60)
    assert [task["verdict"] for task in hard["tasks"].values()] == ["better", "worse"]
    assert summary["methods"]["taan"]["verdict"] == "noise"
    assert summary["conclusion"][0].startswith("Use htan:")
    for phrase in ("hard hurts kitchen", "htan beats single-stack", "htan beats hard and taan", "synthetic"):
        assert phrase in words(summary)
    assert summary == json.loads((tmp_path / "summary.json").read_text()) == summarise(tmp_path)


def test_the_method_is_chosen_on_dev(fabricator, tmp_path):
    for task in CONFIG.tasks:
        fabricator.accuracy |= {("hard", task, "dev"): 0.6, ("hard", task, "test"): 1.0}
    summary = compare(CONFIG, tmp_path, seeds=1)
    assert summary["recommended"] == "single-stack"
    assert summary["methods"]["hard"]["gain_interval"][0] > 0
    assert summary["methods"]["hard"]["std"] is None
    assert "cover test examples only" in words(summary)


def test_more_methods_and_seeds_extend_a_study_and_widen_its_intervals(fabricator, tmp_path, caplog):
    before = compare(CONFIG, tmp_path, ["hard"], 2)["methods"]["hard"]
    with caplog.at_level(logging.INFO):
        after = compare(CONFIG, tmp_path, ["htan"], 1)["methods"]
    assert fabricator.trained[4:] == [("htan", 0)]
    assert "Run 2 of 2: htan, seed 0. About 01:00 left." in caplog.text
    assert (after["hard"]["seeds"], after["htan"]["seeds"]) == ([0, 1], [0])
    assert (after["hard"]["gain"], after["hard"]["p_value"]) == (before["gain"], before["p_value"])
    assert np.ptp(after["hard"]["gain_interval"]) > 1.1 * np.ptp(before["gain_interval"])


def test_an_interruption_stops_the_study_and_it_resumes(fabricator, tmp_path):
    fabricator.errors["single-stack", 1] = Interrupted("Saved.", 15)
    with pytest.raises(Interrupted):
        compare(CONFIG, tmp_path, seeds=2)
    assert "still lacks 2 of its runs" in words(summarise(tmp_path))
    fabricator.errors.clear()
    assert compare(CONFIG, tmp_path, seeds=2)["unfinished"] == []
    assert fabricator.trained == [("single-stack", 0), ("hard", 0), ("single-stack", 1), ("hard", 1)]


def test_a_failed_run_is_reported_and_tried_again(fabricator, tmp_path, capsys):
    fabricator.errors = {("hard", 0): RunError("The loss is not finite."), ("single-stack", 1): KeyError("x")}
    command = ["compare", "quickstart", "--methods", "hard", "--seeds", "2", "--workdir", str(tmp_path)]
    assert main(command) == 1
    assert "hard failed with seed 0: The loss is not finite." in " ".join(capsys.readouterr().out.split())
    assert "Traceback" in (tmp_path / "failures/single-stack-seed1.txt").read_text()
    fabricator.errors.clear()
    assert main(command) == 0
    assert capsys.readouterr().out.endswith(f"The report is {tmp_path}/report.html\n")
    assert len(fabricator.trained) == 4
    assert not list((tmp_path / "failures").iterdir())


def test_without_a_baseline_there_is_no_gain_and_without_any_run_an_error(fabricator, tmp_path):
    fabricator.errors = dict.fromkeys([("hard", 0), ("single-stack", 0)], UserError("No such vectors."))
    with pytest.raises(UserError, match="No such vectors"):
        compare(CONFIG, tmp_path, seeds=1)
    del fabricator.errors["hard", 0]
    summary = compare(CONFIG, tmp_path, seeds=1)
    assert summary["methods"]["hard"]["gain"] is None
    assert "Only hard has scores" in words(summary)


def test_shards_merged_by_copying_give_the_whole_study(fabricator, tmp_path):
    whole = compare(CONFIG, tmp_path / "whole", seeds=2)
    for index in range(3):
        compare(CONFIG, f"mounted://{tmp_path}/{index}", seeds=2, shard=(index, 3))
        shutil.copytree(tmp_path / str(index), tmp_path / "merged", dirs_exist_ok=True)
    assert fabricator.trained[:4] == fabricator.trained[4:]
    report(tmp_path / "merged")
    assert json.loads((tmp_path / "merged/summary.json").read_text()) == whole


def test_auto_vectors_stay_what_they_first_were(fabricator, tmp_path, monkeypatch):
    config = tiny_config(model__vectors="auto")
    for seeds, methods, auto in ((1, ["hard"], "none"), (2, ["hard", "mmoe"], "hub:some/model")):
        monkeypatch.setattr(
            "mtl_jax.study.opening.resolve_vectors",
            lambda model, corpus, auto=auto: model.vectors.replace("auto", auto),
        )
        compare(config, tmp_path, methods, seeds)
    for run in ("hard-seed1", "mmoe-seed0"):
        assert json.loads((tmp_path / run / "config.json").read_text())["model"]["vectors"] == "none"


def test_other_configs_runs_and_versions_are_refused(fabricator, tmp_path):
    study = tmp_path / "study"
    compare(tiny_config(variants={"mine": {"htan.weight": 1}}), study, ["mine"], 1)
    with pytest.raises(UserError, match=r"model\.hidden_size was 4 and is now 5"):
        compare(tiny_config(model__hidden_size=5), study, ["D"], 1)
    with pytest.raises(UserError, match="method mine differed"):
        compare(tiny_config(variants={"mine": {"htan.weight": 2}}), study, ["mine"], 1)
    with pytest.raises(UserError, match="holds other files, such as study"):
        compare(CONFIG, tmp_path)
    with pytest.raises(UserError, match="not a run or a study"):
        report(tmp_path)
    (study / "mine-seed0/predictions.npz").write_bytes(b"PK\x03\x04")
    with pytest.raises(UserError, match=r"predictions\.npz is damaged"):
        report(study)
    shutil.copytree(study / "single-stack-seed0", study / "mine-seed0", dirs_exist_ok=True)
    with pytest.raises(UserError, match="mine-seed0 is not this study's run: method was hard"):
        report(study)
    (study / "study.json").write_text('{"holds": "study", "format_version": 99}')
    with pytest.raises(UserError, match="Upgrade"):
        report(study)
    assert len(fabricator.trained) == 2


def test_changed_data_are_refused(fabricator, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("text,label\n" + "".join(f"row number {n},{'ab'[n % 2]}\n" for n in range(60)))
    config = Config(tasks={"rows": TaskConfig(path=str(path))}, model=CONFIG.model)
    assert "fewer than 30 test examples of rows" in words(compare(config, tmp_path / "study", seeds=1))
    path.write_text(path.read_text().replace("row number", "line"))
    with pytest.raises(UserError, match="the train rows of rows have changed"):
        compare(config, tmp_path / "study", seeds=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--methods B", "B: Mechanism B gates"),
        ("--shard 2", "I/N"),
        ("--shard 2/2", "from 0"),
        ("--shard 0/7", "too few"),
        ("--grid seed", "KEY=V1,V2"),
        ("--grid auxiliary.tasks=[[", "not a JSON list"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(fabricator, tmp_path, capsys, flags, message):
    task = ["--set", "tasks.books.dataset=synthetic/books"]
    config = tmp_path / "config.py"
    config.write_text("import mtl_jax\nget_config = mtl_jax.Config")
    assert main(["compare", str(config), *task, "--workdir", str(tmp_path / "study"), *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "study").exists()


def test_linear_baselines_cover_all_tasks_and_pool_equal_labels(fabricator, tmp_path):
    fabricator.accuracy = {"hard": 0.55, "single-stack": 0.5}
    config = tiny_config(tasks=("books", "kitchen", "stars", "agreement", "brands"))
    summary = compare(config, tmp_path, seeds=2)
    linear = summary["linear"]
    assert list(linear["tfidf"]["tasks"]) == ["books", "kitchen", "stars", "agreement", "brands"]
    assert list(linear["tfidf-pooled"]["tasks"]) == ["books", "kitchen"]
    assert linear["tfidf"]["tasks"]["stars"]["mean"] > 0.7
    assert linear["tfidf-pooled"]["mean"] > 0.6  # Chance is 0.5, and the grammar is not linear.
    assert summary["recommended_over"]["tfidf-pooled"]["verdict"] == "worse"
    assert "tfidf-pooled is ahead of hard on books and kitchen" in words(summary)
