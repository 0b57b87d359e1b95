"""Familiarity, readability, the confidence of spans and labels, and abstaining."""

import csv
import dataclasses
import json
import shutil

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.config import Config
from mtl_jax.data.examples import Examples
from mtl_jax.data.hub import load_tokenizer
from mtl_jax.data.synthetic import load_synthetic
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.errors import UserError
from mtl_jax.evaluation import abstaining
from mtl_jax.evaluation.dev_statistics import DevStatistics, packed, unpacked
from mtl_jax.evaluation.familiarity import (
    broken_shares,
    count_hashes,
    known_shares,
    readabilities,
    stem_hashes,
    words_of,
)
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.evaluation.parts import part_scale
from mtl_jax.kinds.base import Predictions
from mtl_jax.report.reporting import report
from mtl_jax.tasks import Task
from tests.runs.helpers import results, trained

TASKS = ("books", "mentions", "stars", "brands")
STRANGE = ["my card was stolen at the airport", "wake me up at seven tomorrow", "how do I cook rice"]
RUSSIAN = "мою карту украли вчера вечером"


@pytest.fixture(scope="module")
def run():
    return trained(Config(method="tfidf", tasks={name: {"dataset": f"synthetic/{name}"} for name in TASKS}))


@pytest.fixture(scope="module")
def model(run):
    return mtl_jax.load(run)


def statistics_of(confidence, right, likeness=None):
    likeness = np.zeros(len(right)) if likeness is None else likeness
    return packed(DevStatistics(*[np.zeros(2)] * 5, likeness, confidence, right.astype(int)))


def test_known_words_are_counted_by_their_stems():
    stems = count_hashes(Examples(["Booking a table", "a room, booked", "a room"]), stem_hashes)
    words = words_of(Examples(["a", "ROOM", "bookings", "zebra room", "12 !"]))
    assert known_shares(stems, words) == pytest.approx([3 / 3.5, 2 / 2.5, 1 / 1.5, 0.4, 0])


@pytest.mark.parametrize("task", TASKS)
def test_familiarity_is_the_share_of_dev_that_is_no_more_like_training(model, task):
    dev = load_synthetic(task).splits["dev"].texts
    familiar = np.array([answer["familiarity"] for answer in model.predict(task, dev, confidence=True)])
    assert familiar == pytest.approx([(familiar <= each).mean() for each in familiar])
    assert [answer["familiarity"] for answer in model.predict(task, STRANGE, confidence=True)] == [0, 0, 0]


def test_every_confidence_falls_for_a_text_that_cannot_be_read(model):
    (known, foreign) = model.predict_all(
        ["the novel from Acme is not good", RUSSIAN], confidence=True, top_k=2
    )
    for task in ("books", "mentions", "brands"):
        assert foreign[task]["confidence"] < 0.01 < 0.5 < known[task]["confidence"]
        assert all(value < 0.01 for value in foreign[task].get("confidences", {}).values())
    assert foreign["stars"]["confidence"] is None


def test_one_strange_word_costs_little():
    words = [["word"] * 8] * 3
    assert readabilities(0.05, np.array([0, 1 / 8, 6 / 8]), words) == pytest.approx([1, 1, 0], abs=0.01)


def test_only_a_vocabulary_for_english_breaks_german(real_hub):
    pytest.importorskip("torch", reason="runs where the model hub is at hand")
    words = words_of(
        Examples(["My card was stolen yesterday", "Meine Karte wurde gestern gestohlen", RUSSIAN])
    )
    names = ("all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2")
    english, many = (Tokenizer(load_tokenizer(f"sentence-transformers/{name}")) for name in names)
    assert (broken_shares(english, words) > 0.7).tolist() == [False, True, True]
    assert broken_shares(many, words).tolist() == [0, 0, 0]


def test_a_span_keeps_its_confidence_in_a_long_text(model):
    sentence = "the kettle from Blue Heron is good . "
    short, long = model.predict("brands", [sentence, sentence * 300], confidence=True)
    assert long["confidence"] < short["confidence"] ** 100
    assert [span["confidence"] for span in long["spans"]] == pytest.approx(
        [short["spans"][0]["confidence"]] * 300, abs=0.05
    )
    (listed,) = model.predict("brands", [sentence.split()], confidence=True)
    assert listed["tag_confidences"] == [None] * 3 + [short["spans"][0]["confidence"]] * 2 + [None] * 3


def test_each_label_that_is_given_has_a_confidence(model):
    (answer,) = model.predict("mentions", ["the novel from Acme is not good"], confidence=True)
    assert set(answer["confidences"]) == set(answer["labels"]) == {"brand", "negation"}
    assert min(answer["confidences"].values()) > 0.5


def test_calibration_finds_the_true_slope_and_offset():
    random, task = np.random.default_rng(0), Task("sets", "multilabel", labels=("a", "b"))
    odds = random.normal(0, 3, (10_000, 2))
    gold = random.random(odds.shape) < expit(0.5 * odds - 1)
    outcome = Outcome(gold, odds > 0, np.array(task.labels), np.arange(len(gold)))
    assert part_scale(task, Predictions(odds > 0, expit(odds)), outcome) == pytest.approx([0.5, -1], abs=0.05)


def test_the_bound_is_wilsons():
    wanted = binomtest(41, 50).proportion_ci(0.9, "wilson").low
    assert abstaining._wilson_bound(np.array(41), np.array(50)) == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("precision", [0.8, 0.9, 0.95])
def test_the_precision_holds_on_new_rows_and_wastes_few(precision):
    random, reached = np.random.default_rng(0), []
    for _ in range(40):
        confidence = random.random(5000)
        statistics = statistics_of(confidence, random.random(5000) < confidence**0.5)
        least = min(abstaining.thresholds_for(statistics, precision).confidence, 0.999)
        reached.append(np.mean(np.linspace(least, 1) ** 0.5))
    assert np.mean(np.array(reached) >= precision) >= 0.85
    assert np.median(reached) < precision + 0.03


def test_few_rows_vouch_for_no_high_precision():
    statistics = statistics_of(np.linspace(0.5, 1, 30), np.ones(30))
    assert [abstaining.thresholds_for(statistics, asked).confidence for asked in (0.9, 0.95)] == [0.5, 2]


def test_out_of_scope_texts_raise_the_familiarity_that_is_needed():
    likeness, right = (
        np.r_[np.linspace(0, 1, 200), np.linspace(0, 0.18, 50)],
        np.r_[np.ones(200), -np.ones(50)],
    )
    alone = abstaining.thresholds_for(statistics_of(np.ones(200), right[:200], likeness[:200]), 0.97)
    beside = abstaining.thresholds_for(statistics_of(np.ones(250), right, likeness), 0.97)
    assert (alone, beside) == ((1, 0.05), (1, 0.2))


def test_a_model_abstains_as_its_results_say(run, model):
    test = load_synthetic("books").splits["test"]
    point = results(run)["calibration"]["books"]["abstaining"][-1]
    pairs = zip(model.predict("books", test.texts, abstain=point["asked"]), test.labels, strict=True)
    right = [answer["label"] == label for answer, label in pairs if not answer["abstain"]]
    assert (len(right), np.mean(right)) == (point["answers"], point["precision"])
    assert 0 < len(right) < len(test)
    assert all(each["abstain"] for row in model.predict_all(STRANGE, abstain=True) for each in row.values())


def test_out_of_scope_texts_change_a_copy_alone(model):
    taught = model.with_out_of_scope(STRANGE)
    assert [(unpacked(each.tasks["books"].statistics).right < 0).sum() for each in (model, taught)] == [0, 3]
    assert taught.predict_all(STRANGE, confidence=True) == model.predict_all(STRANGE, confidence=True)


def test_the_command_adds_columns(run, tmp_path):
    (tmp_path / "in.txt").write_text(f"the novel is very good\n{STRANGE[0]}\n")
    (tmp_path / "outside.txt").write_text("\n".join(STRANGE))
    flags = [
        "--confidence",
        "--abstain",
        "--precision",
        "0.7",
        "--out-of-scope",
        str(tmp_path / "outside.txt"),
    ]
    assert (
        main(["predict", str(run), str(tmp_path / "in.txt"), "--out", str(tmp_path / "out.csv"), *flags]) == 0
    )
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["books_abstain"], float(row["books_familiarity"]) > 0) for row in rows] == [
        ("False", True),
        ("True", False),
    ]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--precision", "0.9"], 2, "go with --abstain"),
        (["--abstain", "--precision", "95"], 2, "between 0 and 1"),
        (["--abstain", "--precision", "0.999"], 0, "so all are marked"),
    ],
)
def test_the_command_explains_a_precision_that_cannot_be_had(run, capsys, flags, status, message):
    assert main(["predict", str(run), "--text", "the novel is good", "--task", "books", *flags]) == status
    assert message in capsys.readouterr().err


def test_a_program_is_warned_once_that_all_answers_are_marked(run, caplog):
    model = mtl_jax.load(run)
    for _ in range(2):
        assert model.predict("books", ["the novel is good"], abstain=0.999)[0]["abstain"]
    assert caplog.text.count("so all are marked") == 1


def test_a_model_without_statistics_answers_but_cannot_abstain(run):
    model = mtl_jax.load(run)
    model.tasks["books"] = dataclasses.replace(model.tasks["books"], statistics=None)
    assert model.predict("books", STRANGE, confidence=True)[0]["familiarity"] is None
    with pytest.raises(UserError, match="no statistics"):
        model.predict("books", STRANGE, abstain=True)


def test_the_statistics_hold_no_word(model):
    stored = json.dumps([each.tolist() for each in unpacked(model.tasks["books"].statistics)])
    assert set(stored) <= set("0123456789.,-e[] ")


def test_the_report_has_intervals_spans_and_coverage(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    mistake = {
        "words": ["<b>", "from", "Acme"],
        "gold": [[2, 3, "BRAND"]],
        "predicted": [],
        "confidence": 0.9,
    }
    (copy / "mistakes.json").write_text(json.dumps({"brands": [mistake]}))
    report(copy, gradients=False)
    page = (copy / "report.html").read_text()
    assert '&lt;b&gt; from <mark class="disputed">Acme <small>BRAND</small></mark>' in page
    assert "(no span)" in page
    assert "<h2>Abstaining</h2>" in page
    with (copy / "tables/scores.csv").open() as file:
        row = next(csv.DictReader(file))
    score, error = float(row["test"]), 1.96 * np.sqrt(float(row["test"]) * (1 - float(row["test"])) / 200)
    assert [float(row["test from"]), float(row["test to"])] == pytest.approx(
        [score - error, score + error], abs=0.015
    )


@pytest.mark.long
def test_familiarity_tells_hotels_from_clincs_out_of_scope_texts(real_data, tmp_path):
    mtl_jax.train(
        Config(method="tfidf", tasks={"a": {"path": real_data / "nlupp_hotels", "label": "labels"}}), tmp_path
    )
    inside = [
        json.loads(line)["text"] for line in (real_data / "nlupp_hotels/test.jsonl").read_text().splitlines()
    ]
    outside = [
        text for text, _ in json.loads((real_data / "clinc150/data_full.json").read_text())["oos_test"]
    ]
    answers = mtl_jax.load(tmp_path).predict("a", inside + outside, confidence=True)
    assert (
        roc_auc_score(np.arange(len(answers)) < len(inside), [each["familiarity"] for each in answers]) > 0.92
    )
