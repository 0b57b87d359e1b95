"""Runs, studies and exports of every format version still open."""

import json

import pytest

import mtl_jax
from mtl_jax.config import override
from mtl_jax.runs.files import FORMAT_VERSION
from mtl_jax.runs.folder import Folder
from mtl_jax.study import report, summarise
from tests.formats.samples import assert_same_answers, unpack


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def sample(request, tmp_path):
    unpack(f"version{request.param}", tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["ABCDE", "htan-spd", "export", "study/single-stack-seed0"])
def test_a_model_predicts_what_it_did(sample, name):
    assert_same_answers(mtl_jax.load(sample / name), json.loads((sample / "answers.json").read_text())[name])


@pytest.mark.parametrize("name", ["htan-spd", pytest.param("ABCDE", marks=pytest.mark.long)])
def test_a_run_trains_on(sample, name):
    config = override(Folder(sample / name).config(), {"train.max_steps": 5})
    training = mtl_jax.train(config, sample / name, devices=1)["train"]
    assert (training["resumed_from"], training["steps"]) == (4, 5)


def test_a_study_gives_the_summary_that_it_did(sample):
    then, now = json.loads((sample / "study" / "summary.json").read_text()), summarise(sample / "study")
    for name, method in then["methods"].items():
        assert now["methods"][name]["scores"] == pytest.approx(method["scores"])
    assert report(sample / "study", gradients=False).endswith("report.html")
