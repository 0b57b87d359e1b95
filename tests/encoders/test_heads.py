"""A task that starts from a checkpoint's own head gives that checkpoint's outputs."""

import numpy as np
import pytest

from benchmarks import questions
from tests.encoders.test_families import write_tiny
from tests.tiny import tiny_config

TEXTS = ["a dull read", "good", "the pan from acme is not bad"]


@pytest.fixture(scope="module")
def transformers():
    pytest.importorskip("torch", reason="compares with PyTorch")
    return pytest.importorskip("transformers", reason="compares with Transformers")


def their_logits(model, ids):
    import torch

    with torch.no_grad():
        return model(torch.tensor(np.array([ids]))).logits[0].numpy()


@pytest.mark.parametrize("family", ["camembert", "electra", "deberta-v3", "qwen3"])
def test_a_classifier_starts_with_its_labels_in_our_order(transformers, tmp_path, family):
    labels = {"id2label": {0: "POSITIVE", 1: "neutral", 2: "NEGATIVE"}}
    theirs = write_tiny(transformers, tmp_path, family, "AutoModelForSequenceClassification", **labels)
    model = questions.untrained(tiny_config("hard", ("books", "stars"), model__pretrained=str(tmp_path)))
    assert [bool(task.pretrained_head) for task in model.tasks.values()] == [True, False]
    logits = [their_logits(theirs, model.tokenize("books", [text])["tokens"][0]) for text in TEXTS]
    odds = [
        np.log(each["probabilities"]["positive"] / each["probabilities"]["negative"])
        for each in model.predict("books", TEXTS)
    ]
    assert odds == pytest.approx([row[0] - row[2] for row in logits], abs=1e-4)


def test_a_tagger_starts_its_crf(transformers, tmp_path):
    labels = {"id2label": {0: "O", 1: "I-BRAND", 2: "B-BRAND"}}
    theirs = write_tiny(transformers, tmp_path, "electra", "AutoModelForTokenClassification", **labels)
    model = questions.untrained(tiny_config("hard", ("brands",), model__pretrained=str(tmp_path)))
    inputs = model.tokenize("brands", [["a", "b"]])
    chain = model.module.apply(model.variables, inputs["tokens"], inputs["mask"], "brands")
    assert chain.scores[0] == pytest.approx(their_logits(theirs, inputs["tokens"][0])[:, ::-1], abs=1e-4)


def test_the_head_can_be_declined(transformers, tmp_path):
    write_tiny(transformers, tmp_path, "electra", "AutoModelForQuestionAnswering")
    for wanted in (True, False):
        config = tiny_config(
            "hard", ("questions",), model__pretrained=str(tmp_path), model__pretrained_heads=wanted
        )
        assert bool(questions.untrained(config).tasks["questions"].pretrained_head) == wanted


@pytest.mark.long
def test_distilberts_answers_are_those_of_transformers(transformers, real_hub, real_data):
    assert questions.answers(real_data, every=60)["same answers"] == 1


@pytest.mark.long
def test_a_cross_encoders_scores_are_those_of_transformers(transformers, real_hub, real_data):
    assert questions.scores(real_data, every=60)["largest difference"] < 1e-4
