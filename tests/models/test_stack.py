import json

import jax
import numpy as np
import pytest

import mtl_jax
from mtl_jax.config import TaskConfig
from mtl_jax.errors import UserError
from mtl_jax.models import Output
from tests.harness import Harness
from tests.models import reference
from tests.tiny import tiny_config


def test_adaptive_blocks_on_a_joined_pair_equal_numpy():
    harness = Harness(tiny_config("htan", ("books", "agreement"), model__blocks=2))
    params = harness.random_params
    group, batch = harness.batch(["agreement"])
    inference = jax.tree.map(np.array, harness.model.for_inference({"params": params})["tables"])
    predicted = jax.jit(lambda p: harness.predict(p, group, batch))(params)["probabilities"]
    for number in range(3):
        real = batch.mask[0, number]
        marks = np.pad(params["marks"]["kernel"], ((1, 0), (0, 0)))[batch.marks[0, number, real]]
        tokens, second = batch.tokens[0, number, real], batch.marks[0, number, real] == 1
        in_both = np.isin(tokens, np.intersect1d(tokens[second], tokens[~second]))
        assert 0 < in_both.mean() < 1
        hidden = params["embedding"][tokens] + marks + in_both[:, None] * params["in_both"]["kernel"]
        for block in range(2):
            hidden = reference.bilstm(params["encoder"][f"block_{block}"], hidden)
            for n, h in enumerate(hidden):
                basis = np.maximum(inference["beta"][block, n][:, None] - h, 0)
                hidden[n] = np.maximum(h, 0) + inference["alpha"][block, n, 1] @ basis
        logits = reference.dense(params["tasks"]["agreement"]["head"], reference.pool(hidden))
        np.testing.assert_allclose(predicted[0, number], reference.softmax(logits), atol=1e-5)


@pytest.mark.parametrize("block", ["lstm", "attention"])
@pytest.mark.parametrize("causal", [False, True])
def test_padding_and_neighbours_change_nothing_and_causal_blocks_do_not_look_ahead(block, causal):
    harness = Harness(tiny_config("taan", model__block=block, model__causal=causal))
    crowded = harness.one_batch("books", rows=(5, 0, 9), size=4, length=40)
    alone = harness.one_batch("books", rows=(0,), size=1)

    def features(batch):
        return harness.forward(harness.random_params, "books", batch).activations

    np.testing.assert_allclose(features(crowded)["pooled"][1], features(alone)["pooled"][0], atol=1e-5)

    changed = alone._replace(tokens=np.where(np.arange(24) >= 3, 2, alone.tokens))
    early = [features(batch)["words"][0, :3] for batch in (alone, changed)]
    assert np.allclose(*early, atol=1e-6) == causal


def test_only_the_gaussian_metric_passes_a_gradient_to_beta():
    for method, moves_beta in (("htan-gauss", True), ("htan-spd", False)):
        harness = Harness(tiny_config(method))
        ((_, regulariser),), batch = harness.trainer.regularisers, harness.one_batch("books")
        tables = {"alpha": np.random.default_rng(0).normal(size=(1, 3, 2, 4)), "beta": np.zeros((1, 3, 4))}
        state = {"metric": np.broadcast_to(np.eye(4), (1, 3, 4, 4))}

        def distance(tables, regulariser=regulariser, state=state, batch=batch):
            return regulariser.terms({}, state, batch, Output(None, None, tables))["distance"].value

        gradient = jax.jit(jax.grad(distance))(tables)
        assert np.any(gradient["alpha"])
        assert np.any(gradient["beta"]) == moves_beta


LENGTH = 16


def planted_tasks(folder, rules):
    """Tagging tasks on the same digits. A rule says, by position, whether a task's tags are inverted."""
    digits = np.random.default_rng(0).integers(0, 8, (400, LENGTH))
    tasks = {}
    for name, inverted in rules.items():
        path = folder / f"{name}.conll"
        sentences = (
            "".join(
                f"w{digit} {'high' if (digit > 3) != inverted(n) else 'low'}\n" for n, digit in enumerate(row)
            )
            for row in digits
        )
        path.write_text("\n".join(sentences))
        tasks[name] = TaskConfig(path=str(path))
    return tasks


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    kinds = {"plain": lambda n: False, "early": lambda n: n < 4, "late": lambda n: n >= LENGTH - 4}
    rules = {f"{name}_{twin}": rule for name, rule in kinds.items() for twin in (1, 2)}
    config = tiny_config(
        "htan-spd",
        # With a single feature, only its activation can turn a task's tags round at some positions.
        model__hidden_size=1,
        model__causal=True,
        model__dropout=0,
        data__max_length=LENGTH,
        htan__basis=8,
        htan__generator_size=8,
        htan__spd_every=8,
        htan__learning_rate=5e-3,
        train__learning_rate=2e-2,
        train__schedule="all",
        train__epochs=60,
        train__max_steps=600,
        train__eval_every=600,
    )
    mtl_jax.train(
        config.model_copy(update={"tasks": planted_tasks(folder, rules)}), folder / "run", devices=1
    )
    return json.loads((folder / "run" / "relations.json").read_text())


def test_learned_distances_pair_each_task_with_its_planted_twin(planted):
    assert planted["tasks"] == ["plain_1", "plain_2", "early_1", "early_2", "late_1", "late_2"]
    distance = np.mean(planted["distance"], axis=(0, 1))
    assert distance.argsort(axis=1)[:, 1].tolist() == [1, 0, 3, 2, 5, 4]


def test_learned_distances_are_large_where_the_tasks_differ(planted):
    (distance,) = np.array(planted["distance"])
    from_early, from_late = distance[:, 0, 2], distance[:, 0, 4]
    assert from_early[:4].mean() > 5 * from_early[4:].mean()
    assert from_late[-4:].mean() > 5 * from_late[:-4].mean()


def test_alpha_still_differs_by_task_and_position_at_the_last_position(planted):
    (alpha,) = np.array(planted["alpha"])
    assert alpha[-1].std(0).max() > 1e-2
    assert np.abs(alpha[-1] - alpha[-2]).max() > 1e-4


def test_a_pretrained_encoder_is_refused_for_the_bilstm_methods():
    with pytest.raises(UserError, match="vectors=hub:ID"):
        tiny_config("ABC", model__pretrained="some/model")
