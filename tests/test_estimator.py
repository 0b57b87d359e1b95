"""Data in memory: the estimator, and tables in a config."""

import gc
import json
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, get_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

import mtl_jax
from mtl_jax import Config, MultiTaskEstimator, TaskConfig, UserError
from mtl_jax.data.loading import load_tasks
from mtl_jax.study import compare
from tests.tiny import TINY

pandas = pytest.importorskip("pandas", reason="needs pandas")
SMALL = TINY | {"train.max_steps": 120, "train.epochs": 20, "train.learning_rate": 0.05, "model.dropout": 0}


@pytest.fixture(scope="module")
def frame():
    """`NA` is a region, and a third of the `urgent` cells are empty."""
    random = np.random.default_rng(0)
    region, urgent = random.choice(["EU", "NA", "Asia"], 400), random.integers(2, size=400)
    texts = [f"ticket n{at} from {region[at]} is {['calm', 'hot'][urgent[at]]}" for at in range(400)]
    columns = {"text": texts, "region": region, "urgent": np.where(random.random(400) < 0.3, np.nan, urgent)}
    return pandas.DataFrame(columns, index=np.arange(400)[::-1] + 1000)


@pytest.fixture(scope="module")
def fitted(frame):
    return MultiTaskEstimator("hard", SMALL).fit(frame["text"], frame[["region", "urgent"]])


def test_it_answers_with_the_columns_values_and_index_that_it_was_given(fitted, frame):
    found = fitted.predict(frame[["text"]])
    assert found.index.equals(frame.index)
    assert list(found) == ["region", "urgent"]
    assert set(found["region"]) == {"EU", "NA", "Asia"}
    labelled = frame["urgent"].notna()
    by_hand = [
        accuracy_score(frame[name][rows], found[name][rows])
        for name, rows in (("region", labelled | True), ("urgent", labelled))
    ]
    assert min(by_hand) > 0.9
    assert fitted.score(frame["text"], frame[["region", "urgent"]]) == pytest.approx(np.mean(by_hand))
    assert fitted.score(frame["text"], frame[["urgent"]].rsub(1)) == pytest.approx(1 - by_hand[1])


def test_probabilities_are_in_the_order_of_the_classes(fitted, frame):
    found = fitted.predict(frame["text"])
    for name, classes, own in zip(found, fitted.classes_, fitted.predict_proba(frame["text"]), strict=True):
        np.testing.assert_allclose(own.sum(1), 1, atol=1e-5)
        assert classes[own.argmax(1)].tolist() == found[name].tolist()


def test_it_saves_as_a_run_and_survives_pickling(fitted, frame, tmp_path):
    fitted.save(tmp_path / "run")
    wanted = fitted.predict(frame["text"])
    answers = mtl_jax.load(tmp_path / "run").predict("region", frame["text"])
    assert [own["label"] for own in answers] == wanted["region"].tolist()
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert results["calibration"]["region"]["temperature"] == fitted.model_.tasks["region"].temperature > 0
    assert pickle.loads(pickle.dumps(fitted)).predict(frame["text"]).equals(wanted)
    with pytest.raises(UserError, match="new or empty"):
        fitted.save(tmp_path / "run")


def test_a_clone_has_the_settings_and_is_not_fitted(fitted):
    copy = clone(fitted).set_params(train__epochs=2, method="taan")
    assert (copy.method, copy.overrides) == ("taan", SMALL | {"train.epochs": 2})
    assert fitted.overrides["train.epochs"] == 20
    with pytest.raises(NotFittedError):
        copy.predict(["a"])


def test_a_grid_search_on_plain_lists_finds_the_rate_that_learns(frame):
    texts, hot = frame["text"].tolist(), ["hot" in text for text in frame["text"]]
    grid, fold = {"train__learning_rate": [1e-9, 0.05]}, [(np.arange(300), np.arange(300, 400))]
    search = GridSearchCV(MultiTaskEstimator(overrides=SMALL), grid, cv=fold, error_score="raise").fit(
        texts, hot
    )
    assert search.best_params_ == {"train__learning_rate": 0.05}
    assert search.predict(texts).dtype == bool
    area = roc_auc_score(hot, search.predict_proba(texts)[:, 1])
    assert get_scorer("roc_auc")(search.best_estimator_, texts, hot) == area > 0.9


def test_numbered_classes_are_in_the_order_that_the_metrics_assume(frame):
    y = np.where(frame["text"].str.contains("hot"), 10, 2)
    estimator = MultiTaskEstimator("tfidf").fit(frame["text"], y)
    assert estimator.classes_.tolist() == [2, 10]
    assert get_scorer("roc_auc")(estimator, frame["text"], y) == 1
    assert roc_auc_score(y, estimator.predict_proba(frame["text"])[:, 1]) == 1


def test_folds_of_sorted_rows_are_stratified(frame):
    texts = sorted(frame["text"], key=lambda text: "hot" in text)
    y = ["hot" in text for text in texts]
    assert min(cross_val_score(MultiTaskEstimator("tfidf"), texts, y, cv=2, error_score="raise")) > 0.9


def test_rows_go_to_a_test_split_only_if_asked(frame):
    by_default, asked = (
        MultiTaskEstimator("tfidf", overrides).fit(frame["text"], frame["region"]).results_
        for overrides in ({}, {"data.test_fraction": 0.2})
    )
    assert by_default["dev"]
    assert not by_default.get("test")
    assert asked["test"]


def test_fitted_on_scores_it_is_no_classifier(frame):
    scores = np.where(frame["text"].str.contains("hot"), 2.5, 0)
    assert not is_classifier(MultiTaskEstimator("tfidf").fit(frame["text"], scores))


def test_no_text_stays_on_disk_or_in_a_pickle(frame, tmp_path, monkeypatch):
    monkeypatch.setenv("MTL_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("mtl_jax.data.files.stored.SMALLEST_CACHED", 0)
    monkeypatch.setattr("mtl_jax.data.tokens.preprocessor._WORTH_CACHING", 0)
    y = np.random.default_rng(0).integers(2, size=len(frame))  # Noise, so that dev has mistakes.
    estimator = MultiTaskEstimator("tfidf").fit(frame["text"], y)
    estimator.score(frame["text"], y)
    pickled = pickle.dumps(estimator)
    assert not [text for text in frame["text"] if text.encode() in pickled]
    del estimator
    gc.collect()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.long
def test_cross_validation_takes_gaps(frame):
    estimator = MultiTaskEstimator(overrides=SMALL)
    assert min(cross_val_score(estimator, frame["text"], frame[["region", "urgent"]], cv=KFold(2))) > 0.9


@pytest.mark.long
def test_scores_label_sets_and_pairs(frame):
    hot = frame["text"].str.contains("hot")
    sets = [[region, *["hot"] * own] for region, own in zip(frame["region"], hot, strict=True)]
    pairs = [(text, "a second text") for text in frame["text"]]
    found = MultiTaskEstimator(overrides=SMALL).fit(pairs, {"heat": hot * 2.5, "tags": sets}).predict(pairs)
    assert np.corrcoef(found["heat"], hot)[0, 1] > 0.9
    assert np.mean([set(a) == set(b) for a, b in zip(found["tags"], sets, strict=True)]) > 0.8


@pytest.mark.parametrize("form", ["frame", "dict", "records", "tuples", "arrow", "dataset"])
def test_a_table_in_memory_gives_the_rows_of_its_file(frame, form, tmp_path):
    frame = frame[["text", "region"]].rename(columns={"region": "label"}).reset_index(drop=True)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    if form == "dataset":
        datasets = pytest.importorskip("datasets", reason="needs requirements-peers.txt")
        table = datasets.Dataset.from_pandas(frame).class_encode_column("label")
    else:
        table = {
            "frame": frame,
            "dict": frame.to_dict("list"),
            "records": frame.to_dict("records"),
            "tuples": list(frame.itertuples(index=False)),
            "arrow": pyarrow.Table.from_pandas(frame),
        }[form]
    ours, wanted = (
        load_tasks(Config(tasks={"t": TaskConfig(train=own)})) for own in (table, tmp_path / "rows.csv")
    )
    assert ours == wanted


def test_hugging_faces_class_numbers_become_names():
    feature = {"label": {"_type": "ClassLabel", "names": ["neg", "pos"]}}
    about = {"huggingface": json.dumps({"info": {"features": feature}})}
    table = pyarrow.table({"text": ["a", "b", "c"], "label": [1, 0, -1]}, metadata=about)
    rows = Path(TaskConfig(train=table).train).read_text().splitlines()
    assert [json.loads(row)["label"] for row in rows] == ["pos", "neg", None]


def test_paths_serve_wherever_texts_do():
    config = mtl_jax.load_config(
        None, {"tasks.t.path": Path("a.csv"), "model.vectors": Path("v.txt"), "modules": [Path("m.py")]}
    )
    assert (config.tasks["t"].path, config.model.vectors, config.modules) == ("a.csv", "v.txt", ("m.py",))


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: mtl_jax.train("quickstart", "run"), "load_config"),
        (lambda: mtl_jax.train(Config(), "run", devices="2"), "takes a number"),
        (lambda: compare(Config(), "study", seeds=[0, 1]), "how many"),
        (lambda: mtl_jax.load(None), "by its path"),
        (lambda: mtl_jax.load_config({"method": "hard"}), "a file or"),
        (lambda: mtl_jax.load_config(None, ["train.epochs=3"]), "as a dict"),
        (lambda: TaskConfig(train=["a text", "another"]), "position 0"),
        (lambda: TaskConfig(train={"text": ["a"], "label": []}), "differ in length"),
        (lambda: MultiTaskEstimator().fit(["a", "b"], ["x"]), "2 rows"),
        (lambda: MultiTaskEstimator().fit(["a", None], ["x", "y"]), "position 1"),
        (lambda: MultiTaskEstimator().fit("a text", "x"), "a value for each row"),
        (lambda: MultiTaskEstimator().fit(np.full((2, 3), "a"), ["x", "y"]), "3 columns"),
        (lambda: MultiTaskEstimator(overrides={"epochs": 3}).fit(["a"], ["x"]), "train.epochs"),
        (lambda: MultiTaskEstimator("hrad").fit(["a"], ["x"]), "hard"),
    ],
)
def test_a_wrong_argument_is_a_user_error(call, said):
    with pytest.raises(UserError, match=said):
        call()
