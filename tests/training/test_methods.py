"""Whole runs of the methods whose behaviour shows only end to end."""

import json

import jax
import numpy as np
import pytest

import mtl_jax
from mtl_jax.config import TaskConfig
from mtl_jax.config.loading import shipped_configs
from mtl_jax.data.synthetic import load_synthetic
from mtl_jax.evaluation.outcomes import read_outcomes
from mtl_jax.runs.storage import open_store
from tests.harness import Harness
from tests.tiny import TINY, tiny_config, write_tiny_bert


def test_single_shares_nothing(tmp_path):
    """Whatever becomes of the first task, the second one's model is the same to the bit."""
    predictions = []
    for weight in (1, 100):
        run = tmp_path / str(weight)
        results = mtl_jax.train(tiny_config("single", tasks__books__weight=weight), run, devices=1)
        assert results["train"]["steps"] == 12
        predictions.append(read_outcomes(open_store(run))["test"])
    assert np.array_equal(*(outcomes["kitchen"].confidence for outcomes in predictions))
    assert not np.array_equal(*(outcomes["books"].confidence for outcomes in predictions))


def test_every_example_is_scored_once_in_order_whatever_its_neighbours(tmp_path):
    mtl_jax.train(tiny_config(), tmp_path)
    model, test = mtl_jax.load(tmp_path), load_synthetic("books").splits["test"]
    texts = [text + " good" * (n % 7) for n, text in enumerate([*test.texts, *test.texts[:101]])]
    together = [row["probabilities"]["positive"] for row in model.predict("books", texts)]
    alone = [model.predict("books", [text])[0]["probabilities"]["positive"] for text in texts]
    np.testing.assert_allclose(together, alone, atol=1e-6)
    assert len(set(together)) > 250
    outcome = read_outcomes(open_store(tmp_path))["test"]["books"]
    assert outcome.labels[outcome.gold].tolist() == list(test.labels)


@pytest.mark.long
def test_each_term_is_logged_and_the_model_tags_and_parses_raw_text(tmp_path):
    mtl_jax.train(tiny_config("ABCDE", train__schedule="all", train__balancer="famo"), tmp_path, devices=1)
    line = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    terms = {
        "loss/books",
        "loss/pos",
        "loss/chunk",
        "loss/parse",
        "orthogonality",
        "adversarial",
        "weight/books",
    }
    figures = {
        "gate/books/kitchen",
        "overlap",
        "discriminator_accuracy",
        "shared_spread",
        "dev/parse/uas",
        "dev/pos/word_accuracy",
    }
    assert terms | figures <= set(line)

    model = mtl_jax.load(tmp_path)
    texts = ["The kettle isn't very good, but the plot is.", "", "good"]
    assert [len(row["tags"]) for row in model.predict("pos", texts)] == [12, 0, 1]
    for row in model.predict("parse", texts):
        heads = row["heads"]
        assert len(heads) == len(row["relations"]) == len(row["words"])
        assert heads.count(0) == min(1, len(heads))
        reached = list(heads)
        for _ in heads:
            reached = [heads[word - 1] if word else 0 for word in reached]
        assert not any(reached)


@pytest.fixture
def tiny_bert(tmp_path):
    pytest.importorskip("transformers", reason="writes its encoder with Transformers")
    pytest.importorskip("torch", reason="writes its encoder with PyTorch")
    return write_tiny_bert(tmp_path / "bert")


def test_htan_on_a_pretrained_encoder_starts_as_that_encoder(tiny_bert):
    import torch
    import transformers

    harness = Harness(tiny_config("htan-spd", ("agreement", "books"), model__pretrained=str(tiny_bert)))
    ((state, _),) = harness.states(0)
    batch = harness.one_batch("agreement", length=20)
    words = harness.forward(harness.by_name(state.params), "agreement", batch).activations["words"]
    ids, mask, segments = (torch.tensor(a[:3]).long() for a in (batch.tokens, batch.mask, batch.marks))
    expected = transformers.BertModel.from_pretrained(tiny_bert)(ids, mask, segments).last_hidden_state
    np.testing.assert_allclose(words[:3], expected.detach().numpy(), atol=1e-4)


def test_each_pretrained_layer_moves_a_share_as_far_as_the_one_above(tiny_bert):
    def moves(layer_decay):
        settings = {"model__pretrained": str(tiny_bert), "train__weight_decay": 0.1}
        harness = Harness(tiny_config("taan", train__layer_decay=layer_decay, **settings))
        optimizer, params = harness.trainer.optimizer, harness.random_state.params
        gradients = jax.tree.map(np.cos, params)
        everything = dict.fromkeys(params)
        moved, _ = jax.jit(
            lambda: optimizer.update(params, optimizer.init(params), everything, gradients, 1.0)
        )()
        moves = jax.tree.map(np.subtract, moved, params)
        encoder = moves.pop("encoder")
        return moves | encoder

    plain, decayed = moves(1.0), moves(0.5)
    lower = {"layer_0": 0.5, "input": 0.25, "embedding": 0.25}
    for name, share in (lower | {"layer_1": 1, "activations": 1, "tasks/0/head": 1}).items():
        for whole, ours in zip(jax.tree.leaves(plain[name]), jax.tree.leaves(decayed[name]), strict=True):
            assert np.abs(whole).max() > 0.01
            np.testing.assert_allclose(ours, share * whole, atol=1e-6)


def test_a_run_on_a_pretrained_encoder_loses_no_tag_and_needs_the_encoder_no_more(tiny_bert, tmp_path):
    config = tiny_config("single", ["brands"], model__pretrained=str(tiny_bert), model__remat=True)
    mtl_jax.train(config, tmp_path / "run", devices=1)
    tiny_bert.rename(tmp_path / "gone")
    (row,) = mtl_jax.load(tmp_path / "run").predict("brands", ["the lovely kettle from Acme " * 30])
    assert len(row["tags"]) == len(row["words"]) == 150


@pytest.mark.long
@pytest.mark.parametrize("name", shipped_configs())
def test_every_shipped_config_trains_a_step(name, tmp_path):
    """Shrunk: as many synthetic tasks stand in for the public ones, and a small stack for an encoder."""
    config = mtl_jax.load_config(name)
    tasks = {task: TaskConfig(dataset="synthetic/books") for task in config.tasks}
    changes = TINY | {"model.pretrained": None, "auxiliary.tasks": config.auxiliary.tasks[:1]}
    changes["train.joint_rows"] = False  # The stand-ins have the same texts, which most real tasks have not.
    if config.teacher:
        mtl_jax.train(mtl_jax.Config(method="tfidf", tasks=tasks), tmp_path)
        changes["teacher"] = str(tmp_path)
    small = mtl_jax.config.override(config.model_copy(update={"tasks": tasks}), changes)
    (before, _), (after, _) = Harness(small).states(1)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(after))
    assert not jax.tree.all(jax.tree.map(np.array_equal, before.params, after.params))
    for changes in config.variants.values():
        assert mtl_jax.config.override(config, changes) != config


@pytest.mark.long
def test_the_adversary_and_the_perturbation_act_on_a_pretrained_encoder(tiny_bert):
    def first_layer(**overrides):
        settings = {"model__pretrained": str(tiny_bert), "model__dropout": 0, "train__optimizer": "sgd"}
        *_, (state, _) = Harness(tiny_config(**settings, **overrides)).states(3)
        return state.params["encoder"]["layer_0"]["inner"]["kernel"]

    plain = first_layer()
    hidden = {"regularisers": "adversarial", "adversarial__form": "reversal", "adversarial__ramp": False}
    np.testing.assert_allclose(first_layer(**hidden, adversarial__weight=0), plain, atol=1e-8)
    assert np.abs(first_layer(**hidden, adversarial__weight=1) - plain).max() > 1e-6
    assert np.abs(first_layer(train__perturbation=3) - plain).max() > 1e-6
