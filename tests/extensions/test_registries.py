"""Task kinds, encoders, methods, regularisers, algorithms and metrics from outside the package."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn.metrics import f1_score

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.errors import UserError
from mtl_jax.evaluation.outcomes import read_outcomes
from mtl_jax.experiment.checks import check_config
from mtl_jax.experiment.resolve import with_defaults
from mtl_jax.methods import Method, register_method
from mtl_jax.runs.export import export
from mtl_jax.runs.storage import open_store
from mtl_jax.study import compare
from mtl_jax.study.plan import plan_arms
from tests.harness import Harness
from tests.runs.helpers import PLAIN, config_file, lines, start, wait
from tests.tiny import tiny_config

MINE = str(Path(__file__).with_name("mine.py"))
COLOURS = ("red", "green", "blue")


def mine(method="hard", tasks=("books", "kitchen"), **overrides):
    return tiny_config(method, tasks, modules=[MINE], **overrides)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A user's kind beside a built-in one, on a user's encoder under HTAN."""
    folder, random = tmp_path_factory.mktemp("mine"), np.random.default_rng(0)
    rows = []
    for _ in range(600):
        colours = random.choice(COLOURS, random.integers(1, 4), replace=False).tolist()
        words = random.permutation([*colours, *(f"w{n}" for n in random.integers(0, 30, 4))])
        rows.append(f"{' '.join(words)},{'+'.join(colours)}\n")
    (folder / "colours.csv").write_text("text,label\n" + "".join(rows))
    config = mine(
        "htan",
        ["books"],
        tasks__colours__path=str(folder / "colours.csv"),
        tasks__books__metric="weighted_f1",
        model__block="convolutions",
        model__dropout=0.05,
        model__hidden_size=8,
        options__convolutions__window=5,
        train__max_steps=300,
        train__learning_rate=2e-2,
        train__log_every=100,
    )
    config = override(config, {"tasks.colours.kind": "label-set", "options.label-set.threshold": 0.4})
    return config, folder / "run", mtl_jax.train(config, folder / "run", devices=1)


def test_a_kind_and_an_encoder_learn_and_take_their_keys(trained):
    _, run, results = trained
    assert results["test"]["colours"]["label_set_f1"] > 0.95
    assert results["test"]["books"]["accuracy"] > 0.7
    model = mtl_jax.load(run, [MINE])
    assert model.predict("colours", ["w1 blue w2 red w7"]) == [{"labels": ["blue", "red"]}]
    assert model.variables["params"]["encoder"]["Conv_0"]["kernel"].shape == (5, 6, 16)
    assert model.tasks["colours"].options == (("threshold", 0.4),)


def test_a_registered_metric_decides_and_equals_its_function(trained):
    _, run, results = trained
    outcome = read_outcomes(open_store(run))["test"]["books"]
    assert next(iter(results["test"]["books"])) == "weighted_f1"
    assert results["test"]["books"]["weighted_f1"] == f1_score(
        outcome.gold, outcome.predicted, average="weighted"
    )


def test_they_export_evaluate_and_report(trained, tmp_path, capsys):
    config, run, _ = trained
    export(run, tmp_path / "export", [MINE])
    file = config.tasks["colours"].path
    assert (
        main(
            [
                "evaluate",
                str(tmp_path / "export"),
                "--module",
                MINE,
                "--task",
                "colours",
                "--file",
                file,
                "--json",
            ]
        )
        == 0
    )
    assert json.loads(capsys.readouterr().out)["file"]["colours"]["label_set_f1"] > 0.95
    assert main(["report", str(run), "--module", MINE]) == 0
    assert "label_set_f1" in (run / "report.html").read_text()
    assert main(["inspect", config_file(config, tmp_path)]) == 0
    assert "colours: label-set" in capsys.readouterr().out


@pytest.mark.long
def test_another_process_needs_the_module_and_says_so(trained):
    command = ["predict", trained[1], "--task", "colours", "--text", "green w3"]
    without, given = wait(start(command), start([*command, "--module", MINE]))
    assert (without.returncode, "--module" in without.stderr) == (2, True)
    assert json.loads(given.stdout) == {"labels": ["green"]}


def test_a_cell_that_the_kind_refuses_is_named_with_its_line(tmp_path):
    (tmp_path / "bad.csv").write_text("text,label\nsome words,a+b\nmore words,a+\n")
    config = Config(
        modules=(MINE,), tasks={"bad": TaskConfig(path=str(tmp_path / "bad.csv"), kind="label-set")}
    )
    with pytest.raises(UserError, match=r"bad\.csv, line 3: 'a\+'.*a label is empty"):
        mtl_jax.train(config, tmp_path / "run")


def test_a_method_gets_its_keys_and_its_baseline_does_not(tmp_path):
    config = mine("adapter", regularisers="loudness")
    summary = compare(
        config, tmp_path, seeds=1, grid={"options.adapter.rank": [3]}, devices=1, gradients=False
    )
    assert list(summary["methods"]) == ["single-stack", "adapter,options.adapter.rank=3"]
    run = tmp_path / "adapter,options.adapter.rank=3-seed0"
    params = mtl_jax.load(run, [MINE]).variables["params"]
    assert params["tasks"]["kitchen"]["down_0"]["kernel"].shape == (8, 3)
    assert "loudness" in lines(run)[0]
    assert "loudness" not in lines(tmp_path / "single-stack-seed0")[0]


def test_a_baseline_keeps_the_encoders_keys():
    arms = plan_arms(mine(model__block="convolutions"), ["hard"], 1, {"options.convolutions.window": [7]})
    assert [arm.config.options["convolutions.window"] for arm in arms.values()] == [7, 7]


def test_a_registered_name_is_a_name_and_letters_are_still_letters():
    for typed, meant in (("adapter", "adapter"), ("DECAB", "decab"), ("cab", "ABC")):
        check_config(mine(typed))
        assert with_defaults(mine(typed)).method == meant
    assert mine("not-yet").method == "not-yet"
    with pytest.raises(UserError, match="'prefix' is not a method"):
        check_config(mine("prefix"))
    with pytest.raises(UserError, match="already a method named 'hard'"):
        register_method("hard", Method)


def test_an_algorithm_gives_the_gradient_and_keeps_its_state():
    def moves(**overrides):
        (before, _), (after, _) = Harness(mine(train__clip_norm=None, **PLAIN | overrides)).states(1)
        return after.params["embedding"] - before.params["embedding"], after.algorithm

    check_config(mine())
    (usual, _), (doubled, state) = moves(), moves(train__algorithm="scaled", options__scaled__factor=2)
    assert usual.any()
    np.testing.assert_allclose(doubled, 2 * usual, atol=1e-7)
    assert state == {"steps": 1}


def test_a_regulariser_adds_its_weighted_term_and_its_default_is_kept():
    check_config(mine())
    harness = Harness(mine(regularisers="loudness"))
    values = jax.jit(lambda: harness.values(harness.random_params, *harness.batch(["books"])))()
    assert values["loudness"] > 0
    assert values["objective"] == pytest.approx(values["task"] + 0.1 * values["loudness"])
    assert harness.config.options == {"loudness.weight": 0.1}


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("options.mmoe.expert", 2, "Did you mean 'mmoe.experts'"),
        ("options.mmoe.experts", 0, "options.mmoe.experts cannot be 0"),
        ("model.block", "lsmt", "Did you mean 'lstm'"),
        ("regularisers", "adversary", "Did you mean 'adversarial'"),
        ("regularisers", "orthogonality", "reads `private`"),
        ("train.algorithm", "joined", "Did you mean 'joint'"),
        ("tasks.books.kind", "taging", "Did you mean 'tagging'"),
        ("tasks.books.metric", "weighted", "does not apply"),
    ],
)
def test_a_wrong_name_or_key_is_refused_before_anything_is_written(key, value, said, tmp_path):
    with pytest.raises(UserError, match=said):
        mtl_jax.train(override(tiny_config("mmoe"), {key: value}), tmp_path / "run")
    assert not (tmp_path / "run" / "config.json").exists()
