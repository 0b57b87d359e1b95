import itertools
import json

import jax
import numpy as np
import pytest

import mtl_jax
from mtl_jax.data.synthetic import load_synthetic
from mtl_jax.evaluation.outcomes import read_outcomes
from mtl_jax.inference import answerer
from mtl_jax.runs.storage import open_store
from tests.runs.helpers import checkpoints, copy_of, every_kind, results, trained, usual


def test_predictions_come_in_order_and_give_the_recorded_accuracy():
    folder, test = trained(usual()), load_synthetic("kitchen").splits["test"]
    rows = mtl_jax.load(folder).predict("kitchen", test.texts)
    right = sum(row["label"] == label for row, label in zip(rows, test.labels, strict=True))
    assert right / len(test) == pytest.approx(results(folder)["test"]["kitchen"]["accuracy"])
    outcome = read_outcomes(open_store(folder))["test"]["kitchen"]
    assert [max(row["probabilities"].values()) for row in rows] == pytest.approx(outcome.confidence, abs=1e-6)


def test_streaming_reads_no_further_than_one_chunk(monkeypatch):
    monkeypatch.setattr(answerer, "_CHUNK_ROWS", 50)
    counter = itertools.count()
    stream = mtl_jax.load(trained(usual())).stream("books", ("a dull book" for _ in counter))
    assert len(list(itertools.islice(stream, 60))) == 60
    assert next(counter) == 100


def test_empty_unknown_and_long_inputs_each_get_an_answer():
    model, texts = mtl_jax.load(trained(every_kind())), ["", "☃ \ud83d", "good " * 100, " ", "dull"]
    assert model.predict("stars", []) == []
    assert all(1 < row["score"] < 5 for row in model.predict("stars", texts))
    assert len(model.predict("agreement", itertools.pairwise(texts))) == 4
    assert [len(row["tags"]) for row in model.predict("brands", texts)] == [0, 2, 100, 0, 1]
    assert model.predict("brands", [""]) == [{"words": [], "tags": [], "spans": []}]


@pytest.mark.parametrize(
    ("task", "inputs", "said"),
    [
        ("star", ["a"], "Did you mean 'stars'"),
        ("stars", "a", "Put a single text in a list"),
        ("stars", [None], "not None"),
        ("stars", [("a", "b")], "one text"),
        ("agreement", ["a"], "two texts"),
    ],
)
def test_mistakes_in_the_inputs(task, inputs, said):
    with pytest.raises(mtl_jax.UserError, match=said):
        mtl_jax.load(trained(every_kind())).predict(task, inputs)


def test_a_run_folder_never_imports_what_it_names(tmp_path, monkeypatch):
    folder, mark = copy_of(usual(), tmp_path), tmp_path / "imported"
    (folder / "mine.py").write_text(f"open({str(mark)!r}, 'w').close()")
    (tmp_path / "other.py").touch()
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"modules": [str(folder / "mine.py")]}))
    with pytest.raises(mtl_jax.UserError, match=r"mine\.py.*--module"):
        mtl_jax.load(folder)
    with pytest.raises(mtl_jax.UserError, match="modules was"):
        mtl_jax.train(usual(), folder)
    assert mtl_jax.load(folder, [str(tmp_path / "other.py")]).predict("books", ["dull"])
    assert not mark.exists()
    mtl_jax.load(folder, [str(folder / "mine.py")])
    assert mark.exists()


@pytest.mark.parametrize(
    ("name", "change", "said"),
    [
        ("config.json", lambda text: text[:50], "config.json is damaged"),
        ("config.json", lambda text: text.replace('"format_version": ', '"format_version": 9'), "Upgrade"),
        ("model.json", lambda text: "", "model.json is damaged"),
        ("tokenizer.json", lambda text: text[:50], "tokenizer.json is damaged"),
    ],
)
def test_a_damaged_or_newer_folder_is_named(tmp_path, name, change, said):
    path = copy_of(usual(), tmp_path) / name
    path.write_text(change(path.read_text()))
    with pytest.raises(mtl_jax.UserError, match=said):
        mtl_jax.load(path.parent)


def test_a_run_predicts_from_its_best_checkpoint_and_not_its_latest(tmp_path):
    folder, texts = copy_of(usual(), tmp_path), ["a gripping read"]
    wanted, own = mtl_jax.load(folder).predict("books", texts), checkpoints(folder)
    progress, params, state = own.latest()
    own.save(31, jax.tree.map(np.zeros_like, params), state, progress)
    own.close()
    assert mtl_jax.load(folder).predict("books", texts) == wanted
    own.save(32, jax.tree.map(np.zeros_like, params), state, progress | {"best_step": 32})
    own.close()
    assert mtl_jax.load(folder).predict("books", texts)[0]["probabilities"]["positive"] == 0.5
