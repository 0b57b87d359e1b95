"""Cross-stitch networks and the mixture of experts."""

import jax
import numpy as np
import pytest

import mtl_jax
from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.runs.export import export
from tests.harness import Harness
from tests.models import reference
from tests.tiny import tiny_config


def assert_predicts(harness, words_of):
    params, (group, batch) = harness.random_params, harness.batch(["kitchen"])
    found = jax.jit(lambda: harness.predict(params, group, batch))()["probabilities"][0]
    for row in range(3):
        words = words_of(params, params["embedding"][batch.tokens[0, row, batch.mask[0, row]]])
        logits = reference.dense(params["tasks"]["kitchen"]["head"], reference.pool(words))
        np.testing.assert_allclose(found[row], reference.softmax(logits), atol=1e-5)


def test_cross_stitch_equals_numpy():
    def words_of(params, vectors):
        states = [vectors] * 3
        for block in range(2):
            columns = (params["tasks"][name]["column"]["encoder"] for name in ("books", "kitchen", "stars"))
            states = [
                reference.bilstm(own[f"block_{block}"], h) for own, h in zip(columns, states, strict=True)
            ]
            states = np.tensordot(params["stitches"][block], states, 1)
        return states[1]

    assert_predicts(
        Harness(tiny_config("cross-stitch", ("books", "kitchen", "stars"), model__blocks=2)), words_of
    )


def test_the_mixture_of_experts_equals_numpy():
    def words_of(params, vectors):
        hidden = reference.bilstm(params["encoder"]["block_0"], vectors)
        experts = np.split(np.maximum(reference.dense(params["expert_layers"], hidden), 0), 3, axis=1)
        gates = reference.softmax(hidden @ params["tasks"]["kitchen"]["gate"]["kernel"], axis=1)
        return sum(gates[:, [n]] * expert for n, expert in enumerate(experts))

    assert_predicts(Harness(tiny_config("mmoe", options__mmoe__experts=3)), words_of)


@pytest.mark.long
@pytest.mark.parametrize("method", ["cross-stitch", "mmoe"])
def test_it_learns_the_uci_domains_and_exports(method, real_data, tmp_path):
    files = sorted((real_data / "uci_sentiment_sentences").glob("*_labelled.txt"))
    config = Config(method=method, tasks={path.stem: TaskConfig(path=str(path)) for path in files})
    model = {"vectors": "none", "embedding_size": 24, "hidden_size": 8, "blocks": 1}
    changes = {"train.epochs": 4, "train.learning_rate": 2e-2, "train.perturbation": 0, "data.buckets": 1}
    config = override(config, changes | {"data.max_length": 20} | {f"model.{k}": v for k, v in model.items()})
    scores = mtl_jax.train(config, tmp_path / "run", devices=1)["test"]
    assert len(scores) == 3
    assert np.mean([own["accuracy"] for own in scores.values()]) > 0.72
    assert list(export(tmp_path / "run", tmp_path / "export")["tasks"]) == list(scores)
