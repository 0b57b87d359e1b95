"""Each method's and encoder's ONNX form against JAX, through the export's own `predictor.py`."""

import collections
import subprocess
import sys

import numpy as np
import pytest

import mtl_jax
from mtl_jax.inference import portable
from mtl_jax.inference.ensemble import EnsemblePredictor
from mtl_jax.inference.model import Model
from tests.encoders.test_families import FAMILIES, write_tiny
from tests.shipping.models import TEXTS, assert_same, questions, random_model
from tests.tiny import tiny_config

onnx = pytest.importorskip("onnx")
from mtl_jax.shipping.onnx_folder import write_onnx  # noqa: E402

ALL_KINDS = ("books", "mentions", "stars", "brands", "agreement")
long = pytest.mark.long


def check(model, folder, without_us):
    folder.mkdir(exist_ok=True)
    write_onnx(model, folder, int8=False)
    onnx.checker.check_model(folder / "model.onnx")
    asked = questions(model)
    assert_same(without_us(folder, asked), [model.predict_all(**question) for question in asked])


def operations(folder):
    def walk(graph):
        for node in graph.node:
            yield node.op_type
            for attribute in node.attribute:
                yield from walk(attribute.g)

    return collections.Counter(walk(onnx.load(folder / "model.onnx").graph))


@pytest.mark.parametrize(
    ("method", "tasks", "changes"),
    [
        ("hard", ALL_KINDS, {}),
        pytest.param("hard-c", ("books", "stars", "rating", "questions", "choices", "parse"), {}, marks=long),
        pytest.param(
            "hard", ("books", "pos"), {"model__block": "attention", "model__causal": True}, marks=long
        ),
        pytest.param(
            "hard", ("books", "brands"), {"model__causal": True, "tasks__brands__head": "softmax"}, marks=long
        ),
        pytest.param("htan-spd", ("books", "kitchen"), {}, marks=long),
        pytest.param(
            "ABCDE",
            ("books", "agreement"),
            {"data__long_texts": "cut", "auxiliary__tasks": ["parse"]},
            marks=long,
        ),
        pytest.param("BC", ("books", "stars"), {}, marks=long),
        pytest.param("single", ("books", "kitchen"), {"data__long_texts": "cut"}, marks=long),
        pytest.param("mmoe", ("books", "kitchen"), {"data__long_texts": "cut"}, marks=long),
        pytest.param("cross-stitch", ("books", "kitchen"), {"data__long_texts": "cut"}, marks=long),
    ],
)
def test_a_network_gives_the_answers_of_jax(tmp_path, without_us, method, tasks, changes):
    check(random_model(tiny_config(method, tasks, **changes)), tmp_path, without_us)


@long
@pytest.mark.parametrize("method", ["lora", "taan"])
def test_a_method_on_bert_gives_the_answers_of_jax(tmp_path, without_us, tiny_bert, method):
    check(random_model(tiny_config(method, model__pretrained=str(tiny_bert))), tmp_path, without_us)


@long
@pytest.mark.parametrize("family", [*FAMILIES, "deberta-v2", "qwen3"])
def test_a_family_gives_the_answers_of_jax(tmp_path, without_us, family):
    write_tiny(pytest.importorskip("transformers"), tmp_path / "encoder", family)
    config = tiny_config(
        tasks=["agreement"], model__pretrained=str(tmp_path / "encoder"), data__long_texts="cut"
    )
    check(random_model(config), tmp_path / "export", without_us)


@long
@pytest.mark.parametrize("method", ["tfidf", "frozen"])
def test_a_linear_method_gives_the_answers_of_jax(tmp_path, without_us, tiny_bert, method):
    changes = {"model__pretrained": str(tiny_bert)} if method == "frozen" else {}
    mtl_jax.train(
        tiny_config(method, ("mentions", "brands", "similarity"), **changes), tmp_path / "run", devices=1
    )
    check(mtl_jax.load(tmp_path / "run"), tmp_path / "export", without_us)


@long
def test_tfidf_with_very_many_classes_gives_the_answers_of_jax(tmp_path, without_us, monkeypatch):
    monkeypatch.setattr("mtl_jax.kinds.linear_models.MOST_CLASSES", 1)
    mtl_jax.train(tiny_config("tfidf", ["books"]), tmp_path / "run", devices=1)
    check(mtl_jax.load(tmp_path / "run"), tmp_path / "export", without_us)
    assert operations(tmp_path / "export")["ScatterND"] == 1


@long
def test_an_ensemble_of_models_with_different_tokenizers_gives_the_answers_of_jax(
    tmp_path, without_us, tiny_bert
):
    configs = [
        tiny_config(tasks=["books"], model__pretrained=name, data__long_texts="cut")
        for name in (None, str(tiny_bert))
    ]
    members = list(map(random_model, configs))
    ensemble = EnsemblePredictor(members[0].tasks, [member.predictors for member in members])
    check(Model(configs[0], {"books": ensemble}), tmp_path, without_us)
    assert (tmp_path / "tokenizer_1.json").exists()


def test_tasks_share_one_native_lstm_and_the_predictor_is_sound_python(tmp_path):
    write_onnx(random_model(tiny_config(tasks=("books", "kitchen", "stars"))), tmp_path, int8=False)
    assert operations(tmp_path)["LSTM"] == 1
    lint = [
        sys.executable,
        "-m",
        "ruff",
        "check",
        "--isolated",
        "--select=F",
        tmp_path / "predictor.py",
    ]
    assert subprocess.run(lint).returncode == 0
    assert "jax" not in (tmp_path / "predictor.py").read_text().replace("mtl_jax", "").replace("mtl-jax", "")


def test_in_8_bits_a_text_s_answer_is_close_and_does_not_depend_on_its_batch(tmp_path):
    model = random_model(
        tiny_config(model__block="attention", model__hidden_size=32, model__embedding_size=64), 0.3
    )
    exports = {}
    for int8 in (False, True):
        (folder := tmp_path / str(int8)).mkdir()
        write_onnx(model, folder, int8)
        exports[int8] = portable.load(folder)
    assert operations(folder)["MatMulInteger"] >= 4
    assert (folder / "model.onnx").stat().st_size < 0.7 * (tmp_path / "False/model.onnx").stat().st_size

    def probabilities(export, texts):
        return np.array([answer["probabilities"]["positive"] for answer in export.predict("books", texts)])

    together = probabilities(exports[True], TEXTS)
    assert 0 < np.abs(together - probabilities(exports[False], TEXTS)).max() < 0.05
    np.testing.assert_allclose(
        together, [probabilities(exports[True], [text])[0] for text in TEXTS], atol=1e-4
    )
