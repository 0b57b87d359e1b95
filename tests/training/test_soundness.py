"""The warnings about useless models. The files in `useless/` are invented and model-labelled."""

import itertools
import json
import string
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from sklearn.metrics import f1_score

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.cli.tables import print_results
from mtl_jax.config import TaskConfig
from mtl_jax.data.describe import describe_task
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.evaluation.diagnostics import assess
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from tests.tiny import TINY, tiny_config

USELESS = Path(__file__).with_name("useless")


def trained(path, run, **overrides):
    settings = (f"--set={key}={value}" for key, value in (TINY | overrides).items() if "auxiliary" not in key)
    assert main(["train", "--task", f"task={path}", *settings, "--devices=1", "--workdir", str(run)]) == 0
    return json.loads((run / "results.json").read_text())


def test_always_answering_ok_is_warned_of_with_the_majority_beside_it(tmp_path, capsys):
    results = trained(USELESS / "imbalanced.csv", tmp_path, **{"train.max_steps": 100})
    assert results["majority"]["task"] == results["test"]["task"]
    assert results["test"]["task"]["accuracy"] > 0.95
    (warning,) = results["warnings"]
    assert warning.startswith("task: the model gives a constant answer, 'ok',")
    assert "tasks.task.class_weights=balanced" in warning
    printed = capsys.readouterr()
    assert printed.out.split()[:5] == ["task", "metric", "dev", "test", "majority"]
    assert warning in printed.err


def test_sentences_that_are_each_one_unknown_word_are_warned_of(tmp_path):
    results = trained(USELESS / "kana.csv", tmp_path)
    assert any("100% of dev's words are unknown" in warning for warning in results["warnings"])
    assert ("task", "unknown_words") in [(entry["task"], entry["code"]) for entry in results["diagnostics"]]


def test_five_rows_measure_nothing(tmp_path):
    warning = trained(USELESS / "five.csv", tmp_path)["warnings"][0]
    assert "too few rows to measure anything: dev has 1 row and test has 1 row" in warning


def test_a_sound_run_gets_no_warning(tmp_path):
    rows = (f"thing{n} is {['good', 'bad'][n % 2]},{n % 2}\n" for n in range(300))
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(rows))
    results = trained(tmp_path / "rows.csv", tmp_path / "run", **{"train.max_steps": 40})
    assert (results["warnings"], results["diagnostics"]) == ([], [])
    assert results["majority"]["task"]["accuracy"] == pytest.approx(0.5, abs=0.1)


def assessed(labels, predicted=None, kind="classification", text="a", train=None, tokenizer=None, steps=None):
    """Dev and test both have `labels`, and the answers `predicted`, or else the right ones."""

    def examples(own):
        return Examples([[text] * len(row) if kind == "tagging" else text for row in own], own)

    data = TaskData(
        kind, {"train": examples(train or labels), **dict.fromkeys(("dev", "test"), examples(labels))}
    )
    task = describe_task("task", data, TaskConfig(path="unread"))
    said = kind_of(task).gold(task.labels, examples(predicted or labels))
    outcome = Outcome.of(task, examples(labels), Predictions(said, said * 1.0 if said.ndim == 2 else None))
    outcomes = {split: {"task": outcome} for split in ("dev", "test")}
    diagnostics, majority = assess(
        {"task": task}, {"task": data}, outcomes, tokenizer, {"task": steps} if steps else {}
    )
    return {"warnings": list(map(str, diagnostics)), "majority": majority}


def with_accuracy(right, rows=100):
    labels = ["ab"[n % 2] for n in range(rows)]
    return labels, labels[:right] + ["ba"[n % 2] for n in range(right, rows)]


def test_the_majority_comes_from_training_for_each_kind():
    found = assessed(["a"] * 30 + ["b"] * 10, train=["a", "b", "b"])
    assert found["majority"]["task"]["accuracy"] == 0.25
    tags = assessed([["O", "B-X", "O", "O"]] * 20, kind="tagging")
    assert tags == {"warnings": [], "majority": {"task": {"span_f1": 0, "word_accuracy": 0.75}}}
    scores = [float(n) for n in range(20)]
    found = assessed(scores, scores[::-1], "regression")
    assert found["majority"]["task"] == {"pearson": 0, "spearman": 0}
    assert "pearson is -1.0000, and always giving the mean answer" in found["warnings"][0]


def test_no_constant_set_of_labels_beats_the_majority():
    gold = np.random.default_rng(0).random((200, 4)) < [0.1, 0.45, 0.3, 0.02]
    labels = [tuple(itertools.compress("abcd", row)) for row in gold]
    sets = itertools.product([False, True], repeat=4)
    best = max(f1_score(gold, np.tile(own, (200, 1)), average="micro") for own in sets)
    found = assessed(labels, [()] * 200, "multilabel")
    assert found["majority"]["task"]["micro_f1"] == pytest.approx(best)
    assert "constant answer, '(none)'" in found["warnings"][0]


@pytest.mark.parametrize(
    ("right", "steps", "phrases"),
    [
        (50, None, ["does not beat the majority: its test accuracy is 0.5000"]),
        (56, 100, ["does not beat the majority by more than chance"]),
        (56, 99, ["by more than chance", "only 99 steps"]),
        (70, 20, []),
        (70, 19, ["only 19 steps"]),
        (96, 3, []),
    ],
)
def test_scores_and_steps(right, steps, phrases):
    warnings = assessed(*with_accuracy(right), steps=steps)["warnings"]
    assert all(phrase in warning for phrase, warning in zip(phrases, warnings, strict=True))


def test_twenty_rows_are_enough():
    assert [len(assessed(*with_accuracy(rows, rows))["warnings"]) for rows in (19, 20)] == [1, 0]


def pieces():
    letters = string.ascii_lowercase + "مرحبا电影很好"
    tokens = ["[UNK]", "film", "great", *letters, *(f"##{letter}" for letter in letters)]
    model = tokenizers.models.WordPiece({token: n for n, token in enumerate(tokens)}, unk_token="[UNK]")
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    return Tokenizer(backend)


@pytest.mark.parametrize(
    ("of_words", "text", "phrases"),
    [
        (False, "a great film 🙂 🙂", []),
        (False, "电影很好", []),
        (False, "مرحبا مرحبا", ["cuts them into single characters (1.0 letters a token)"]),
        (False, "great film отличный", ["33% of dev's tokens are unknown"]),
        (True, "great film overall", []),
        (True, "すばらしい。。", ["100% of dev's words are unknown"]),
    ],
)
def test_texts_that_the_vocabulary_cannot_read(of_words, text, phrases):
    tokenizer = Tokenizer.from_words(["great", "film", "。"], True) if of_words else pieces()
    warnings = assessed(*with_accuracy(70), text=text, tokenizer=tokenizer)["warnings"]
    for phrase, warning in zip(phrases, warnings, strict=True):
        assert phrase in warning
        assert "mtl-jax auto" in warning


def test_the_terminal_gets_moved_scores_and_trials_with_the_reasons_last(capsys):
    old = {split: {"a": {"accuracy": 0.75}} for split in ("dev", "test")} | {"train": {}}
    print_results(old)
    assert capsys.readouterr().out == "task  metric    dev     test\na     accuracy  0.7500  0.7500\n"
    trial = {"name": "lora", "description": "Adapters", "seconds": None, "dev": None, "cross_validated": None}
    trials = [
        trial | {"name": "tfidf", "seconds": 2.0, "dev": {"a": 0.5, "b": 1.0}, "serves": ["a"], "note": ""},
        trial | {"serves": [], "note": "no time"},
    ]
    moved = {"b": {"metric": "f1", "before": 0.5, "after": 0.25}}
    print_results(old | {"moved": moved, "auto": {"trials": trials, "reasons": ["It was best."]}})
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "b f1 0.5000 0.2500 -0.2500" in lines
    assert lines[-4:] == ["tfidf 2 0.7500 a Adapters", "lora Adapters (no time)", "", "It was best."]


def test_a_network_that_a_linear_model_beats_or_that_was_still_rising_says_so(tmp_path):
    """Each topic has a word of its own, which TF-IDF sees at once and a tiny network learns slowly."""
    rows = {"text": [f"w{n % 12} and {n}" for n in range(600)], "label": [f"c{n % 12}" for n in range(600)]}
    config = tiny_config(train__max_steps=120, train__decay="none").model_copy(
        update={"tasks": {"topic": TaskConfig(train=rows)}}
    )
    results = mtl_jax.train(config, tmp_path, devices=1)
    assert [each["code"] for each in results["diagnostics"]] == ["linear_model_is_better", "still_rising"]
    assert "train.epochs=8 and train.max_steps=240" in results["warnings"][1]
