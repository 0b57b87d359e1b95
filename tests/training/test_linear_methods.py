"""`tfidf`, `tfidf-pooled` and `frozen`."""

import dataclasses
import json
import subprocess
import sys

import jax
import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import mtl_jax
from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.data import hub
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples
from mtl_jax.data.languages import ENGLISH, MULTILINGUAL, in_english, in_latin_script
from mtl_jax.errors import UserError
from mtl_jax.evaluation.outcomes import read_outcomes
from mtl_jax.linear import fitting, vectors
from mtl_jax.runs.export import export
from mtl_jax.runs.storage import open_store
from mtl_jax.runs.weights import flat_weights
from mtl_jax.study import compare, report
from tests.tiny import tiny_config

KINDS = ("books", "mentions", "stars", "agreement", "similarity", "brands")


def first_variables(model):
    predictor = next(iter(model.predictors.values()))
    return predictor.load_variables(predictor.stage)


def config_of(method, tasks, **changes):
    entries = {name: TaskConfig(dataset=f"synthetic/{name}") for name in tasks}
    return override(
        Config(method=method, tasks=entries), {k.replace("__", "."): v for k, v in changes.items()}
    )


def on_rows(method, texts, labels, **changes):
    table = {"text": list(texts), "label": list(labels)}
    return override(
        Config(method=method, tasks={"task": TaskConfig(train=table, kind="classification")}), changes
    )


@pytest.mark.long
@pytest.mark.parametrize("method", ["tfidf", "frozen"])
def test_the_served_model_gives_the_fitted_answers_for_every_kind(method, tiny_bert, tmp_path):
    config = config_of(
        method,
        KINDS,
        tasks__brands__head="crf",
        model__pretrained=str(tiny_bert) if method == "frozen" else None,
    )
    results = mtl_jax.train(config, tmp_path / "run", devices=1)
    manifest = export(tmp_path / "run", tmp_path / "export")
    model, fitted = mtl_jax.load(tmp_path / "export"), read_outcomes(open_store(tmp_path / "run"))["test"]
    for name, examples in Corpus.load(config).split("test").items():
        np.testing.assert_allclose(model.outcome(name, examples).predicted, fitted[name].predicted, atol=2e-3)
    assert results["test"]["stars"]["pearson"] > 0.3  # The grammar is not linear, and the encoder is random.
    assert results["test"]["mentions"]["micro_f1"] > 0.8
    assert results["test"]["brands"]["word_accuracy"] > 0.95

    function = jax.export.deserialize(
        (tmp_path / "export" / manifest["tasks"]["books"]["function"]).read_bytes()
    )
    texts = ["the old novel is not very good", "lovely"]
    inputs = {
        key: own[:, None].astype(bool if key == "mask" else np.int32)
        for key, own in model.tokenize("books", texts).items()
    }
    found = function.call(flat_weights(first_variables(model)), inputs)["probabilities"]
    np.testing.assert_allclose(
        found, [list(own["probabilities"].values()) for own in model.predict("books", texts)], atol=1e-5
    )
    assert {path.suffix for path in (tmp_path / "export").iterdir() if path.name != ".lock"} == {
        ".npz",
        ".json",
        ".safetensors",
        ".jaxexport",
    }
    assert mtl_jax.train(config, tmp_path / "run") == results
    assert report(tmp_path / "run").endswith("report.html")


def test_tfidf_equals_ten_lines_of_scikit_learn(tmp_path):
    config = config_of("tfidf", ["books"], model__vectors="hub:never/read")
    mtl_jax.train(config, tmp_path)
    strength = mtl_jax.train(config, tmp_path)["train"]["strength"]["books"]
    splits = Corpus.load(config).data["books"].splits
    terms = TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), sublinear_tf=True)
    theirs = LogisticRegression(C=strength, max_iter=200).fit(
        terms.fit_transform(splits["train"].texts), splits["train"].labels
    )
    texts = [*splits["test"].texts, "good good good, not the unheard plot", ""]
    ours = [list(own["probabilities"].values()) for own in mtl_jax.load(tmp_path).predict("books", texts)]
    np.testing.assert_allclose(ours, theirs.predict_proba(terms.transform(texts)), atol=2e-3)


@pytest.mark.parametrize("letters", ["这本书很差好电影太", "あいうえおかきくけ", "กขคงจฉชซญ", "កខគឃងចឆជឈ"])
def test_tfidf_reads_scripts_without_spaces(letters, tmp_path):
    """The cue is the order of two characters, glued to a Latin word."""
    random, (first, second, *others) = np.random.default_rng(0), letters
    cues = [first + second, second + first] * 100
    texts = [f"{''.join(random.choice(others, 5))}ok{cue}{''.join(random.choice(others, 5))}" for cue in cues]
    results = mtl_jax.train(on_rows("tfidf", texts, ["yes", "no"] * 100), tmp_path)
    assert results["test"]["task"]["accuracy"] == 1
    assert not results["warnings"]


def many_classes(classes, rows_each):
    random = np.random.default_rng(0)
    labels = np.arange(classes).repeat(rows_each)
    noise = random.zipf(1.3, (len(labels), 12)) % 50_000
    texts = [
        " ".join([*(f"w{n}" for n in own), f"a{label // 100} b{label % 100} name{label}"])
        for own, label in zip(noise, labels, strict=True)
    ]
    return texts, [f"class {label}" for label in labels]


def test_very_many_classes_take_centroids_that_are_served_alike(tmp_path):
    config = on_rows("tfidf", *many_classes(320, 5))
    results, model = mtl_jax.train(config, tmp_path), mtl_jax.load(tmp_path)
    assert results["test"]["task"]["accuracy"] > 0.9
    assert first_variables(model)["params"]["embedding"].shape[1] == 32
    found = model.outcome("task", Corpus.load(config).split("test")["task"])
    np.testing.assert_allclose(
        found.confidence, read_outcomes(open_store(tmp_path))["test"]["task"].confidence, atol=1e-4
    )


@pytest.mark.long
def test_ten_thousand_classes_take_under_two_gigabytes(tmp_path):
    rows = (
        json.dumps({"text": text, "label": label})
        for text, label in zip(*many_classes(10_000, 10), strict=True)
    )
    (tmp_path / "rows.jsonl").write_text("\n".join(rows))
    program = (
        "import sys; from mtl_jax.cli import main; assert not main(sys.argv[1:]);"
        "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
    )
    words = [
        "train",
        "--task",
        f"task={tmp_path}/rows.jsonl",
        "--set",
        "method=tfidf",
        "--workdir",
        f"{tmp_path}/run",
    ]
    done = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True, check=True)
    assert int(done.stdout.split()[-1]) * 1024 < 2e9
    assert json.loads((tmp_path / "run" / "results.json").read_text())["test"]["task"]["accuracy"] > 0.95


def test_cross_validation_scores_no_row_that_was_fitted_and_then_fits_all(tmp_path):
    """Each text has a word of its own and a random label, and comes twice. So it can only be remembered."""
    labels = np.random.default_rng(0).choice(["yes", "no"], 300).tolist()
    config = on_rows("tfidf", [f"word{n} x" for n in range(300)] * 2, labels * 2, **{"train.folds": 5})
    results = mtl_jax.train(config, tmp_path)
    assert results["train"]["cross_validated"]["task"]["accuracy"] < 0.62
    assert results["dev"]["task"]["accuracy"] < 0.7
    assert mtl_jax.load(tmp_path).evaluate("task", Corpus.load(config).split("dev")["task"])["accuracy"] > 0.9


def test_a_fold_may_lack_a_class_and_dev_may_have_a_new_one():
    task = mtl_jax.Task("task", "classification", labels=("a", "b", "c"), metrics=("accuracy",))

    def part(labels):
        texts = [f"{label}{at} of {len(labels)}" for at, label in enumerate(labels)]
        return fitting.Part(
            task, Examples(texts, list(labels)), np.eye(4)[["abcd".index(own) for own in labels]]
        )

    found = fitting.fit([part("aaaabbbbc")], [part("abd")], [10.0], 3, 0)
    assert found.outcomes["task"].scores(task)["accuracy"] == pytest.approx(10 / 12)
    assert found.weights.scores(np.eye(4)[:3]).argmax(1).tolist() == [0, 1, 2]


def test_frozen_encodes_a_text_once_for_all_tasks(tiny_bert, tmp_path, monkeypatch):
    monkeypatch.setenv("MTL_JAX_CACHE", str(tmp_path / "cache"))
    seen, encode = [], vectors._Encoder.__call__
    monkeypatch.setattr(
        vectors._Encoder,
        "__call__",
        lambda self, texts, *rest: seen.extend(texts) or encode(self, texts, *rest),
    )
    config = config_of(
        "frozen", ["books"], model__pretrained=str(tiny_bert), tasks__again__dataset="synthetic/books"
    )
    config = override(config, {"train.learn_label_names": False})  # Those are further texts.
    mtl_jax.train(config, tmp_path / "run", devices=1)
    texts = {text for own in Corpus.load(config).data["books"].splits.values() for text in own.texts}
    assert len(seen) == len(texts)
    mtl_jax.train(config, tmp_path / "again", devices=1)
    assert len(seen) == len(texts)


@pytest.mark.parametrize(
    ("source", "prompt"),
    [
        pytest.param(ENGLISH, None, marks=pytest.mark.long),
        pytest.param("intfloat/e5-small-v2", "query: ", marks=pytest.mark.long),
        pytest.param(MULTILINGUAL, None, marks=pytest.mark.long),
        pytest.param("sentence-transformers/all-mpnet-base-v2", None, marks=pytest.mark.long),
    ],
)
def test_frozen_vectors_equal_those_of_sentence_transformers(source, prompt, real_hub, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    try:
        hub.model_folder(source)
    except UserError as error:
        pytest.skip(f"needs the model hub: {error}")
    config = on_rows(
        "frozen", [f"{word} {n}" for n in range(10) for word in ("good", "bad")], ["yes", "no"] * 10
    )
    mtl_jax.train(
        override(config, {"model.pretrained": source, "data.long_texts": "cut"}), tmp_path, devices=1
    )
    texts = [
        "A gripping read.",
        "Zürich, 東京 and القاهرة!",
        " ".join(f"Chapter {n} drags on." for n in range(150)),
    ]
    model = mtl_jax.load(tmp_path)
    inputs = model.tokenize("task", texts)
    ours = jax.jit(lambda *own: model.module.apply(*own, method="vectors")[1])(
        model.variables, inputs["tokens"], inputs["mask"]
    )
    np.testing.assert_allclose(
        ours, library.SentenceTransformer(source, device="cpu").encode(texts, prompt=prompt), atol=2e-5
    )


def test_the_language_decides_the_default_encoder(real_data, real_hub):
    try:
        hub.load_tokenizer(ENGLISH)
    except UserError as error:
        pytest.skip(f"needs the model hub: {error}")
    tasks = {
        name: TaskConfig(path=real_data / "sib200" / name) for name in ("eng_Latn", "deu_Latn", "arb_Arab")
    }
    training = Corpus.load(Config(tasks=tasks)).split("train").values()
    assert [(in_english(own), in_latin_script(own)) for own in training] == [
        (True, True),
        (False, True),
        (False, False),
    ]


@pytest.mark.long
def test_a_study_serves_its_frozen_baseline_and_goes_on_without_one(tiny_bert, tmp_path, monkeypatch, caplog):
    def study(name, **options):
        return compare(
            tiny_config(), tmp_path / name, ["hard", "frozen"], 1, devices=1, gradients=False, **options
        )

    assert not study("study", baselines=False)["linear"]
    monkeypatch.setattr("mtl_jax.methods.linear.default_encoder", lambda corpus: str(tmp_path / "nowhere"))
    assert list(study("study")["linear"]) == ["tfidf", "tfidf-pooled"]
    assert "goes on without the baseline frozen" in caplog.text
    monkeypatch.setattr("mtl_jax.methods.linear.default_encoder", lambda corpus: str(tiny_bert))
    summary = study("study")
    assert list(summary["linear"]) == ["tfidf", "tfidf-pooled", "frozen"]
    assert summary["best"] in summary["linear"]
    assert summary["best"] in summary["conclusion"][0]
    test = Corpus.load(tiny_config()).split("test")["books"]
    for name, entry in summary["linear"].items():
        served = mtl_jax.load(tmp_path / "study" / name).evaluate("books", test)
        assert served["accuracy"] == pytest.approx(entry["tasks"]["books"]["mean"])


def test_two_columns_on_the_same_texts_are_not_pooled():
    from mtl_jax.linear.fitting import pools_of

    corpus = Corpus.load(config_of("tfidf", ["books", "kitchen"], tasks__twin__dataset="synthetic/books"))
    assert pools_of(corpus) == [["books", "kitchen"], ["twin"]]
    renamed = dataclasses.replace(corpus.tasks["kitchen"], labels=("x", "y"))
    assert len(pools_of(Corpus(corpus.tasks | {"kitchen": renamed}, corpus.data))) == 3
