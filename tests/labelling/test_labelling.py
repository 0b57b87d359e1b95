"""`audit` and `suggest`."""

import csv
import json

import numpy as np
import pytest

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.config import Config
from mtl_jax.data.examples import Examples
from mtl_jax.data.synthetic import load_synthetic
from mtl_jax.evaluation.familiarity import count_hashes, term_hashes
from mtl_jax.kinds.base import Predictions
from mtl_jax.kinds.tagging import Tagging
from mtl_jax.labelling.choosing import covering, uncertainty
from mtl_jax.tasks import Task
from tests.runs.helpers import trained

CHANGED = range(7, 300, 30)


def table(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def rows_of(kind):
    """Easy rows, and a wrong label for each."""
    if kind == "tags":
        rows = load_synthetic("brands").splits["train"]
        return [(w, tags, ["B-BRAND", *tags[1:]]) for w, tags in zip(rows.texts, rows.labels, strict=True)][
            :300
        ]
    texts = list(dict.fromkeys(load_synthetic("books").splits["train"].texts))[:300]
    labels = {
        "class": lambda has: "branded" if has else "plain",
        "set": lambda has: ["brand", "review"] if has else ["review"],
        "score": lambda has: 4.5 if has else 1.5,
    }[kind]
    return [(text, labels(" from " in text), labels(" from " not in text)) for text in texts]


def write(path, kind):
    rows = [
        {"text": text, "label": wrong if at in CHANGED else right}
        for at, (text, right, wrong) in enumerate(rows_of(kind))
    ]
    path.write_text("\n\n" + "".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize("kind", ["class", "set", "score", "tags"])
def test_audit_puts_the_changed_labels_first_with_their_lines(tmp_path, kind):
    file = write(tmp_path / "rows.jsonl", kind)
    entry = {"path": file, "kind": "regression" if kind == "score" else None}
    rows = mtl_jax.audit(Config(method="tfidf", tasks={"a": entry})).rows
    assert sorted(row["line"] for row in rows) == list(range(3, 303))
    assert len({row["line"] - 3 for row in rows[: len(CHANGED)]} & set(CHANGED)) >= len(CHANGED) - 1
    assert rows[0]["label"] != rows[0]["suggested"]
    assert 1 >= rows[0]["score"] > 0.1 > rows[len(rows) // 2]["score"] >= 0


def test_audit_reads_by_an_encoder(tmp_path, tiny_bert, caplog):
    config = Config(
        tasks={"a": {"path": write(tmp_path / "rows.jsonl", "class")}}, model={"pretrained": str(tiny_bert)}
    )
    assert len({row["line"] - 3 for row in mtl_jax.audit(config).rows[:20]} & set(CHANGED)) >= 8
    assert "TF-IDF" not in caplog.text


def test_audit_names_conflicts_and_classes_that_are_alike(tmp_path, capsys):
    folder, random = tmp_path / "data", np.random.default_rng(0)
    folder.mkdir()
    rows = [
        (text, label if label == "plain" else random.choice(["one", "two"]))
        for text, label, _ in rows_of("class")
    ]
    (folder / "train.csv").write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in rows))
    repeated = next(at for at, (_, label) in enumerate(rows) if label == "plain")
    (folder / "test.csv").write_text(f"text,label\n=1+1 is good,plain\n{rows[repeated][0].upper()}!,one\n")
    before, command = (
        (folder / "train.csv").read_bytes(),
        ["audit", "--task", f"a={folder}", "--set", "method=tfidf"],
    )
    assert main([*command, "--out", str(tmp_path / "audit.csv")]) == 0
    assert "a: one and two can hardly be told apart" in (printed := capsys.readouterr().out)
    assert "plain and" not in printed
    audited = table(tmp_path / "audit.csv")
    assert list(audited[0])[:6] == ["task", "line", "text", "label", "suggested", "score"]
    assert {row["conflict"] for row in audited} == {
        "",
        f"one at {folder}/test.csv:3",
        f"plain at {folder}/train.csv:{repeated + 2}",
    }
    assert "'=1+1 is good" in [row["text"] for row in audited]
    assert main([*command, "--out", str(folder / "train.csv"), "--overwrite"]) == 2
    assert (folder / "train.csv").read_bytes() == before


def test_a_confusion_matrix_pairs_spans():
    labels = ["O", "B-A", "I-A", "B-B"]
    gold, predicted = np.array([1, 2, 0, 3, 1]), np.array([1, 0, 0, 1, 1])
    true, said, names = Tagging().picture(labels, gold, predicted, np.array([0, 3, 5]))
    pairs = sorted((names[first], names[second]) for first, second in zip(true, said, strict=True))
    assert pairs == [("(no span)", "A"), ("A", "(no span)"), ("A", "A"), ("B", "A")]


def test_a_text_between_two_classes_is_worth_most():
    probabilities = np.array([[0.9, 0.05, 0.05], [0.5, 0.49, 0.01], [0.45, 0.28, 0.27]])
    task, predictions = (
        Task("a", "classification", labels=("x", "y", "z")),
        Predictions(np.zeros(3, int), probabilities),
    )
    assert uncertainty(task, Examples(["a", "b", "c"]), predictions) == pytest.approx([1 / 18, 0.98, 28 / 45])


def test_common_words_without_labels_come_first_and_a_near_copy_waits():
    texts = ["my card was stolen", "my card was stolen too", "book a table", "book a room", "odd zebra"]
    words, doubts = [text.split() for text in texts], np.array([1, 0.9, 0.8, 0.7, 1])
    assert covering(words, doubts, [], 9) == [0, 2, 1, 3, 4]
    assert covering(words, doubts, [count_hashes(Examples(texts[:1]), term_hashes)], 1) == [2]


@pytest.fixture(scope="module")
def run():
    tasks = ("books", "mentions", "stars", "brands")
    return trained(Config(method="tfidf", tasks={name: {"dataset": f"synthetic/{name}"} for name in tasks}))


def test_suggest_passes_over_what_is_seen_repeated_or_empty(run):
    seen = [load_synthetic("books").splits[split].texts[0] for split in ("train", "dev", "test")]
    texts = [*seen, "", "the toaster is wretched", "The toaster is wretched.", "the novel is very very good"]
    assert mtl_jax.suggest(run, texts, 5) == [4, 6]


@pytest.mark.parametrize("out", ["chosen.csv", "chosen.json"])
def test_suggest_writes_the_rows_with_their_columns_and_answers(run, tmp_path, out):
    texts = ["the novel is very good", "the story is very good", "a wretched toaster", "one wretched toaster"]
    (tmp_path / "new.csv").write_text(
        "id,text\n" + "".join(f"00{at},{text}\n" for at, text in enumerate(texts))
    )
    tool = ["--out-format", "label-studio"] if out.endswith("json") else []
    options = ["--count", "2", "--out", str(tmp_path / out), *tool]
    assert main(["suggest", str(run), str(tmp_path / "new.csv"), *options]) == 0
    rows = (
        [item["data"] for item in json.loads((tmp_path / out).read_text())] if tool else table(tmp_path / out)
    )
    assert {row["id"] for row in rows} == {"002", "003"}  # They have new words, which others have too.
    assert all(row["text"] == texts[int(row["id"])] for row in rows)
    assert tool or rows[1]["books"] in ("positive", "negative")


def test_suggest_refuses_a_count_beyond_its_limit(run, tmp_path, capsys):
    assert main(["suggest", str(run), "new.csv", "--count", "0", "--out", str(tmp_path / "out.csv")]) == 2
    assert "from 1 to 10,000" in capsys.readouterr().err
