import jax
import numpy as np
import pytest

from mtl_jax.errors import UserError
from mtl_jax.experiment.checks import check_config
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


def test_a_pretrained_encoder_is_refused_for_the_bilstm_methods():
    with pytest.raises(UserError, match="vectors=hub:ID"):
        check_config(tiny_config("ABC", model__pretrained="some/model"))
