"""A multi-label task and a CRF through training, prediction, export, the report and the baselines."""

import csv
import json

import jax
import numpy as np
import pytest
import safetensors.numpy
from sklearn.metrics import f1_score, precision_recall_fscore_support
from sklearn.preprocessing import MultiLabelBinarizer

import mtl_jax
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.synthetic import load_synthetic
from mtl_jax.evaluation.outcomes import read_outcomes
from mtl_jax.report.reporting import report
from mtl_jax.runs.export import export
from mtl_jax.runs.storage import open_store
from mtl_jax.study.folder import Study
from mtl_jax.study.linear import fit_baselines
from mtl_jax.study.plan import Arm
from mtl_jax.system.devices import Devices
from tests.kinds.test_crf import is_bio
from tests.runs.helpers import trained
from tests.tiny import tiny_config, write_tiny_bert

REVIEW = "  thìs\u0301 👍🏽 kettle from Blue   Heron is not good"
LABELS = ["brand", "contrast", "negation"]


def config(method="hard", tasks=("mentions", "brands"), **overrides):
    settings = {
        "model__hidden_size": 8,
        "train__max_steps": 150,
        "train__learning_rate": 0.05,
        "train__eval_every": 75,
    }
    return tiny_config(method, tasks, tasks__brands__head="crf", model__dropout=0, **settings | overrides)


@pytest.fixture(scope="module")
def run():
    return trained(config(), 1)


def results_of(folder):
    return json.loads((folder / "results.json").read_text())


def table(run, name):
    with open(run / "tables" / f"{name}.csv", newline="") as file:
        return {row[0]: row[1:] for row in csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)}


def test_both_learn(run):
    test = results_of(run)["test"]
    assert test["mentions"]["micro_f1"] > 0.95
    assert test["brands"]["span_f1"] > 0.95


def test_a_loaded_model_keeps_the_thresholds_that_gave_its_scores(run):
    model, test = mtl_jax.load(run), load_synthetic("mentions").splits["test"]
    thresholds = dict(zip(LABELS, model.tasks["mentions"].thresholds, strict=True))
    answers = model.predict("mentions", test.texts)
    for answer in answers:
        assert set(answer["labels"]) == {k for k, p in answer["probabilities"].items() if p >= thresholds[k]}
    assert [] in [answer["labels"] for answer in answers]
    gold, said = map(
        MultiLabelBinarizer(classes=LABELS).fit_transform, (test.labels, [a["labels"] for a in answers])
    )
    theirs = {f"{average}_f1": f1_score(gold, said, average=average) for average in ("micro", "macro")}
    assert model.evaluate("mentions", test) == results_of(run)["test"]["mentions"] == pytest.approx(theirs)


def test_spans_index_the_text_as_it_was_given(run):
    raw, as_words = mtl_jax.load(run).predict("brands", [REVIEW, REVIEW.split()])
    start = REVIEW.index("Blue")
    assert raw.pop("spans") == [{"start": start, "end": start + 12, "label": "BRAND", "text": "Blue   Heron"}]
    assert raw == as_words


def test_long_texts_keep_valid_tags_across_windows(run):
    draw = np.random.default_rng(0)
    texts = [
        draw.choice(["from", "North", "Star", "Goods", "is"], size).tolist() for size in range(0, 120, 7)
    ]
    answers = mtl_jax.load(run).predict("brands", texts)
    assert [len(answer["tags"]) for answer in answers] == [len(words) for words in texts]
    assert all(is_bio(answer["tags"]) for answer in answers)
    assert "I-BRAND" in answers[-1]["tags"]


def test_an_exports_functions_apply_the_thresholds_and_the_crf(run, tmp_path):
    manifest, model = export(run, tmp_path), mtl_jax.load(tmp_path)
    assert model.tasks == mtl_jax.load(run).tasks
    texts, outputs = [REVIEW, "the pan is dull"], {}
    for name, own in manifest["tasks"].items():
        inputs = {key: array[:, None] for key, array in model.tokenize(name, texts).items()}
        inputs["marks"] = inputs["marks"].astype(np.int32)
        if "starts" in own["inputs"]:
            rows = model.predictors[name].spec.preprocessor.tokenizer.pieces(
                words := model.predict(name, texts)[0]["words"]
            )
            firsts = np.cumsum([0, *(len(rows[word]) for word in words[:-1])])
            inputs["starts"] = inputs["mask"][:, 0].copy()
            inputs["starts"][0] = np.isin(np.arange(inputs["mask"].shape[-1]), firsts)
        function = jax.export.deserialize(bytearray((tmp_path / own["function"]).read_bytes()))
        outputs[name] = function.call(safetensors.numpy.load_file(tmp_path / own["weights"]), inputs)
    chosen = [np.array(LABELS)[row].tolist() for row in np.asarray(outputs["mentions"]["chosen"])]
    assert chosen == [sorted(answer["labels"]) for answer in model.predict("mentions", texts)]
    tags = np.array(manifest["tasks"]["brands"]["labels"])[np.asarray(outputs["brands"]["tags"])[0, firsts]]
    assert tags.tolist() == model.predict("brands", texts)[0]["tags"]


def test_the_report_has_a_table_by_label_and_by_entity(tmp_path):
    run = tmp_path / "run"
    mtl_jax.train(config(train__learning_rate=0.003), run, devices=1)  # So that it makes mistakes.
    report(run, gradients=False)
    outcome = read_outcomes(open_store(run))["test"]["mentions"]
    theirs = np.transpose(precision_recall_fscore_support(outcome.gold, outcome.predicted, zero_division=0))
    ours = table(run, "by_label1")
    assert theirs[:, 2].min() < 0.9
    np.testing.assert_allclose([[cell or 0 for cell in ours[label][:4]] for label in LABELS], theirs)
    assert table(run, "by_label2")["BRAND"][2] == pytest.approx(results_of(run)["test"]["brands"]["span_f1"])
    mistake = json.loads((run / "mistakes.json").read_text())["mentions"][0]
    assert mistake["gold"] != mistake["predicted"]
    assert {*mistake["gold"].split(", "), *mistake["predicted"].split(", ")} <= {*LABELS, "(none)"}


def test_the_linear_baselines_fit_multilabel_tasks(tmp_path):
    twice = config(tasks__again__dataset="synthetic/mentions", tasks__again__class_weights="balanced")
    study = Study(open_store(tmp_path), twice, {}, None, {"hard": Arm("hard", twice, "hard", (0,))})
    fit_baselines(study, Corpus.load(twice), twice, Devices.local(1))
    scores = results_of(tmp_path / "tfidf")["test"]
    assert min(scores[name]["macro_f1"] for name in ("mentions", "again")) > 0.95
    assert not (tmp_path / "tfidf-pooled").exists()  # The two label the same texts.


@pytest.mark.long
@pytest.mark.parametrize("method", ["BCDE", "htan-spd"])
def test_every_sort_of_method_learns_both(method, tmp_path):
    settings = config(
        method, ("mentions", "brands", "books", "kitchen"), train__max_steps=600, train__eval_every=600
    )
    test = mtl_jax.train(settings, tmp_path, devices=2)["test"]
    assert test["mentions"]["micro_f1"] > 0.9
    assert test["brands"]["span_f1"] > 0.9


@pytest.mark.long
def test_a_crf_that_only_wants_i_gives_one_span_over_all_word_pieces_and_windows(tmp_path):
    pytest.importorskip("transformers", reason="needs requirements-peers.txt")
    encoder = {"model__pretrained": str(write_tiny_bert(tmp_path / "bert")), "model__embedding_size": None}
    mtl_jax.train(config(**encoder, train__max_steps=4, train__learning_rate=1e-6), tmp_path / "run")
    export(tmp_path / "run", tmp_path / "export")
    weights = safetensors.numpy.load_file(file := tmp_path / "export" / "weights_0.safetensors")
    weights["params/tasks/brands/head/scores/bias"] = np.float32([0, 100, 1])  # B, I and O.
    safetensors.numpy.save_file(weights, file)
    texts = load_synthetic("brands").splits["test"].texts  # Of 15 to 80 pieces, and a window holds 18.
    for words, answer in zip(texts, mtl_jax.load(tmp_path / "export").predict("brands", texts), strict=True):
        assert answer["tags"] == ["B-BRAND"] + ["I-BRAND"] * (len(words) - 1)
