"""What studies and reports say of useless models, of linear baselines, and of runs without a log."""

import json
import shutil

import pytest

from mtl_jax.config import override
from mtl_jax.evaluation.outcomes import read_outcomes, write_outcomes
from mtl_jax.runs.storage import open_store
from mtl_jax.study import compare, report, summarise
from tests.study.fabricated import CONSTANT
from tests.study.test_reporting import SCRIPT, Page, read_csv
from tests.tiny import tiny_config

pytestmark = pytest.mark.usefixtures("no_charts")
CONFIG = tiny_config()


@pytest.fixture(autouse=True)
def _no_linear_models(monkeypatch):
    monkeypatch.setattr("mtl_jax.study.running.fit_baselines", lambda *arguments, **options: None)


def studied(folder, seeds=2):
    summary = compare(CONFIG, folder, seeds=seeds, gradients=False)
    return summary, " ".join(summary["conclusion"])


def add_results(run, **more):
    (run / "results.json").write_text(json.dumps(json.loads((run / "results.json").read_text()) | more))


def drop_task(run, task):
    results, outcomes = json.loads((run / "results.json").read_text()), read_outcomes(open_store(run))
    for split in outcomes:
        del results[split][task], outcomes[split][task]
    write_outcomes(open_store(run), outcomes)
    add_results(run, **results)


def page_of(folder):
    report(folder, gradients=False)
    return Page((folder / "report.html").read_text())


def test_a_gain_over_a_baseline_that_did_not_learn_shows_nothing(fabricator, tmp_path):
    fabricator.accuracy = {("single-stack", "books"): CONSTANT, ("single-stack", "kitchen"): 0.4}
    summary, words = studied(tmp_path, 3)
    hard = summary["methods"]["hard"]
    assert hard["gain_interval"][0] > 0
    verdicts = [hard, *hard["tasks"].values(), summary["recommended_over"]["single-stack"]]
    assert {own["verdict"] for own in verdicts} == {"void"}
    assert "did not learn books and kitchen, so the comparison with it shows nothing" in words
    assert not any(phrase in words for phrase in ("hard beats", "hard helps", "No task is shown"))
    books, kitchen = summary["warnings"]
    assert [(entry["task"], entry["code"]) for entry in summary["diagnostics"]] == [
        ("books", "constant_answer"),
        ("kitchen", "no_better_than_majority"),
    ]
    assert books.startswith("books: single-stack gave a constant answer.")
    assert kitchen.startswith("kitchen: single-stack did not beat the majority")
    assert f'<p class="notice">{books[:30]}' in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("kitchen", "verdict"), [(0.8, "void"), (1.0, "better")])
def test_a_mean_gain_must_hold_on_the_tasks_that_the_baseline_learnt(fabricator, tmp_path, kitchen, verdict):
    fabricator.accuracy = {("single-stack", "books"): CONSTANT, ("hard", "kitchen"): kitchen}
    summary, words = studied(tmp_path, 3)
    hard = summary["methods"]["hard"]
    assert hard["gain_interval"][0] > 0
    assert (hard["verdict"], hard["where_learnt"]["gain"]) == (verdict, hard["tasks"]["kitchen"]["gain"])
    assert ("hard beats single-stack" in words) == (verdict == "better")
    assert f"{hard['gain']:+.4f}" not in words


def test_a_study_that_learnt_nothing_advises_nothing(fabricator, tmp_path):
    fabricator.accuracy = dict.fromkeys(("hard", "single-stack"), CONSTANT)
    assert studied(tmp_path)[0]["conclusion"][0].endswith("so do not use it.")


def test_a_warning_of_every_run_and_task_is_given_once(fabricator, tmp_path):
    assert studied(tmp_path / "sound")[0]["warnings"] == []
    warnings = [f"{task}: it was trained for only 1{{seed}} steps." for task in CONFIG.tasks]
    fabricator.warnings = dict.fromkeys(("hard", "single-stack"), warnings)
    summary, words = studied(tmp_path / "short")
    assert len(summary["warnings"]) == 2
    assert words.count("trained for only") == 1
    assert "books and kitchen: under single-stack and hard, it was trained" in words


def test_the_first_line_names_a_linear_model_that_is_best_on_all_tasks(fabricator, tmp_path):
    fabricator.accuracy = {"hard": 0.88, "mmoe": 0.97, "taan": 1.0}
    study = tmp_path / "study"
    studied(study)
    for name, method in (("frozen", "mmoe"), ("tfidf", "taan")):
        fabricator(override(CONFIG, {"method": method}), study / name)
    drop_task(study / "tfidf", "kitchen")
    summary = summarise(study)
    assert (summary["best"], summary["recommended"]) == ("frozen", "hard")
    advice = summary["conclusion"][0]
    assert advice.startswith("Use frozen:")
    assert "frozen sentence encoder. `mtl-jax predict` takes" in advice
    assert "tfidf is ahead of hard on books" in " ".join(summary["conclusion"])
    (study / "frozen/config.json").unlink()
    assert "--set method=frozen" in summarise(study)["conclusion"][0]
    shutil.rmtree(study / "frozen")
    assert summarise(study)["best"] == "hard"


def test_a_runs_page_opens_with_its_warnings_and_an_older_one_derives_them(fabricator, tmp_path):
    fabricator.accuracy = {("hard", "books"): CONSTANT}
    fabricator(CONFIG, tmp_path)
    text = page_of(tmp_path).text
    assert text.index("books: the model gives a constant answer") < text.index("At the best checkpoint")
    assert "kitchen: the model" not in text
    add_results(tmp_path, warnings=[f"books: {SCRIPT}"], majority={"books": {"accuracy": 0.125}})
    page = page_of(tmp_path)
    assert SCRIPT in page.text
    assert "script" not in page.tags
    header, first, *_ = read_csv(tmp_path / "tables/scores.csv")
    assert (header[2:5], first[4]) == (["dev", "test", "majority"], "0.125")


def test_a_run_without_a_log_or_scores_of_a_kept_task(fabricator, tmp_path):
    results = fabricator(CONFIG, tmp_path)
    (tmp_path / "metrics.jsonl").unlink()
    drop_task(tmp_path, "books")
    moved = {"kitchen": {"metric": "accuracy", "before": 0.75, "after": 0.5}}
    add_results(tmp_path, train=results["train"] | {"steps": 0}, moved=moved)
    text = page_of(tmp_path).text
    assert "not scored here: books." in text
    assert not any(phrase in text for phrase in ("Training", "checkpoint", "gradients"))
    assert read_csv(tmp_path / "tables/moved.csv")[1] == ["kitchen", "accuracy", "0.75", "0.5", "-0.25"]


def test_an_auto_run_shows_its_trials_and_probes_nothing(fabricator, tmp_path):
    fabricator(CONFIG, tmp_path)
    (tmp_path / "metrics.jsonl").unlink()
    trial = {"name": "lora", "description": "Adapters", "seconds": None, "dev": None, "cross_validated": None}
    trials = [
        trial | {"name": "tfidf", "seconds": 2.0, "dev": {"books": 0.5}, "serves": ["books"], "note": ""},
        trial | {"serves": [], "note": "no time"},
    ]
    add_results(tmp_path, auto={"trials": trials, "reasons": ["It was best."], "minutes": 10, "seconds": 90})
    text = page_of(tmp_path).text
    for phrase in ("It was best.", "no time", "1.5 of the 10 minutes", "trials/NAME", "Errors"):
        assert phrase in text
    assert "gradients" not in text
    assert read_csv(tmp_path / "tables/trials_dev.csv") == [["trial", "books"], ["tfidf", "0.5"]]
