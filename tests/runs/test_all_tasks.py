"""Several tasks in one call, on random weights: the same answers, one pass, few classes and no compiling."""

import contextlib
import dataclasses
import tracemalloc

import jax
import numpy as np
import pytest

from mtl_jax.errors import UserError
from mtl_jax.inference import answerer, batching
from mtl_jax.inference.model import Model
from mtl_jax.inference.predictor import predictors_of
from mtl_jax.system.devices import Devices
from tests.runs.test_export import untrained
from tests.tiny import tiny_config

TEXTS = ["a b A", "", "b " * 70, "b a c", "a b A"]
KINDS = ("books", "kitchen", "stars", "mentions", "brands")


def model_of(method, tasks, changes=None, **overrides):
    """`changes` are by task. Each member has weights of its own."""
    spec, _ = untrained(tiny_config(method, tasks, **overrides))
    changed = {n: dataclasses.replace(t, **(changes or {}).get(n, {})) for n, t in spec.tasks.items()}
    spec = dataclasses.replace(spec, tasks=changed)

    def variables(stage):
        module, random = stage.model, np.random.default_rng(stage.index)
        tokens = np.zeros((1, 1), int)
        shapes = jax.eval_shape(lambda: module.for_inference(module.init(jax.random.key(0), tokens, tokens)))
        return jax.tree.map(lambda leaf: random.normal(0, 0.5, leaf.shape).astype(leaf.dtype), shapes)

    return Model(spec.config, predictors_of(spec, variables, Devices.local(2)))


def assert_close(found, wanted):
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    assert jax.tree.leaves(found) == pytest.approx(jax.tree.leaves(wanted), abs=1e-5)


@pytest.fixture(scope="module")
def beside_a_tagger():
    return model_of(
        "hard", KINDS, {name: {"as_words": True} for name in KINDS[:-1]}, tasks__brands__head="crf"
    )


def test_every_kind_answers_as_it_does_alone(beside_a_tagger):
    together = beside_a_tagger.predict_all(TEXTS, confidence=True)
    for name in KINDS:
        assert_close([row[name] for row in together], beside_a_tagger.predict(name, TEXTS, confidence=True))
    assert_close(
        beside_a_tagger.predict_all([["b", "a", "c"]] * 3)[0]["stars"]["score"], together[3]["stars"]["score"]
    )


@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        ("single", {}),
        ("hard", {"train__fine_tune_epochs": 1}),
        *(
            pytest.param(name, {}, marks=pytest.mark.long)
            for name in ("ABCDE", "htan-spd", "mmoe", "cross-stitch")
        ),
    ],
)
def test_every_sort_of_method_answers_as_it_does_alone(method, overrides):
    model = model_of(method, ("books", "kitchen", "stars"), **overrides)
    assert list(model.predict_all(["a"])[0]) == ["books", "kitchen", "stars"]
    together = model.predict_all(TEXTS, model.tasks, confidence=True)
    assert together[0]["books"] != together[0]["kitchen"]
    for name in model.tasks:
        assert_close([row[name] for row in together], model.predict(name, TEXTS, confidence=True))


def test_five_tasks_of_four_kinds_run_the_encoder_once(beside_a_tagger, monkeypatch):
    calls, compiled = [], batching._compiled

    def recording(*key):
        return lambda *inputs: calls.append((compiled(*key), inputs)) or compiled(*key)(*inputs)

    monkeypatch.setattr(batching, "_compiled", recording)
    beside_a_tagger.predict("brands", ["a b"])
    beside_a_tagger.predict_all(["a b"])
    one, five = (function.lower(*inputs).compile().as_text().count(" while(") for function, inputs in calls)
    assert one == five > 0


def test_top_k_keeps_the_most_probable_in_order(beside_a_tagger):
    whole, top = (beside_a_tagger.predict_all(TEXTS, top_k=k) for k in (None, 2))
    for row, wanted in zip(top, whole, strict=True):
        ranked = sorted(wanted["mentions"]["probabilities"].items(), key=lambda pair: -pair[1])
        assert list(row["mentions"].pop("probabilities").items()) == ranked[:2]
        del wanted["mentions"]["probabilities"]
        assert row == wanted


def test_memory_does_not_grow_with_rows_times_classes(monkeypatch):
    monkeypatch.setattr(answerer, "_CHUNK_NUMBERS", 200_000)
    model = model_of("hard", ("books",), {"books": {"labels": tuple(map(str, range(10_000)))}})
    assert len(model.predict("books", TEXTS)[0]["probabilities"]) == 10_000
    tracemalloc.start()
    count = sum(1 for _ in model.stream("books", ["a b"] * 600, top_k=3, confidence=True))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 600
    assert peak < 600 * 10_000 * 4  # What the probabilities alone would take.


@contextlib.contextmanager
def compilations():
    seen = []

    def listen(event, seconds, **about):
        seen.extend([about] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_a_compiled_model_never_compiles_again():
    changes, settings = {"books": {"as_words": True}}, {"data__max_length": 40, "tasks__brands__head": "crf"}
    model = model_of("hard", ("books", "brands"), changes, **settings)
    with compilations() as seen:
        model.compile()
    assert seen
    with compilations() as seen:
        for words in (0, 1, 33, 41, 300, 2000):
            for rows in (1, 2, 3, 70)[: 2 if words > 100 else None]:
                texts = ["a " * words] * rows
                assert model.predict_all(texts)[0]["books"] == model.predict("books", texts)[0]
                assert len(model.predict("brands", texts)[0]["tags"]) == words
    assert not seen


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"inputs": 5}, "not as 5"),
        ({"inputs": ["a", float("nan")]}, "position 1"),
        ({"inputs": {"id": ["1"], "note": ["a"]}}, "only the column with the texts"),
        ({"tasks": []}, "is empty"),
        ({"tasks": [["books"]]}, "by its name"),
        ({"top_k": 0}, "from 1 up"),
    ],
)
def test_mistakes(beside_a_tagger, arguments, said):
    with pytest.raises(UserError, match=said):
        beside_a_tagger.predict_all(**{"inputs": ["a"]} | arguments)
