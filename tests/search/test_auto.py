"""`auto`, with a tiny encoder in the place of the hub's."""

import json
import types

import numpy as np
import pytest

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.config import override
from mtl_jax.data.corpus import Corpus
from mtl_jax.errors import Interrupted, UserError
from mtl_jax.runs.export import export
from mtl_jax.search import candidates, costs
from mtl_jax.search import run as search
from mtl_jax.study import report
from tests.tiny import tiny_config

TEXTS = ["the old novel is not very good", "the kettle from Blue Heron is fine"]
LEARNS = {"model__hidden_size": 12, "model__embedding_size": 12, "model__dropout": 0, "train__max_steps": 400}


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    """No encoder can be had, and what is begun does not depend on this machine's speed."""
    for name in ("ENGLISH", "MULTILINGUAL", "LARGER", "FOR_FINE_TUNING"):
        monkeypatch.setattr(candidates, name, str(tmp_path / f"no {name}"))
    monkeypatch.setattr("mtl_jax.data.languages.ENGLISH", str(tmp_path / "no encoder"))
    monkeypatch.setattr(costs.Costs, "speed", 1e11)


def rows(results):
    return {trial["name"]: trial for trial in results["auto"]["trials"]}


def test_offline_it_finds_that_a_network_beats_tfidf_and_the_folder_is_a_run(tmp_path, capsys):
    run, config = tmp_path / "run", tiny_config(**LEARNS)
    results = mtl_jax.auto(config, run, 60, devices=1)
    table = rows(results)
    assert list(table) == ["tfidf", "tfidf-pooled", "frozen", "frozen-large", "fine-tuned", "bilstm"]
    assert table["frozen"]["note"].startswith("not available")
    assert table["frozen"]["dev"] is None
    assert table["tfidf"]["cross_validated"]
    assert table["bilstm"]["serves"] == ["books", "kitchen"]  # Negation is beyond a linear model.
    assert results["test"]["books"]["accuracy"] > 0.9
    assert results["warnings"] == []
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
    with pytest.raises(UserError, match="Name one of its models"):
        mtl_jax.train(tiny_config(init_from=str(run)), tmp_path / "next")


@pytest.mark.long
def test_training_is_cut_to_the_time_and_resumes(tiny_bert, tmp_path, monkeypatch):
    """The clock advances by a second with each step, and with nothing else."""
    now, stop_at, step = types.SimpleNamespace(seconds=0.0), [40], "mtl_jax.training.loop.Loop._step"
    from mtl_jax.training.loop import Loop

    def take_a_second(loop, original=Loop._step):
        original(loop)
        now.seconds += 1
        loop.progress.step_seconds = loop.progress.step
        if loop.progress.step in stop_at:
            loop.stop.signal_number = stop_at.pop() and 2

    monkeypatch.setattr(step, take_a_second)
    for module in ("clock", "run"):
        monkeypatch.setattr(
            f"mtl_jax.search.{module}.time", types.SimpleNamespace(monotonic=lambda: now.seconds)
        )
    config = tiny_config(tasks=("books",), model__pretrained=str(tiny_bert), model__embedding_size=None)
    with pytest.raises(Interrupted):
        mtl_jax.auto(config, tmp_path, 3, devices=1)
    with pytest.raises(UserError, match="has not finished"):
        mtl_jax.load(tmp_path)
    now.seconds += 1000  # The pause does not count.
    monkeypatch.setattr("mtl_jax.experiment.run.fit_linear", None)  # Nor is anything fitted again.
    results = mtl_jax.auto(config, tmp_path, 3, devices=1)
    training = json.loads((tmp_path / search.TRIALS / "fine-tuned" / "results.json").read_text())["train"]
    assert training["resumed_from"] == 40
    assert 100 < training["steps"] < 180  # Of the 380 that it wanted.
    assert results["auto"]["seconds"] <= 180
    assert rows(results)["frozen"]["dev"]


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
