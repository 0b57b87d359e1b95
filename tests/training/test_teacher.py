"""Distillation."""

import numpy as np
import pytest
from scipy import special

import mtl_jax
from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.data.batches import Batch
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples
from mtl_jax.data.identity import text_keys
from mtl_jax.data.leaks import keys_in
from mtl_jax.data.synthetic import load_synthetic
from mtl_jax.data.unlabelled import in_pieces, load_unlabelled
from mtl_jax.errors import UserError
from mtl_jax.kinds import KINDS
from tests.harness import Harness
from tests.tiny import tiny_config

TASKS = ("mentions", "stars", "brands", "books")


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    tasks = {name: TaskConfig(dataset=f"synthetic/{name}") for name in TASKS}
    mtl_jax.train(Config(method="tfidf", tasks=tasks), folder := tmp_path_factory.mktemp("teacher"))
    return folder


def lines(path, texts):
    path.write_text("\n".join(text if isinstance(text, str) else " ".join(text) for text in texts))
    return str(path)


def test_the_losses_are_the_divergences_at_the_temperature():
    random = np.random.default_rng(0)
    ours, theirs = random.normal(0, 2, (2, 5, 3)).astype(np.float32)

    def losses(kind, outputs, teacher):
        batch = Batch(*[None] * 5, teacher=teacher, temperature=np.full(5, 2, np.float32))
        return KINDS[kind]().teacher_losses(outputs, batch)

    wanted = 4 * special.rel_entr(special.softmax(theirs / 2, 1), special.softmax(ours / 2, 1)).sum(1)
    padded = (
        np.pad(ours, [(0, 0), (0, 1)], constant_values=-1e9),
        np.pad(special.softmax(theirs, 1), [(0, 0), (0, 2)]),
    )
    np.testing.assert_allclose(losses("classification", *padded), wanted, atol=1e-5)
    p, q = special.expit(theirs / 2), special.expit(ours / 2)
    wanted = -4 * (p * np.log(q) + (1 - p) * np.log1p(-q)).sum(1)
    np.testing.assert_allclose(losses("multilabel", ours, special.expit(theirs)), wanted, rtol=1e-4)


def test_rows_carry_the_teachers_answers_and_unlabelled_ones_no_label(teacher, tmp_path):
    texts = ["the plot is lovely", "an awful ending"]
    config = tiny_config(
        tasks=("books", "kitchen", "stars"),
        teacher=str(teacher),
        tasks__books__unlabelled=lines(tmp_path / "a.txt", texts),
        distillation__balance=False,
    )
    harness, model = Harness(config), mtl_jax.load(teacher)
    batch = harness.one_batch("books", (0, 600, 601))
    np.testing.assert_allclose(
        batch.teacher[1:3],
        [list(own["probabilities"].values()) for own in model.predict("books", texts)],
        atol=1e-6,
    )
    np.testing.assert_allclose(
        3 * np.stack([batch.label_weights, batch.teacher_weights]),
        [[0.3, 0, 0, 0], [0.7, 1, 1, 0]],
        atol=1e-6,
    )
    assert not harness.one_batch("kitchen").teacher_weights.any()  # The teacher lacks it.
    task, text = model.tasks["stars"], load_synthetic("stars", None).splits["train"].texts[0]
    score = harness.one_batch("stars").teacher[0, 0] * task.std + task.mean
    assert score == pytest.approx(model.predict("stars", [text])[0]["score"], abs=1e-4)


def test_unlabelled_rows_are_weighted_to_the_mix_of_the_labelled_ones(teacher, tmp_path):
    rows = load_synthetic("books", None).splits["train"]
    said = np.array([own["label"] for own in mtl_jax.load(teacher).predict("books", rows.texts)])
    common = said == said[0]
    texts = [*np.array(rows.texts)[common][:80], *np.array(rows.texts)[~common][:20]]
    config = tiny_config(teacher=str(teacher), tasks__books__unlabelled=lines(tmp_path / "a.txt", texts))
    weights = Harness(config).setup.training_rows["books"].soft_targets.weights[600:]
    np.testing.assert_allclose(
        [weights[:80].sum(), weights[80:].sum()], [100 * common.mean(), 100 * (~common).mean()], rtol=1e-5
    )


def test_pieces_cover_the_long_texts_and_no_held_out_one(teacher):
    texts = Examples(["a b c d e f g", "too short", "held out of training here now", "x y z in the test"])
    held_out = text_keys(Examples(["Held out of training, here, now!", "in the test"]))
    assert in_pieces(texts, 3, held_out).texts == ["a b c", "d e f g", "x y z"]
    rows = Harness(tiny_config(teacher=str(teacher), distillation__piece_words=3)).setup.training_rows[
        "books"
    ]
    assert len(rows) > 1200
    assert rows.lengths[600:].max() <= 5
    assert not rows.soft_targets.label_weights[600:].any()


@pytest.mark.long
def test_a_student_learns_from_the_teacher_what_its_few_labels_cannot_teach(teacher, tmp_path):
    tasks = {}
    for name in ("mentions", "stars", "brands"):
        splits = load_synthetic(name, None).splits
        splits["train"], unlabelled = splits["train"].take(range(20)), splits["train"].texts[20:]
        column = "tokens" if name == "brands" else "text"
        tables = {
            key: {column: list(own.texts), "tags" if name == "brands" else "label": list(own.labels)}
            for key, own in splits.items()
        }
        tasks[name] = TaskConfig(**tables, unlabelled=lines(tmp_path / f"{name}.txt", unlabelled))
    sizes = {
        "model__hidden_size": 12,
        "model__embedding_size": 12,
        "model__dropout": 0,
        "train__max_steps": 300,
    }
    config = tiny_config(**sizes, train__epochs=100, train__eval_every=300).model_copy(
        update={"tasks": tasks}
    )
    untaught = override(config, {f"tasks.{name}.unlabelled": None for name in tasks})
    config = override(config, {"teacher": str(teacher)})
    alone, taught = (
        mtl_jax.train(own, tmp_path / str(n), devices=2)["test"] for n, own in enumerate((untaught, config))
    )
    for name, metric in {"mentions": "micro_f1", "stars": "pearson", "brands": "span_f1"}.items():
        assert taught[name][metric] > alone[name][metric] + 0.02
    lines(tmp_path / "stars.txt", ["another text"])
    with pytest.raises(UserError, match="unlabelled texts of stars changed"):
        mtl_jax.train(config, tmp_path / "1", devices=2)


def test_no_dev_or_test_text_of_any_task_is_taught(teacher, tmp_path, caplog):
    caplog.set_level("INFO")
    held_out = [
        Corpus.load(tiny_config()).split(split)[name].texts[0]
        for split, name in (("dev", "books"), ("test", "kitchen"))
    ]
    texts = [held_out[0].upper() + "!", " ", "a new text", held_out[1].replace(" ", ",  ")]
    config = tiny_config(teacher=str(teacher), tasks__books__unlabelled=lines(tmp_path / "a.txt", texts))
    assert Harness(config).setup.teacher.unlabelled["books"].texts == ["a new text"]
    assert "left out 2 that are dev or test texts; left out 1 that are empty" in caplog.text


@pytest.mark.long
def test_amazons_unlabelled_reviews_lose_the_held_out_ones(real_data):
    corpus = Corpus.load(mtl_jax.load_config("amazon_distilled"))
    keys = keys_in(corpus.data.values(), ["dev", "test"])
    kept = sum(len(load_unlabelled(task, f"amazon/{name}", keys)) for name, task in corpus.tasks.items())
    assert 12_000 - 146 - 59 <= kept <= 12_000 - 146


@pytest.mark.parametrize(
    ("tasks", "changes", "words"),
    [
        (["kitchen"], {}, "has none of them"),
        (
            ["books"],
            {"tasks.books.dataset": "synthetic/stars"},
            "as classification, and here it is regression",
        ),
        (["books"], {"tasks.books.unlabelled": "absent.txt"}, "absent.txt"),
        (["books"], {"tasks.books.unlabelled": "a.txt", "teacher": None}, "Set teacher=RUN"),
        (["books", "kitchen"], {"tasks.kitchen.unlabelled": "a.txt"}, "has no task kitchen"),
        (["books"], {"method": "tfidf"}, "no use for teacher"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused(teacher, tasks, changes, words, tmp_path):
    with pytest.raises(UserError, match=words):
        mtl_jax.train(override(tiny_config(tasks=tasks, teacher=str(teacher)), changes), tmp_path)
