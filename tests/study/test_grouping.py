"""`group`: its regression, its search over groupings, and the folder that it leaves."""

import itertools
import json

import numpy as np
import pytest
from scipy import stats

import mtl_jax
from benchmarks.controls.generated import planted_tasks
from benchmarks.controls.grouping import PLANTED
from mtl_jax.cli import main
from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.errors import UserError
from mtl_jax.evaluation.statistics import Sample, regression
from mtl_jax.grouping.designs import measurements, units_of
from mtl_jax.grouping.partitions import proposals
from mtl_jax.tasks import Task
from tests.runs.helpers import config_file
from tests.tiny import tiny_config

pytestmark = pytest.mark.usefixtures("no_charts")


def many(names, **changes):
    tasks = {name: TaskConfig(dataset="synthetic/books") for name in names}
    return tiny_config(**changes).model_copy(update={"tasks": tasks})


def test_without_noise_from_examples_the_regression_is_ordinary_least_squares():
    random = np.random.default_rng(0)
    partner = np.arange(12) % 2
    scores = 0.1 * partner + random.normal(0, 0.05, 12)
    design = np.stack([np.ones(12), partner, np.zeros(12)], 1)
    (_, slope, unknown), confirmed = regression(design, Sample(scores, np.zeros((12, 5)), 100))
    theirs = stats.linregress(partner, scores)
    assert (slope.value, slope.error, slope.p_value) == pytest.approx(
        (theirs.slope, theirs.stderr, theirs.pvalue)
    )
    assert (unknown, confirmed) == (None, True)
    assert not regression(design[:2], Sample(scores[:2], np.zeros((2, 5)), 100))[1]


def test_its_intervals_cover_with_noise_from_seeds_and_from_examples():
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        design = np.c_[np.ones(14), random.random((14, 4)) < 0.5]
        # Each example's own effects, which average 0, and a run's luck on it and as a whole.
        by_example = design @ random.normal(0, 0.2, (5, 80)) + random.normal(0, 0.3, (14, 80))
        by_example += random.normal(0, 0.02, (14, 1))
        shifts = (by_example - by_example.mean(1, keepdims=True)) @ random.dirichlet(np.ones(80), 200).T
        if effect := regression(design, Sample(by_example.mean(1), shifts, 80))[0][1]:
            covered.append(effect.verdict() == "noise")
    assert 0.93 < np.mean(covered) < 0.99


def test_random_subsets_measure_every_task_equally_often():
    tasks = tuple("abcdefgh")
    planned = list(measurements(tasks, [(name,) for name in tasks], 1, 0))
    counts = {sum(name in run.tasks for run in planned) for name in tasks}
    assert len(counts) == 1
    assert counts.pop() >= 7


def test_tasks_with_one_head_or_a_hierarchy_stay_together():
    follows = ("fine", (("x", "y"),))
    tasks = [Task(name, "classification", shared_head="head") for name in "ab"]
    tasks += [Task("fine", "classification", labels=("x",)), Task("free", "classification")]
    tasks += [Task("coarse", "classification", follows=follows)]
    assert units_of({task.name: task for task in tasks}) == [("a", "b"), ("fine", "coarse"), ("free",)]


def test_the_proposals_hold_the_planted_clusters():
    tasks, clusters = tuple("abcdefg"), (("a", "d", "g"), ("b", "e"), ("c", "f"))

    def expected(group):
        return sum(
            1 if any({*pair} <= {*each} for each in clusters) else -1
            for pair in itertools.combinations(group, 2)
        )

    best, halves = proposals(tasks, [(name,) for name in tasks], expected)
    assert best == clusters
    assert halves == (("a", "d", "g"), ("b", "c", "e", "f"))


@pytest.mark.parametrize("names", ["abc", "abcdef"])
def test_it_finds_help_and_harm_by_pairs_and_by_subsets(tmp_path, fabricator, names):
    def accuracy(tasks, task):
        return 0.75 + 0.2 * (task == "a" and "b" in tasks) - 0.2 * (task != "c" and "c" in tasks)

    fabricator.by_tasks = accuracy
    transfer = mtl_jax.group(many(names), tmp_path, seeds=3 if len(names) < 6 else 2)
    assert transfer["design"] == ("pairs" if len(names) < 6 else "subsets")
    assert transfer["gain"]["a"]["b"] == pytest.approx(0.2, abs=0.07)
    assert (transfer["verdict"]["a"]["b"], transfer["verdict"]["a"]["c"]) == ("better", "worse")
    assert transfer["verdict"]["b"]["a"] == "noise"
    assert transfer["groups"] == [[name for name in names if name != "c"], ["c"]]
    assert json.loads((tmp_path / "transfer.json").read_text()) == transfer


def test_where_nothing_matters_one_model_is_enough(tmp_path, fabricator):
    fabricator.by_tasks = lambda tasks, task: 1.0
    assert mtl_jax.group(many("abc"), tmp_path, seeds=1)["groups"] == [["a", "b", "c"]]


def test_time_limits_the_runs_and_more_of_it_goes_on(tmp_path, fabricator, caplog):
    short = mtl_jax.group(many("abc"), tmp_path, 1e-6)
    assert (short["runs"], short["gain"]) == (4, {"a": {}, "b": {}, "c": {}})
    assert "The time is spent" in caplog.text
    longer = mtl_jax.group(many("abc"), tmp_path, 60, seeds=2)
    assert longer["runs"] == len(fabricator.trained + fabricator.tried) == 15
    with pytest.raises(UserError, match="hidden_size was 4"):
        mtl_jax.group(many("abc", model__hidden_size=5), tmp_path)
    with pytest.raises(UserError, match="work of `mtl-jax group`"):
        mtl_jax.train(many("abc"), tmp_path)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (many("a"), "two tasks or more"),
        (many("ab", method="tfidf"), "no shared layers"),
        (many("ab", train__fine_tune_epochs=1), "Leave train.fine_tune_epochs out"),
        (many("ab", data__test_fraction=0, teacher="x"), "Leave teacher out"),
    ],
)
def test_what_it_cannot_group_is_refused(tmp_path, config, words):
    with pytest.raises(UserError, match=words):
        mtl_jax.group(config, tmp_path)


@pytest.mark.long
def test_workers_separate_a_rival_and_the_folder_serves_like_a_run(tmp_path, capsys):
    tasks = planted_tasks(tmp_path / "data", 0)
    config = override(Config(tasks={name: tasks[name] for name in ("target", "rival")}), PLANTED)
    folder = str(tmp_path / "groups")
    words = ["group", str(config_file(config, tmp_path)), "--workdir", folder, "--seeds", "1"]
    assert main([*words, "--executor", "local", "--jobs", "1", "--devices", "1"]) == 0
    assert "Train each task alone." in capsys.readouterr().out
    assert main(["evaluate", folder, "--split", "test", "--json"]) == 0
    results = json.loads((tmp_path / "groups/results.json").read_text())
    assert json.loads(capsys.readouterr().out)["test"] == results["test"]
    assert main(["export", folder, "--out", str(tmp_path / "export")]) == 0
    assert list(mtl_jax.load(tmp_path / "export").predict_all(["w1 w2"])[0]) == ["target", "rival"]
