"""`compare --tune`, with made-up runs whose accuracy follows their settings."""

import json
import math

import pytest

from mtl_jax.cli import main
from mtl_jax.config import load_config, override
from mtl_jax.errors import Interrupted, ModelError, RunError, UserError
from mtl_jax.study import compare, summarise
from mtl_jax.study.outline import Outline
from mtl_jax.study.spaces import Space
from tests.runs.helpers import config_file
from tests.tiny import tiny_config

pytestmark = pytest.mark.usefixtures("no_charts")
QUICK = {"baselines": False, "gradients": False}
RATE = "train.learning_rate"


def peaking_at(**rates):
    def accuracy(config):
        return 0.95 - 0.15 * abs(
            math.log10(config.train.learning_rate / rates[config.method.partition("-")[0]])
        )

    return accuracy


def test_each_method_and_its_baseline_choose_for_themselves_and_then_get_their_seeds(tmp_path, fabricator):
    fabricator.by_config = peaking_at(hard=1e-2, single=1e-3)
    summary = compare(tiny_config(), tmp_path, seeds=2, tune={RATE: [1e-3, 1e-2, 1e-1]}, **QUICK)
    assert sorted((config.method, config.seed) for config in fabricator.tried) == sorted(
        [(method, seed) for method in ("hard", "single-stack") for seed in (0, 1)] * 3
    )
    assert summary["tuning"] == {
        "single-stack": {"trials": 3, "chosen": {RATE: 1e-3}, "edges": {RATE: "lowest"}},
        "hard": {"trials": 3, "chosen": {RATE: 1e-2}, "edges": {}},
    }
    assert (summary["comparisons"], list(summary["methods"])) == (1, ["single-stack", "hard"])
    assert " ".join(summary["conclusion"]).count("at the lowest edge") == 1
    for run, rate in (("hard-seed1", 1e-2), ("single-stack-seed1", 1e-3)):
        assert json.loads((tmp_path / run / "config.json").read_text())["train"]["learning_rate"] == rate
    assert summarise(tmp_path) == summary


def test_a_stopped_search_goes_on_with_the_trials_that_it_would_have_had(tmp_path, fabricator):
    accuracy, settings = (
        peaking_at(hard=3e-3, single=3e-3),
        {"tune": {RATE: "1e-4:1e-1"}, "trials": 10, **QUICK},
    )
    fabricator.by_config = accuracy
    whole = compare(tiny_config(), tmp_path / "whole", seeds=1, **settings)
    rates = [config.train.learning_rate for config in fabricator.tried if config.method == "hard"]
    assert (len(set(rates)), rates[0]) == (10, 1e-2)  # The config's own comes first.
    assert 1e-3 < whole["tuning"]["hard"]["chosen"][RATE] < 1e-2

    def stop_midway(config):
        if len(fabricator.tried) == 20 + 11:
            fabricator.tried.append(None)
            raise Interrupted("stopped", 2)
        return accuracy(config)

    fabricator.by_config = stop_midway
    with pytest.raises(Interrupted):
        compare(tiny_config(), tmp_path / "cut", seeds=1, **settings)
    assert compare(tiny_config(), tmp_path / "cut", seeds=1, **QUICK) == whole
    assert len(fabricator.tried) == 20 + 22


def test_a_method_that_joins_later_gets_the_same_budget_and_the_budget_cannot_change(tmp_path, fabricator):
    compare(tiny_config(), tmp_path, seeds=1, tune={RATE: "1e-3,1e-2"}, **QUICK)
    assert compare(tiny_config(), tmp_path, ["mmoe"], 1, **QUICK)["tuning"]["mmoe"]["trials"] == 2
    assert len(fabricator.tried) == 6
    with pytest.raises(UserError, match=r"tuning differed:\n  it was --tune train.learning_rate=1e-3,1e-2,"):
        compare(tiny_config(), tmp_path, seeds=1, tune={RATE: "1e-3,1e-1"}, **QUICK)


@pytest.mark.parametrize("error", [ModelError("It diverged."), RunError("The disk is full.")])
def test_only_a_failure_of_the_settings_counts_as_a_trial(tmp_path, fabricator, error):
    def accuracy(config):
        if (config.method, config.train.learning_rate) == ("hard", 1.0):
            raise error
        return 0.8

    fabricator.by_config = accuracy
    summary = compare(tiny_config(), tmp_path, seeds=1, tune={RATE: [1e-2, 1.0]}, **QUICK)
    if isinstance(error, ModelError):
        assert (summary["tuning"]["hard"]["chosen"], summary["unfinished"]) == ({RATE: 1e-2}, [])
    else:
        assert summary["unfinished"] == [{"method": "hard", "seed": 0, "error": "The disk is full."}]
        fabricator.by_config = None
        assert not compare(tiny_config(), tmp_path, seeds=1, **QUICK)["unfinished"]


def test_shards_tune_whole_methods(tmp_path, fabricator):
    for index, method in enumerate(["single-stack", "hard"]):
        summary = compare(
            tiny_config(), tmp_path, seeds=2, tune={RATE: [1e-3, 1e-2]}, shard=(index, 2), **QUICK
        )
        assert [config.method for config in fabricator.tried[4 * index :]] == [method] * 4
    assert (len(summary["tuning"]), summary["unfinished"]) == (2, [])


def test_a_key_is_tuned_only_where_it_bears():
    tune = {RATE: [1e-3, 1e-2], "htan.weight": [0.1, 1, 10]}
    outline = Outline.of(override(tiny_config(), {"study.methods": "htan,taan", "study.tune": tune}))
    assert {name: space.trials for name, space in outline.spaces.items()} == {
        "single-stack": 2,
        "htan": 2,
        "taan": 6,
    }


def test_ranges_follow_the_type_of_their_key():
    space = Space.of(tiny_config(), {"model.hidden_size": "2:40", "train.warmup": "0:1"}, 12)
    proposed = space.propose([], tiny_config(), 0)
    assert {(type(values["model.hidden_size"]), type(values["train.warmup"])) for values in proposed} == {
        (int, float)
    }
    assert space.edges({"model.hidden_size": 38, "train.warmup": 0.0}) == {"model.hidden_size": "highest"}


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--tune train.learning_rate=0.1", "needs two values or more"),
        ("--tune train.learning_rate=1:0.1", "a rising range"),
        ("--tune train.learning_rat=1,2", "Did you mean"),
        ("--tune model.dropout=0:7", "model.dropout cannot be 7"),
        ("--tune seed=1,2", "must have in common"),
        ("--tune method=hard,mmoe", "List methods in --methods"),
        ("--tune train.epochs=1,2 --grid train.epochs=3,4", "is tuned"),
        ("--trials 3", "goes with --tune"),
        ("--sbatch=--gpus=1", "goes with --executor slurm"),
        ("--executor ray --shard 0/2", "Leave --shard out"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, capsys, flags, said):
    assert main(["compare", "quickstart", "--workdir", str(tmp_path / "study"), *flags.split()]) == 2
    assert said in capsys.readouterr().err
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("name", "runs"), [("li_table2", 108), ("li_table5", 108), ("li_table6", 60), ("yang_table2", 84)]
)
def test_one_command_plans_a_table(tmp_path, capsys, name, runs):
    assert main(["compare", name, "--workdir", str(tmp_path / "study"), "--dry-run"]) == 0
    assert f"The study has {runs} runs" in capsys.readouterr().out


@pytest.mark.long
def test_the_command_of_table_2_finishes(tmp_path, fabricator, capsys):
    toy = tiny_config().model_copy(update={"study": load_config("li_table2").study})
    words = [
        config_file(toy, tmp_path),
        "--workdir",
        str(tmp_path / "study"),
        "--no-baselines",
        "--no-gradients",
    ]
    assert main(["compare", *words]) == 0
    assert len(fabricator.tried) + len(fabricator.trained) == 108
    assert "Run 108 of 108" in capsys.readouterr().err


def test_a_setting_that_only_the_first_seed_prefers_is_not_chosen(tmp_path, fabricator):
    fabricator.by_config = lambda c: {0: 0.9, 1: 0.6, 2: 0.6}[c.seed] if c.train.learning_rate > 5e-3 else 0.8
    summary = compare(tiny_config(), tmp_path, tune={RATE: [1e-3, 1e-2]}, **QUICK)
    assert summary["tuning"]["hard"]["chosen"] == {RATE: 1e-3}
