"""Ordinal classes, spans, rankings, a user's own trees, masked words, and labels that determine others."""

import csv
import json
import shutil

import jax
import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score, cohen_kappa_score, mean_absolute_error

import mtl_jax
from mtl_jax import metrics
from mtl_jax.cli import main
from mtl_jax.config import Config, override
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples
from mtl_jax.data.files.labelled import read_treebank
from mtl_jax.data.synthetic import load_synthetic
from mtl_jax.data.tokens.preprocessor import Preprocessor
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.errors import UserError
from mtl_jax.evaluation.consistency import consistent
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.layers.ordinal import CumulativeLogit
from mtl_jax.report.reporting import report
from mtl_jax.tasks import Task
from tests.runs.helpers import results, trained
from tests.tiny import tiny_config

SPAN = Task("a", "span", True, metrics=("f1", "exact_match"))
SIZES = {
    "model__hidden_size": 16,
    "model__embedding_size": 16,
    "model__dropout": 0,
    "train__learning_rate": 0.02,
}
LEARNT = tiny_config(
    "hard",
    ("books", "rating", "questions", "choices", "parse"),
    **SIZES,
    train__max_steps=500,
    train__eval_every=500,
)


@pytest.fixture(scope="module")
def model():
    return mtl_jax.load(trained(LEARNT, 1))


def lines_of(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def load(path, **entry):
    corpus = Corpus.load(Config(tasks={"a": {"path": path, **entry}}))
    return corpus.tasks["a"], corpus.data["a"].splits


def test_each_kind_learns_beside_a_classification(model):
    scores = results(trained(LEARNT, 1))["test"]
    assert {name: scores[name][task.metric] > 0.85 for name, task in model.tasks.items()} == dict.fromkeys(
        scores, True
    )
    assert scores["rating"]["mae"] < 0.4


def test_the_answers_have_their_forms(model):
    context = "  😀 this lid is good but the pan is dull but" * 6 + " the kettle from Blue Heron is good"
    found, none = model.predict(
        "questions", [("who makes it ?", context), ("who makes it ?", "the pan is dull")]
    )
    assert found == {"text": "Blue Heron", "start": context.index("Blue"), "end": context.index("Heron") + 5}
    assert none == {"text": "", "start": 0, "end": 0}
    asked = {
        "text": "the oven is good",
        "candidates": ["the pan is dull", "this oven is bad", "the lid is fine"],
    }
    (row,) = model.predict_all([asked], confidence=True)
    assert (list(row), row["choices"]["best"], len(row["choices"]["scores"])) == (["choices"], 1, 3)
    assert list(model.predict_all([("who makes it ?", "")])[0]) == ["questions"]


def test_the_report_has_every_kind(tmp_path, model):
    report(copy := shutil.copytree(trained(LEARNT, 1), tmp_path / "run"), gradients=False)
    with (copy / "tables/scores.csv").open() as file:
        assert {row["metric"] for row in csv.DictReader(file)} >= {"exact_match", "mrr", "mae", "las"}


def test_a_treebank_comes_back_with_only_its_trees_changed(tmp_path, model):
    words = ["the", "pan", "is", "good"]
    rows = ["# text = the pan is good", "1-2\tthepan" + "\t_" * 8]
    rows += [f"{at}\t{word}\tL\tX\t_\t_\t_\t_\t_\tA=1" for at, word in enumerate(words, 1)]
    (tmp_path / "in.conllu").write_text("\n".join([*rows, "", *rows, ""]) + "\n")
    command = ["predict", str(trained(LEARNT, 1)), "--task", "parse", "--out"]
    assert main([*command, str(tmp_path / "out.conllu"), str(tmp_path / "in.conllu")]) == 0
    trees = ["2\tdet", "4\tnsubj", "4\tcop", "0\troot"]
    parsed = [f"{at}\t{word}\tL\tX\t_\t_\t{trees[at - 1]}\t_\tA=1" for at, word in enumerate(words, 1)]
    assert (tmp_path / "out.conllu").read_text().splitlines() == [*rows[:2], *parsed, ""] * 2
    assert main([*command, str(tmp_path / "new.conllu"), "--text", "the pan is good"]) == 0
    assert read_treebank(tmp_path / "new.conllu", "parse").heads == [[2, 4, 4, 0]]


def test_a_users_treebank_is_a_task(tmp_path):
    rows = load_synthetic("parse").splits["dev"]
    sentences = (
        "".join(
            f"{at}\t{w}\t_\tX\t_\t_\t{h}\t{r}\t_\t_\n"
            for at, (w, h, r) in enumerate(zip(*row, strict=True), 1)
        )
        for row in zip(rows.texts, rows.heads, rows.labels, strict=True)
    )
    (tmp_path / "trees.conllu").write_text("\n".join(sentences))
    task, splits = load(tmp_path / "trees.conllu", kind="parsing")
    assert (task.metric, task.auxiliary) == ("las", False)
    assert splits["test"].heads[0] == rows.heads[rows.texts.index(splits["test"].texts[0])]


def test_files_of_questions_and_candidates_are_answered(tmp_path, model):
    context = " the lid from Acme is dull"
    squad = {
        "data": [{"paragraphs": [{"context": context, "qas": [{"id": "q", "question": "who makes it ?"}]}]}]
    }
    (tmp_path / "in.json").write_text(json.dumps(squad))
    lines_of(
        tmp_path / "in.jsonl",
        [{"text": "the oven is good", "candidates": ["the pan is dull", "the oven is bad"]}],
    )
    for task, file, key, wanted in [
        ("questions", "in.json", "start", 14),
        ("choices", "in.jsonl", "best", 1),
    ]:
        out = tmp_path / f"{task}.jsonl"
        assert (
            main(
                ["predict", str(trained(LEARNT, 1)), str(tmp_path / file), "--task", task, "--out", str(out)]
            )
            == 0
        )
        assert json.loads(out.read_text())[key] == wanted


# Ordinal classes.


def test_the_ordered_head_is_the_cumulative_logit():
    params = {"score": {"kernel": np.ones((1, 1)), "bias": np.zeros(1)}, "gaps": np.log([9, 0.5, 1.5])}
    scores = np.array([[-3.0], [0.2], [40.0]])
    beyond = np.pad(expit(scores - np.array([[-2, -1, 2]])), [(0, 0), (1, 1)], constant_values=(1, 0))
    assert np.exp(CumulativeLogit(4).apply({"params": params}, scores)) == pytest.approx(
        -np.diff(beyond), abs=1e-6
    )
    two = CumulativeLogit(2).init_with_output(jax.random.key(0), scores)[0]
    assert np.exp(two).sum(1) == pytest.approx(1)


def test_the_ordinal_metrics_are_scikit_learns():
    task = Task("a", "ordinal", labels=("1", "2", "3", "4"), metrics=("quadratic_kappa", "mae"))
    gold, predicted = np.random.default_rng(0).integers(4, size=(2, 60))
    predicted[:30] = gold[:30]
    wanted = [cohen_kappa_score(gold, predicted, weights="quadratic"), mean_absolute_error(gold, predicted)]
    assert list(metrics.score(task, gold, predicted).values()) == pytest.approx(wanted)


def test_ordered_labels_are_numbers_or_have_an_order(tmp_path):
    def rows(labels):
        return lines_of(
            tmp_path / "a.jsonl", [{"text": f"a text {at}", "label": labels[at % 3]} for at in range(60)]
        )

    assert load(rows([10, 9, 2]), kind="ordinal")[0].labels == ("2", "9", "10")
    with pytest.raises(UserError, match=r"tasks\.a\.order="):
        load(rows(["high", "low", "mid"]), kind="ordinal")
    assert load(tmp_path / "a.jsonl", kind="ordinal", order=["low", "mid", "high"])[0].labels == (
        "low",
        "mid",
        "high",
    )


# Spans.


@pytest.mark.parametrize(
    ("answers", "given", "f1", "exact"),
    [
        (["The Eiffel Tower"], "eiffel tower,", 1, 1),
        (["Eiffel Tower"], "the tower in Paris", 2 * (1 / 3) * (1 / 2) / (1 / 3 + 1 / 2), 0),
        (["red", "dark red red"], "red red", 2 * 1 * (2 / 3) / (1 + 2 / 3), 0),
        (["red", "blue"], "Blue", 1, 1),
        (["red"], "", 0, 0),
        ([], "", 1, 1),
        ([], "red", 0, 0),
    ],
)
def test_f1_and_exact_match_are_squads(answers, given, f1, exact):
    context = " / ".join([given, *answers])
    spans = tuple(
        (context.rindex(f"/ {text}") + 2, context.rindex(f"/ {text}") + 2 + len(text)) for text in answers
    )
    outcome = Outcome.of(SPAN, Examples(["?"], [spans], [context]), Predictions(np.array([[0, len(given)]])))
    assert outcome.scores(SPAN) == pytest.approx({"f1": f1, "exact_match": exact})


@pytest.mark.parametrize("joined", [True, False])
def test_every_window_that_holds_the_answer_points_at_it(joined):
    words = [f"w{at}" for at in range(40)]
    context, tokenizer = "  ".join(words), Tokenizer.from_words(["q", *words], True)
    answer = (context.index("w17"), context.index("w18") + 3)
    rows = Preprocessor(tokenizer, 9, joined).encode(SPAN, Examples(["q"], [(answer,)], [context]))
    windows = [
        [words[token - 3] for token in row if token > 2] for row in np.split(rows.tokens, rows.offsets[1:, 0])
    ]
    assert [window[0] for window in windows] == words[:37:6]
    assert windows[-1][-1] == "w39"
    pointed = [
        window[start - 1 : end]
        for window, (start, end) in zip(windows, rows.targets["labels"], strict=True)
        if start
    ]
    assert pointed == [["w17", "w18"]] * sum({"w17", "w18"} <= set(window) for window in windows) != []


def squad(contexts=40):
    def paragraph(number):
        asked = [{"question": f"q{at}?", "answers": [{"text": "Acme", "answer_start": 2}]} for at in range(3)]
        impossible = {"question": "why?", "answers": [], "is_impossible": True}
        return {"context": f"  Acme made Acme {number}", "qas": [*asked, impossible]}

    return {"version": "2", "data": [{"title": "t", "paragraphs": list(map(paragraph, range(contexts)))}]}


def test_the_questions_on_a_context_stay_in_one_split(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(squad(), indent=1))
    task, splits = load(tmp_path / "a.json")
    assert {split: (len(rows), len(set(rows.seconds))) for split, rows in splits.items()} == {
        "train": (128, 32),
        "dev": (16, 4),
        "test": (16, 4),
    }
    assert (set(splits["dev"].labels), kind_of(task).unanswerable) == ({((2, 6),), ()}, True)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_a_flat_copy_reads_as_squads_own_file(tmp_path, suffix):
    pandas = pytest.importorskip("pandas")

    (tmp_path / "a.json").write_text(json.dumps(squad()))
    rows = [
        {
            "context": each["context"],
            "question": asked["question"],
            "answers": {
                key: [answer[key] for answer in asked["answers"]] for key in ("text", "answer_start")
            },
        }
        for each in squad()["data"][0]["paragraphs"]
        for asked in each["qas"]
    ]
    path = tmp_path / f"a.{suffix}"
    lines_of(path, rows) if suffix == "jsonl" else getattr(pandas.DataFrame(rows), f"to_{suffix}")(
        path, index=False
    )
    assert load(path)[1] == load(tmp_path / "a.json")[1]


def test_an_answer_that_is_not_where_it_is_said_to_be_is_refused(tmp_path):
    tree = squad()
    tree["data"][0]["paragraphs"][1]["qas"][0]["answers"][0]["answer_start"] = 3
    (tmp_path / "a.json").write_text(json.dumps(tree))
    with pytest.raises(UserError, match=r"question 5: the answer 'Acme' does not stand at character 3"):
        load(tmp_path / "a.json")


# Rankings.


def test_the_ranking_metrics_are_scikit_learns():
    random, task = np.random.default_rng(0), Task("a", "ranking", True, metrics=("accuracy", "map", "mrr"))
    scores = [random.normal(size=size) for size in random.integers(2, 9, 50)]
    labels = [tuple(random.permutation(len(row))[: random.integers(1, len(row))]) for row in scores]
    examples = Examples(["q"] * 50, labels, ["\u2029c" * len(row) for row in scores])
    arrays = {"score": np.concatenate(scores), "counts": np.array(list(map(len, scores)))}
    pairs = [(np.isin(np.arange(len(row)), label), row) for label, row in zip(labels, scores, strict=True)]
    wanted = [
        [right[row.argmax()], average_precision_score(right, row), 1 / (row >= row[right].max()).sum()]
        for right, row in pairs
    ]
    got = Outcome.of(task, examples, kind_of(task).decode(task, arrays)).scores(task)
    assert list(got.values()) == pytest.approx(np.mean(wanted, axis=0))


def test_a_ranking_file_has_one_right_candidate_or_several(tmp_path):
    rows = [
        {"text": f"q {at}", "candidates": ["a", "", "c"], "label": 2 if at % 2 else [1, 0]}
        for at in range(30)
    ]
    task, splits = load(lines_of(tmp_path / "a.jsonl", rows))
    assert (task.kind, set(splits["train"].labels)) == ("ranking", {(2,), (0, 1)})
    with_gaps = [row | {"label": 2.0 if at else None} for at, row in enumerate(rows)]
    task, splits = load(lines_of(tmp_path / "b.jsonl", with_gaps))
    assert (task.kind, set(splits["train"].labels)) == ("ranking", {(2,)})
    rows[6]["label"] = 3
    with pytest.raises(UserError, match="line 7: the label '3' is no index of its 3 candidates"):
        load(lines_of(tmp_path / "a.jsonl", rows))


# Masked words.


def with_masked_words(tmp_path, **changes):
    """Half of each text is always the same, and half is drawn at random. The rest are books' dev texts."""
    books = load_synthetic("books").splits
    words = sorted({word for text in books["train"].texts for word in text.lower().split()})
    drawn = np.random.default_rng(0).choice(words, (600, 5))
    texts = [*(f"the novel is very good {' '.join(row)}" for row in drawn), *books["dev"].texts]
    (tmp_path / "texts.txt").write_text("\n".join(texts))
    entry = {"tasks.words.path": str(tmp_path / "texts.txt"), "tasks.words.kind": "mlm"}
    return override(tiny_config("hard", ("books",), **changes), entry)


def test_masked_words_are_learnt_without_held_out_texts_and_are_not_served(tmp_path, tiny_bert):
    settings = {
        "model__pretrained": str(tiny_bert),
        "model__embedding_size": None,
        "train__learning_rate": 4e-3,
    }
    config = with_masked_words(tmp_path, **settings, train__max_steps=300, train__eval_every=300)
    data = Corpus.load(config).data
    assert not {*data["words"].splits["train"].texts} & {*data["books"].splits["dev"].texts}
    scores = mtl_jax.train(config, tmp_path / "run", devices=1)["dev"]
    assert 0.3 < scores["words"]["masked_accuracy"] < 0.8  # The commonest word is 0.1. A leak would give 1.
    assert scores["books"]["accuracy"] > 0.6
    assert list(mtl_jax.load(tmp_path / "run").tasks) == ["books"]


def test_masked_words_need_a_pretrained_encoder(tmp_path):
    with pytest.raises(UserError, match="needs a pretrained encoder"):
        mtl_jax.train(with_masked_words(tmp_path), tmp_path / "run")


# Labels that determine others.


def test_the_joint_answer_is_the_likeliest_pair():
    fine = Task("fine", "classification", labels=("a1", "a2", "b1"))
    coarse = Task(
        "coarse",
        "classification",
        labels=("a", "b"),
        follows=("fine", (("a1", "a"), ("a2", "a"), ("b1", "b"))),
    )
    given = {"fine": [[0.5, 0.1, 0.4], [0.3, 0.3, 0.4]], "coarse": [[0.2, 0.8], [0.5, 0.5]]}
    agreed = consistent(
        [fine, coarse], {name: Predictions(None, np.array(rows)) for name, rows in given.items()}
    )
    assert agreed["fine"].probabilities[0] == pytest.approx(np.array([0.1, 0.02, 0.32]) / 0.44)
    assert [agreed[name].predicted.tolist() for name in given] == [[2, 2], [1, 1]]
    assert agreed["coarse"].probabilities.argmax(1).tolist() == [1, 1]


@pytest.mark.parametrize("agree", [True, False])
def test_a_category_and_its_department_agree(tmp_path, agree):
    random, texts = (
        np.random.default_rng(0),
        list(dict.fromkeys(load_synthetic("stars").splits["train"].texts)),
    )
    rows = [
        {"text": text, "category": f"c{(at := random.integers(6))}", "department": f"d{at // 3}"}
        for text in texts
    ]
    entry = {"path": lines_of(tmp_path / "a.jsonl", rows), "label": ["category", "department"]}
    scores = mtl_jax.train(
        Config(method="tfidf", tasks={"a": entry}, model={"consistent_labels": agree}), tmp_path / "run"
    )
    model, test = (
        mtl_jax.load(tmp_path / "run"),
        Corpus.load(Config(tasks={"a": entry})).split("test")["a.department"],
    )
    fine, coarse = ([each["label"] for each in model.predict(name, test.texts)] for name in model.tasks)
    assert (
        all(int(first[1]) // 3 == int(second[1]) for first, second in zip(fine, coarse, strict=True)) == agree
    )
    assert scores["test"]["a.department"] == model.evaluate("a.department", test)
