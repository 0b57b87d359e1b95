"""Texts over `data.max_length`, which are read in windows."""

import dataclasses

import jax
import numpy as np
import pytest

import mtl_jax
from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.data.batches import task_batch
from mtl_jax.data.examples import Examples
from mtl_jax.data.tokens.rows import MAX_STEP_TOKENS
from mtl_jax.evaluation.outcomes import read_outcomes
from mtl_jax.runs.storage import open_store
from tests.harness import Harness
from tests.tiny import tiny_config

FILLER = ("the", "plot", "is", "a", "book", "read", "very")


def text(middle, around, seed=0):
    head, tail = np.random.default_rng(seed).choice(FILLER, (2, around))
    return " ".join([*head, middle, *tail])


def decided_in_the_middle(rows, around):
    """Only one word, far from both ends, gives a text's class."""
    labels = ["good", "dull"] * (rows // 2)
    texts = [text(label, around + seed % 7, seed) for seed, label in enumerate(labels)]
    return TaskConfig(train={"text": texts, "label": labels})


def with_tasks(config, **tasks):
    return config.model_copy(update={"tasks": tasks})


def test_a_network_learns_a_class_that_only_the_middle_decides(tmp_path):
    changes = {"train.max_steps": 60, "train.learning_rate": 0.03, "model.dropout": 0, "model.causal": True}
    changes |= {"model.hidden_size": 16, "model.embedding_size": 16}
    config = with_tasks(override(tiny_config(), changes), mood=decided_in_the_middle(200, 30))
    mtl_jax.train(config, tmp_path, devices=1)
    model = mtl_jax.load(tmp_path)
    texts = [text(word, around) for around in (35, 1000) for word in ("good", "dull")]
    answers = model.predict("mood", texts)
    assert [answer["label"] for answer in answers] == ["good", "dull"] * 2

    logits = jax.jit(lambda inputs: model.module.apply(model.variables, **inputs, task="mood"))(
        model.tokenize("mood", texts)
    )
    wanted = [list(answer["probabilities"].values()) for answer in answers]
    np.testing.assert_allclose(jax.nn.softmax(logits), wanted, atol=1e-5)


def test_frozen_reads_the_middle_when_it_fits_and_when_it_serves(tiny_bert, tmp_path):
    labels = ["good", "dull"] * 30
    table = {
        "text": [text(f"{label} " * 30, 45 + at, at) for at, label in enumerate(labels)],
        "label": labels,
    }
    config = Config(method="frozen", tasks={"mood": TaskConfig(train=table)})
    mtl_jax.train(override(config, {"model.pretrained": str(tiny_bert)}), tmp_path, devices=1)
    fitted = read_outcomes(open_store(tmp_path))["test"]["mood"]
    np.testing.assert_array_equal(fitted.predicted, fitted.gold)
    answers = mtl_jax.load(tmp_path).predict("mood", [text(f"{word} " * 30, 60) for word in labels[:2]])
    assert [answer["label"] for answer in answers] == labels[:2]


def test_tfidf_reads_a_text_of_any_length(tmp_path):
    mtl_jax.train(Config(method="tfidf", tasks={"mood": decided_in_the_middle(60, 1)}), tmp_path)
    answers = mtl_jax.load(tmp_path).predict(
        "mood", [text(f"{word} " * 150, 15_000) for word in ("good", "dull")]
    )
    assert answers[0]["probabilities"]["good"] > answers[1]["probabilities"]["good"] + 0.02


@pytest.mark.parametrize("schedule", ["sampled", "all"])
def test_texts_within_the_limit_get_the_same_steps_as_under_cut(schedule):
    tasks, settings = ("books", "agreement", "pos"), {"data__max_length": 64, "data__buckets": 3}
    windows, cut = (
        Harness(
            tiny_config(
                "hard", tasks, **settings, train__schedule=schedule, train__packing=True, data__long_texts=way
            )
        ).setup.data_loaders(2, on_cpu=True)[0]
        for way in ("windows", "cut")
    )
    for step in range(12):
        assert windows[step].shape == cut[step].shape
        jax.tree.map(np.testing.assert_array_equal, windows[step].batches, cut[step].batches)


def test_a_step_takes_a_bounded_part_of_a_huge_text_and_the_steps_cover_it():
    entry = decided_in_the_middle(20, 2)
    huge = " ".join(f"w{number}" for number in range(3 * MAX_STEP_TOKENS))
    table = {"text": [huge, *(text("good", 2, seed) for seed in range(9))], "label": ["good", "dull"] * 5}
    entry = TaskConfig(train=table, dev=entry.train, test=entry.train)
    config = tiny_config(model__train_vectors=False, train__epochs=12)
    harness = Harness(with_tasks(config, mood=entry))
    loader, seen = harness.setup.data_loaders(1)[0], set()
    for step in range(12):
        (batch,) = loader[step].batches.values()
        assert batch.mask.shape[-1] <= MAX_STEP_TOKENS
        seen.update(batch.tokens[batch.mask].tolist())
    assert seen == set(harness.setup.training_rows["mood"].tokens.tolist())


@pytest.mark.parametrize(("method", "name"), [("htan", "books"), ("D", "agreement")])
def test_windows_give_the_states_and_the_pooling_of_reading_each_alone(method, name):
    harness = Harness(tiny_config(method, ("books", "agreement"), model__causal=True))
    task, params = harness.layout.tasks[name], harness.random_params
    texts = [text("good", 30), "a dull read"]
    rows = harness.setup.spec.preprocessor.encode(
        task, Examples(texts, None, texts[::-1] if task.pair else None)
    )
    length, place = rows.window_length, harness.layout.indices[name]
    whole = harness.forward(
        params, name, task_batch(task, place, rows, np.arange(2), 2, 4 * length)
    ).activations
    alone = dataclasses.replace(rows, windows_per_row=None)
    batch = task_batch(task, place, alone, np.arange(len(alone)), len(alone), length)
    parts = jax.device_get(harness.forward(params, name, batch).activations)

    np.testing.assert_allclose(
        whole["words"][0, ..., : 3 * length, :], np.concatenate(parts["words"][:3], axis=-2), atol=1e-5
    )
    for row, pooled in enumerate(np.split(parts["pooled"], [3])):
        means, maxima = np.split(pooled, 2, axis=1)
        np.testing.assert_allclose(whole["pooled"][row], [*means.mean(0), *maxima.max(0)], atol=1e-5)


def test_tasks_that_take_turns_keep_their_gradient_beside_long_texts():
    """A packed step pads every batch to the longest bucket, and each task then picks its own."""
    settings = {
        "train__schedule": "all",
        "train__optimizer": "sgd",
        "model__dropout": 0,
        "model__causal": True,
    }
    states = []
    for packing in (True, False):
        config = tiny_config(**settings, train__packing=packing, train__batch_size=64)
        tasks = {"long": decided_in_the_middle(20, 30), "short": decided_in_the_middle(20, 2)}
        *_, (state, _) = Harness(with_tasks(config, **tasks)).states(2)
        states.append(state.params)
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-6), *states)
