"""`compare --rows`, the verdicts of a single seed, and the recommendation."""

import json

import pytest

from mtl_jax.cli import main
from mtl_jax.config import override
from mtl_jax.data.corpus import Corpus
from mtl_jax.errors import UserError
from mtl_jax.study import compare, summarise
from mtl_jax.study.analysis.curves import rows_needed
from tests.runs.helpers import config_file
from tests.tiny import tiny_config

pytestmark = pytest.mark.usefixtures("no_charts")
QUICK = {"baselines": False, "gradients": False}


def test_each_seed_draws_its_own_nested_samples_and_leaves_dev_and_test_whole():
    whole = Corpus.load(tiny_config())

    def sample(rows, seed):
        corpus = Corpus.load(tiny_config(data__train_rows=rows, data__sampled_tasks=["books"], seed=seed))
        assert corpus.tasks == whole.tasks
        assert corpus.fingerprints["kitchen"] == whole.fingerprints["kitchen"]
        assert corpus.fingerprints["books"] | {"train": 0} == whole.fingerprints["books"] | {"train": 0}
        texts = corpus.split("train")["books"].texts
        assert len(texts) == rows
        return set(texts)

    assert sample(20, 0) < sample(60, 0) < set(whole.split("train")["books"].texts)
    assert len(sample(60, 0) & sample(60, 1)) < 20
    with pytest.raises(UserError, match="Did you mean 'books'"):
        Corpus.load(tiny_config(data__train_rows=5, data__sampled_tasks=["book"]))


def test_rows_are_read_off_a_curve_over_their_logarithm():
    curve = [{"rows": rows, "mean": mean} for rows, mean in ((10, 0.5), (1000, 0.7), (2000, 0.69))]
    assert [rows_needed(curve, score) for score in (0.4, 0.5, 0.6, 0.695, 0.8)] == [None, 10, 100, 891, None]


def test_a_curve_says_how_many_labels_sharing_saves(tmp_path, fabricator, capsys):
    scores = {"single-stack": {20: 0.6, 200: 0.9, None: 0.95}, "hard": {20: 0.75, 200: 0.9, None: 0.95}}
    fabricator.by_config = lambda config: scores[config.method][config.data.train_rows]
    words = ["compare", str(config_file(tiny_config(), tmp_path)), "--workdir", str(tmp_path / "study")]
    assert main([*words, "--rows", "200,all,20", "--no-gradients", "--devices", "1"]) == 0
    summary = summarise(tmp_path / "study")
    few, more, _ = summary["curves"]["hard"]
    assert (few["rows"], more["rows"]) == (20, 200)
    assert 45 < few["rows_alone"] < 90  # Half-way from 20 to 200 is 63.
    verdicts = [summary["methods"][point["entry"]]["verdict"] for point in summary["curves"]["hard"]]
    assert verdicts == ["better", "noise", "noise"]
    assert summary["recommended"] in ("hard", "single-stack")
    linear = [summary["linear"][point["entry"]] for point in summary["curves"]["tfidf"]]
    assert [len(entry["scores"]) for entry in linear] == [3, 3, 1]
    assert linear[0]["std"] > 0
    assert linear[0]["mean"] < linear[2]["mean"]
    assert f"does with about {few['rows_alone']}." in " ".join(capsys.readouterr().out.split())
    assert (tmp_path / "study/tables/curves.csv").exists()


def test_a_real_run_on_a_sample_belongs_to_its_study(tmp_path):
    config = tiny_config(tasks=("books",), train__max_steps=2)
    summary = compare(config, tmp_path, ["single-stack"], 2, rows=[200], devices=1, gradients=False)
    assert summary["best"] == "tfidf,data.train_rows=200"
    assert "It is a linear model on TF-IDF." in (tmp_path / "report.html").read_text()
    assert summary["methods"]["single-stack,data.train_rows=200"]["seeds"] == [0, 1]
    rows = [json.loads(path.read_text())["data"]["books"] for path in sorted(tmp_path.glob("*/model.json"))]
    assert [rows[0][split] == rows[1][split] for split in ("train", "dev", "test")] == [False, True, True]


def test_rows_are_not_set_by_a_grid(tmp_path):
    with pytest.raises(UserError, match="use --rows"):
        compare(tiny_config(), tmp_path, grid={"data.train_rows": [5, 10]})
    with pytest.raises(UserError, match="Leave that key out"):
        compare(override(tiny_config(), {"data.train_rows": 5}), tmp_path, rows=[10])


@pytest.mark.parametrize("accuracy", [0.6, 0.98])
def test_one_seed_confirms_nothing(tmp_path, fabricator, accuracy):
    fabricator.accuracy = {"hard": accuracy}
    entry = compare(tiny_config(), tmp_path, seeds=1, **QUICK)["methods"]["hard"]
    assert {entry["verdict"], *(task["verdict"] for task in entry["tasks"].values())} == {"unconfirmed"}
    confirmed = compare(tiny_config(), tmp_path, seeds=3, **QUICK)["methods"]["hard"]["verdict"]
    assert confirmed == ("better" if accuracy > 0.8 else "worse")


def _log_peak(study, arm, task, score):
    for path in study.glob(f"{arm}-seed*/metrics.jsonl"):
        path.write_text(
            path.read_text() + json.dumps({"step": 99, "epoch": 9, f"dev/{task}/accuracy": score}) + "\n"
        )


def test_the_smaller_model_is_recommended_only_within_the_noise(tmp_path, fabricator):
    compare(tiny_config(), tmp_path, **QUICK)
    for task in ("books", "kitchen"):
        _log_peak(tmp_path, "hard", task, 0.9)
        _log_peak(tmp_path, "single-stack", task, 0.902)
    summary = summarise(tmp_path)
    assert (summary["recommended"], summary["leader"]) == ("hard", "single-stack")
    assert summary["conclusion"][0].startswith("Use hard: it is smaller than single-stack")
    _log_peak(tmp_path, "single-stack", "books", 0.99)
    assert summarise(tmp_path)["recommended"] == "single-stack"


def test_a_shared_model_is_credited_with_each_tasks_best_checkpoint_as_a_baseline_is(tmp_path, fabricator):
    fabricator.accuracy = {"single-stack": 0.88}
    assert compare(tiny_config(), tmp_path, **QUICK)["recommended"] == "single-stack"
    for task in ("books", "kitchen"):
        _log_peak(tmp_path, "hard", task, 0.9)
    assert summarise(tmp_path)["recommended"] == "hard"
