"""What helps with few rows: the labels' names and descriptions, and contrastive fine-tuning."""

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

import mtl_jax
from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.data.descriptions import name_rows
from mtl_jax.errors import UserError
from mtl_jax.linear.contrastive import Bank, contrastive_loss, label_matrix
from mtl_jax.system.deadline import Deadline, OutOfTime
from mtl_jax.tasks import Task
from tests.tiny import tiny_config

LETTERS = "bcdfghjklmnpqrstvwxz"
TOPICS = [(f"{letter}aa", f"{letter}oo") for letter in LETTERS]  # Two words for each.


def topics(names, **settings):
    """Training rows have a topic's first word, and the rest its second, which only its name shares."""

    def table(word, fillers):
        texts = [f"{filler} {topic[word]} please" for topic in TOPICS for filler in fillers]
        return {"text": texts, "label": [name for name in names for _ in fillers]}

    train = table(0, ["tell", "show"])
    train["text"].append(" ".join(second for _, second in TOPICS))  # So that these are terms.
    train["label"].append(names[0])
    task = TaskConfig(
        train=train, dev=table(0, ["give"]), test=table(1, ["find"]), kind="classification", **settings
    )
    return Config(method="tfidf", tasks={"topic": task})


def weights(config, folder):
    results = mtl_jax.train(config, folder, devices=1)
    return results["test"]["topic"]["accuracy"], jax.tree.leaves(mtl_jax.load(folder).variables)


def test_names_help_and_made_up_or_wrong_ones_change_nothing(tmp_path):
    names = [f"{first}_{second}" for first, second in TOPICS]
    off = {"train.learn_label_names": False}
    assert weights(topics(names), tmp_path / "named")[0] > 0.9
    assert weights(override(topics(names), off), tmp_path / "unnamed")[0] < 0.2
    for case, other in {"numbered": [f"c{n}" for n in range(20)], "wrong": names[1:] + names[:1]}.items():
        used, unused = (
            weights(override(topics(other), each), tmp_path / f"{case}{len(each)}") for each in ({}, off)
        )
        jax.tree.map(np.testing.assert_array_equal, used, unused)


def test_a_name_is_read_as_words():
    labels = ("PlayMusic", "card_declined", "getHTMLPage", "天气", "LABEL_0", "LABEL_1", "7")
    rows = name_rows(Task("task", "multilabel", labels=labels))
    assert rows.texts == ["play music", "card declined", "get html page", "天气"]
    assert rows.labels == [(label,) for label in labels[:4]]


@pytest.mark.parametrize("method", ["tfidf", pytest.param("hard", marks=pytest.mark.long)])
def test_a_described_label_needs_no_rows(method, tmp_path, caplog):
    config = topics([first for first, _ in TOPICS], descriptions={"refund": "money back now"})
    if method == "hard":
        sizes = {"model__hidden_size": 16, "model__embedding_size": 16, "model__dropout": 0}
        lengths = {"train__max_steps": 200, "train__epochs": 100, "train__eval_every": 200}
        config = tiny_config(**sizes, **lengths).model_copy(update={"tasks": config.tasks})
    mtl_jax.train(config, tmp_path, devices=1)
    assert "'refund' has no training rows" in caplog.text
    assert mtl_jax.load(tmp_path).predict("topic", ["money back now please"])[0]["label"] == "refund"


def test_only_classes_can_be_described(tmp_path):
    config = tiny_config("tfidf", ("stars",), **{"tasks.stars.descriptions.5": "very good"})
    with pytest.raises(UserError, match="only the classes or label sets"):
        mtl_jax.train(config, tmp_path)


def test_the_contrastive_loss_equals_a_plain_loop():
    labels = [["a"], ["a"], ["b"], ["a", "b"], [], ["x"], ["x"], ["y"]]
    tasks, random = np.array([0, 0, 0, 0, 0, 1, 1, 1]), np.random.default_rng(0)
    bank, rows = Bank([], tasks, label_matrix(labels), random.normal(size=(8, 3))), np.array([0, 3, 4, 5, 7])
    vectors, wanted = random.normal(size=(5, 3)), 0.0
    for row, vector in zip(rows, vectors, strict=True):
        others = [n for n in range(8) if n != row and tasks[n] == tasks[row]]
        logits = bank.vectors[others] @ vector / 0.5
        pairs = [(set(labels[row]), set(labels[n])) for n in others]
        overlaps = np.array([(len(a & b) / max(len(a | b), 1)) ** 2 for a, b in pairs])
        if overlaps.any():
            wanted -= overlaps @ (logits - logsumexp(logits)) / overlaps.sum()
    assert contrastive_loss(vectors, bank.vectors, *bank.targets(rows), 0.5) == pytest.approx(
        wanted, rel=1e-5
    )


def on_encoder(method, encoder, tasks=("books", "kitchen", "stars"), **changes):
    entries = {name: TaskConfig(dataset=f"synthetic/{name}", max_rows=300) for name in tasks}
    return override(Config(method=method, tasks=entries), {"model.pretrained": str(encoder)} | changes)


@pytest.mark.long
def test_contrastive_fine_tuning_beats_the_frozen_encoder_and_is_served(tiny_bert, tmp_path):
    frozen = on_encoder("frozen", tiny_bert, **{"options.frozen.lower_layer": 0.33})
    options = {"learning_rate": 3e-3, "epochs": 60, "temperature": 0.3}
    settings = {f"options.contrastive.{key}": value for key, value in options.items()} | {"train.folds": 5}
    config = on_encoder("contrastive", tiny_bert, **settings)
    before, after = (mtl_jax.train(each, tmp_path / each.method, devices=2) for each in (frozen, config))
    mean = [
        np.mean([run["test"][name]["accuracy"] for name in ("books", "kitchen")]) for run in (before, after)
    ]
    assert mean[1] > mean[0] + 0.05
    assert "cross_validated" not in after["train"]  # The encoder has seen the labels of every fold.
    model, corpus = mtl_jax.load(tmp_path / "contrastive"), mtl_jax.data.corpus.Corpus.load(config)
    for name, rows in corpus.split("test").items():
        assert model.evaluate(name, rows) == pytest.approx(after["test"][name], abs=1e-4)


def test_contrastive_fine_tuning_needs_classes(tiny_bert, tmp_path):
    with pytest.raises(UserError, match="no task has any"):
        mtl_jax.train(on_encoder("contrastive", tiny_bert, ("stars",)), tmp_path)


def test_a_linear_model_gives_up_under_a_deadline_that_it_cannot_meet(tmp_path):
    with Deadline(0).in_force(), pytest.raises(OutOfTime):
        mtl_jax.train(tiny_config("tfidf"), tmp_path, devices=1)
