"""`auto`, with a tiny encoder in the place of the hub's."""

import json
import shutil
import types

import numpy as np
import pytest

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.config import Config, override
from mtl_jax.data.corpus import Corpus
from mtl_jax.errors import Interrupted, RunError, UserError
from mtl_jax.evaluation.statistics import Difference
from mtl_jax.runs.export import export
from mtl_jax.search import candidates
from mtl_jax.search.race import Race
from mtl_jax.study import report
from tests.tiny import tiny_config

TEXTS = ["the old novel is not very good", "the kettle from Blue Heron is fine"]
LEARNS = {"model__hidden_size": 12, "model__embedding_size": 12, "model__dropout": 0, "train__max_steps": 400}

pytestmark = pytest.mark.usefixtures("no_encoders")


def rows(results):
    return {trial["name"]: trial for trial in results["auto"]["trials"]}


def test_offline_it_finds_that_a_network_beats_tfidf_and_the_folder_is_a_run(tmp_path, capsys):
    run, config = tmp_path / "run", tiny_config(**LEARNS)
    results = mtl_jax.auto(config, run, 60, devices=1)
    table = rows(results)
    assert list(table) == [
        "tfidf",
        "tfidf-pooled",
        "frozen",
        "frozen-e5",
        "frozen-large",
        "bilstm",
        "fine-tuned",
    ]
    assert table["frozen"]["note"].startswith("not available")
    assert table["frozen"]["dev"] is None
    assert table["tfidf"]["cross_validated"]
    assert table["bilstm"]["serves"] == ["books", "kitchen"]  # Negation is beyond a linear model.
    assert results["test"]["books"]["accuracy"] > 0.9
    assert results["warnings"] == []
    assert "test" not in json.loads((run / "trials" / "tfidf" / "results.json").read_text())
    assert set(results["majority"]) == {"books", "kitchen"}
    assert main(["evaluate", str(run), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["test"] == results["test"]
    export(run, tmp_path / "export")
    assert mtl_jax.load(tmp_path / "export").predict_all(TEXTS) == mtl_jax.load(run).predict_all(TEXTS)
    assert report(run).endswith("report.html")
    assert "tfidf-pooled" in (run / "report.html").read_text()

    assert mtl_jax.auto(config, run, 60) == results
    older = json.loads((run / "config.json").read_text())
    del older["train"]["packing"]
    (run / "config.json").write_text(json.dumps(older))
    assert mtl_jax.auto(config, run, 60) == results
    with pytest.raises(UserError, match=r"seed was 0 and is now 1"):
        mtl_jax.auto(override(config, {"seed": 1}), run, 60)
    with pytest.raises(UserError, match="the work of `mtl-jax auto`"):
        mtl_jax.train(config, run)
    with pytest.raises(UserError, match="the work of `mtl-jax train`"):
        mtl_jax.auto(config, run / "trials" / "bilstm")


@pytest.mark.long
def test_a_task_that_sharing_hurts_gets_its_own_model(tmp_path, capsys):
    """A weight of 0 starves a task in the shared network."""
    run = tmp_path / "run"
    config = tiny_config(
        tasks=("books", "kitchen", "stars", "mentions"), tasks__mentions__weight=0.001, **LEARNS
    )
    config = override(config, {"train.max_steps": 900, "train.eval_every": 900})
    results = mtl_jax.auto(config, run, 60, devices=1)
    serving = {task: name for name, row in rows(results).items() for task in row["serves"]}
    assert serving["books"] == "bilstm"
    assert serving["mentions"].startswith("tfidf")
    assert any(" gets " in reason for reason in results["auto"]["reasons"])
    export(run, tmp_path / "export")
    export(run, tmp_path / "export")
    for model in (mtl_jax.load(run), mtl_jax.load(tmp_path / "export")):
        assert list(model.predict_all(TEXTS)[0]) == list(config.tasks)
        for task in ("books", "mentions"):
            assert model.evaluate(task, Corpus.load(config).split("test")[task]) == results["test"][task]
    logits = model.module.apply(model.variables, task="mentions", **model.tokenize("mentions", TEXTS))
    wanted = [list(own["probabilities"].values()) for own in model.predict("mentions", TEXTS)]
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), wanted, atol=1e-5)
    assert main(["predict", str(run), "--text", TEXTS[0]]) == 0
    assert list(json.loads(capsys.readouterr().out)) == list(config.tasks)
    further = tiny_config(
        tasks=("brands",), init_from=str(run), model__freeze="shared", **LEARNS | {"train__max_steps": 2}
    )
    assert mtl_jax.train(further, tmp_path / "next")["test"]["mentions"] == results["test"]["mentions"]
    export(tmp_path / "next", tmp_path / "next-export")
    shutil.move(run, tmp_path / "moved")
    for place in ("next", "next-export"):
        continued = mtl_jax.load(tmp_path / place)
        assert continued.predict_all(TEXTS)[0].keys() == {*config.tasks, "brands"}
        assert continued.predict("mentions", TEXTS) == model.predict("mentions", TEXTS)


@pytest.mark.long
def test_training_is_cut_to_the_time_and_resumes(tmp_path, monkeypatch):
    """The clock advances by a second with each step, and with nothing else."""
    now, stop_at = types.SimpleNamespace(seconds=0.0), [40]

    def take_a_second(budget, loop):
        now.seconds += 1
        loop.progress.step_seconds = loop.step
        if loop.step in stop_at:
            stop_at.clear()
            loop.interrupt()

    monkeypatch.setattr("mtl_jax.search.clock.TimeBudget.on_step", take_a_second)
    for module in ("search.clock", "search.run", "search.trials", "system.deadline", "linear.fitting"):
        monkeypatch.setattr(f"mtl_jax.{module}.time", types.SimpleNamespace(monotonic=lambda: now.seconds))
    config = tiny_config(tasks=("books",), train__max_steps=380, train__patience=None)

    def training():
        return json.loads((tmp_path / "trials" / "bilstm" / "results.json").read_text())["train"]

    with pytest.raises(Interrupted):
        mtl_jax.auto(config, tmp_path, 4, devices=1)
    with pytest.raises(UserError, match="has not finished"):
        mtl_jax.load(tmp_path)
    now.seconds += 1000  # The pause does not count.
    monkeypatch.setattr("mtl_jax.experiment.linear_fitters.fit", None)  # Nor is anything fitted again.
    results = mtl_jax.auto(config, tmp_path, 4, devices=1)
    assert 100 < training()["steps"] == now.seconds - 1000 == results["auto"]["seconds"] <= 240
    assert rows(results)["bilstm"]["note"].startswith("stopped after")
    assert rows(mtl_jax.auto(config, tmp_path, 60, devices=1))["bilstm"]["note"] == "380 steps"
    assert now.seconds == 1380


@pytest.fixture
def linear_only(monkeypatch):
    monkeypatch.setattr(Race, "_first_round", lambda self: [])
    return tiny_config(tasks=("books",))


@pytest.mark.long
def test_an_ensemble_that_wins_is_served_exported_and_continued(
    linear_only, tiny_bert, tmp_path, monkeypatch
):
    monkeypatch.setattr("mtl_jax.search.ensembles.lead", lambda *_: (Difference(0.1, 0.01, 1), "dev"))
    shutil.copytree(tiny_bert, candidates.ENGLISH)
    run, config = tmp_path / "run", tiny_config(tasks=("mentions", "stars"))
    results = mtl_jax.auto(config, run, 60, devices=1)
    assert [rows(results)[f"ensemble-{n}"]["serves"] for n in (1, 2)] == [["mentions"], ["stars"]]
    members = [mtl_jax.load(run / "trials" / name).predict_all(TEXTS) for name in ("tfidf", "frozen")]
    for name in ("tfidf", "frozen"):
        shutil.rmtree(run / "trials" / name)
    manifest = export(run, tmp_path / "export")
    assert len(manifest["tasks"]["stars"]["ensemble"]) == 2
    assert (tmp_path / "export" / manifest["tasks"]["stars"]["export"] / "functions.json").exists()
    mtl_jax.train(Config(tasks=linear_only.tasks, init_from=str(run)), tmp_path / "next", devices=1)
    assert report(run)
    for place in ("run", "export"):
        model = mtl_jax.load(tmp_path / place)
        for answers, *apart in zip(model.predict_all(TEXTS), *members, strict=True):
            assert answers["stars"]["score"] == pytest.approx(
                np.mean([each["stars"]["score"] for each in apart])
            )
            probabilities = [list(each["mentions"]["probabilities"].values()) for each in (answers, *apart)]
            np.testing.assert_allclose(probabilities[0], np.mean(probabilities[1:], axis=0), atol=1e-5)
        for task, test in Corpus.load(config).split("test").items():
            assert model.evaluate(task, test) == pytest.approx(results["test"][task])
    assert set(mtl_jax.load(tmp_path / "next").tasks) == {"mentions", "stars", "books"}


def test_a_full_disk_stops_it_and_the_trial_is_tried_again(linear_only, tmp_path, monkeypatch):
    def full(*arguments):
        raise RunError("There is no space left.")

    with monkeypatch.context() as patch:
        patch.setattr("mtl_jax.runs.checkpoints.Checkpoints.save", full)
        with pytest.raises(RunError, match="no space"):
            mtl_jax.auto(linear_only, tmp_path / "run", devices=1)
    assert rows(mtl_jax.auto(linear_only, tmp_path / "run", devices=1))["tfidf"]["serves"] == ["books"]


@pytest.mark.long
def test_an_encoder_that_could_not_be_had_is_tried_again(linear_only, tiny_bert, tmp_path):
    assert rows(mtl_jax.auto(linear_only, tmp_path / "run", devices=1))["frozen"]["dev"] is None
    shutil.copytree(tiny_bert, candidates.ENGLISH)
    assert rows(mtl_jax.auto(linear_only, tmp_path / "run", devices=1))["frozen"]["dev"]


def test_with_no_time_there_is_still_a_model(tmp_path, capsys):
    assert (
        main(
            [
                "auto",
                "--set",
                "tasks.a.dataset=synthetic/mentions",
                "--workdir",
                str(tmp_path),
                "--minutes",
                "0.001",
            ]
        )
        == 0
    )
    printed = capsys.readouterr().out
    assert "skipped" in printed
    assert "Only tfidf ran" in printed
    assert mtl_jax.load(tmp_path).predict("a", TEXTS)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--minutes", "0"], "positive"),
        (["--minutes", "nan"], "positive"),
        (["--set", "method=ABC"], "by itself"),
    ],
)
def test_mistakes_are_refused_at_once(words, message, tmp_path, capsys):
    assert (
        main(["auto", "--set", "tasks.a.dataset=synthetic/books", "--workdir", str(tmp_path / "run"), *words])
        == 2
    )
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
