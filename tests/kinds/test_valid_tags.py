"""Every tagger answers with valid spans, reads the shapes of words, and takes a long text by sentences."""

import dataclasses
import itertools

import numpy as np
import pytest

import mtl_jax
from mtl_jax.config import Config, ModelConfig, TaskConfig
from mtl_jax.data.describe import describe_task
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.data.full_stops import with_full_stops
from mtl_jax.data.tokens.marks import CAPITALISED, MARKS, shape_mark
from mtl_jax.data.tokens.preprocessor import Preprocessor
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.data.tokens.words import sentences, split_words
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.kinds.tags import with_beginnings
from mtl_jax.tasks import Task
from tests.tiny import tiny_config

BIO = ["O", "B-a", "I-a", "B-b", "I-b"]


def described(tags, head="auto", **model):
    data = TaskData("tagging", {"train": Examples([list("vwxyz")], [tags])})
    return describe_task("task", data, TaskConfig(head=head), Config(model=ModelConfig(**model)))


def test_only_tags_that_mark_spans_get_a_head_for_sequences():
    assert described(BIO).options == (("head", "crf"),)
    assert described(BIO, "softmax").options == (("head", "softmax"),)
    assert described(BIO, "softmax", valid_tags=False).options == ()
    assert described(["NOUN", "VERB", "NOUN", "ADJ", "X"]).options == ()


def test_a_linear_model_answers_with_the_best_valid_sequence():
    task, lengths = described(BIO, "softmax"), [3, 1, 5, 4] * 6
    scores = np.random.default_rng(0).normal(size=(sum(lengths), 5)).astype(np.float32)
    examples = Examples([["w"] * length for length in lengths])
    predicted = kind_of(task).linear_predictions(task, scores.copy(), examples).predicted
    assert (predicted != scores.argmax(1)).any()
    ends = np.cumsum(lengths)[:-1]
    for said, of_text in zip(np.split(predicted, ends), np.split(scores, ends), strict=True):
        paths = (list(path) for path in itertools.product(task.labels, repeat=len(said)))
        valid = [list(map(task.labels.index, path)) for path in paths if with_beginnings(path) == path]
        assert said.tolist() == max(valid, key=lambda path, at=of_text: at[range(len(path)), path].sum())


def test_a_softmax_that_has_hardly_learnt_answers_with_valid_spans(tmp_path):
    config = tiny_config(tasks=("brands",), tasks__brands__head="softmax", train__learning_rate=1e-9)
    mtl_jax.train(config, tmp_path, devices=1)
    model = mtl_jax.load(tmp_path)
    texts = ["the kettle from Blue Heron is fine", "Acme made this old novel", "not very good at all"]
    logits = model.module.apply(model.variables, task="brands", **model.tokenize("brands", texts))
    alone = [[model.tasks["brands"].labels[tag] for tag in row[:5]] for row in logits.argmax(-1)]
    assert any(with_beginnings(tags) != tags for tags in alone)
    assert all(with_beginnings(answer["tags"]) == answer["tags"] for answer in model.predict("brands", texts))


@pytest.mark.long
def test_a_tagger_finds_words_that_it_has_never_seen_by_their_shape(tmp_path):
    random = np.random.default_rng(0)

    def row():
        kinds = random.permutation(["code", "plain", "plain", "plain"])
        letters = {"code": "0123456789", "plain": "abcdefghij"}
        words = ["".join(random.choice(list(letters[kind]), 7)) for kind in kinds]
        return {"tokens": words, "tags": ["B-code" if kind == "code" else "O" for kind in kinds]}

    config = tiny_config(train__max_steps=150).model_copy(
        update={"tasks": {"codes": TaskConfig(train=[row() for _ in range(400)])}}
    )
    scores = [
        mtl_jax.train(
            mtl_jax.config.override(config, {"model.word_shapes": on}), tmp_path / str(on), devices=1
        )
        for on in (True, False)
    ]
    assert scores[0]["test"]["codes"]["span_f1"] > 0.95 > 0.6 > scores[1]["test"]["codes"]["span_f1"]


def test_a_mark_keeps_the_case_and_tells_shapes_and_affixes_apart():
    assert shape_mark("Paris") % MARKS == CAPITALISED
    assert shape_mark("walking") == shape_mark("washing") != shape_mark("washers")
    assert max(map(shape_mark, ["12:30", "\ud800", "ÅÄÖ", "x" * 500])) < 2**31


def test_only_a_text_longer_than_usual_is_cut_and_only_where_a_sentence_ends():
    words = split_words(
        "We come at 7 p.m. on Friday . Is that fine?! Ok. 好的，我们明天见。Thank you very much"
    )
    assert list(sentences(words, len(words))) == [words]
    assert [" ".join(part) for part in sentences(words, 12)] == [
        *[
            "We come at 7 p . m . on Friday .",
            "Is that fine ? ! Ok .",
            "好 的 ， 我 们 明 天 见 。",
            "Thank you very much",
        ]
    ]


def test_prediction_reads_a_long_text_by_sentences_and_training_whole():
    task = dataclasses.replace(described(BIO), usual_words=5)
    preprocessor = Preprocessor(Tokenizer.from_words(["we", "."], True), 64, True)
    text = Examples([["we", "we", "we", "."] * 3], [["O"] * 12])
    assert preprocessor.encode(task, text).lengths.ravel().tolist() == [12]
    assert preprocessor.encode(task, Examples(text.texts)).lengths.ravel().tolist() == [4, 4, 4]


def test_an_ensemble_takes_each_stretch_from_the_members_that_are_surest():
    labels = ("B-a", "B-b", "I-a", "I-b", "O")
    task = Task("t", "tagging", labels=labels, options=(("head", "crf"),))

    def member(tags, confidence):
        return Predictions(
            np.array([labels.index(tag) for tag in tags.split()]), confidence=np.array(confidence)
        )

    members = [
        member("B-a I-a O B-a O", [0.9, 0.9, 1, 0.5, 1]),
        member("O B-b O B-b I-b", [0.95, 0.5, 1, 0.9, 0.9]),
        member("B-b I-b O B-a O", [0.6, 0.6, 1, 0.6, 1]),
    ]
    mean = kind_of(task).mean_of(task, members)
    assert " ".join(labels[tag] for tag in mean.predicted) == "B-a I-a O B-a O"
    np.testing.assert_allclose(mean.confidence, [0.3, 0.3, 1, 1.1 / 3, 2 / 3])


def test_a_tagger_without_full_stops_gets_some_on_the_same_texts_as_its_neighbour():
    tagger = Task("t", "tagging", labels=("B-a", "O"), options=(("head", "crf"),), usual_words=9)
    tasks = {"t": tagger, "c": Task("c", "classification", as_words=True)}
    words = [["play", f"song{n}"] for n in range(200)]
    training = {
        "t": Examples(words, [["O", "B-a"]] * 200),
        "c": Examples(list(map(" ".join, words)), ["x"] * 200),
    }
    ended = with_full_stops(tasks, training)
    assert list(map(" ".join, ended["t"].texts)) == ended["c"].texts
    assert 20 < ended["t"].labels.count(["O", "B-a", "O"]) < 60
    assert with_full_stops(tasks, ended) == ended
