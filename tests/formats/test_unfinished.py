"""Runs that an earlier release stopped half-way, some with a user's module or a pretrained encoder."""

import json
import shutil

import pytest

import mtl_jax
from mtl_jax.runs.export import export
from mtl_jax.runs.files import FORMAT_VERSION
from mtl_jax.runs.folder import Folder
from mtl_jax.study import report
from tests.formats.samples import HERE, assert_same_answers, unpack
from tests.formats.unfinished import MODULE, STOP
from tests.runs.helpers import lines

RUNS = ["mechanism", "mechanism-on-c", "pretrained", "jmt", "taan"]
LOGGED_SINCE = ("learning_rate", "shared_spread")


@pytest.fixture(
    params=[pytest.param(n, marks=[] if n == 2 else pytest.mark.long) for n in range(1, FORMAT_VERSION + 1)]
)
def answers(request, tmp_path, monkeypatch):
    unpack(f"version{request.param}_unfinished", tmp_path)
    shutil.copy(HERE / "mechanisms.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads((tmp_path / "answers.json").read_text())


@pytest.mark.parametrize("name", RUNS)
def test_it_predicts_resumes_to_the_same_end_and_reports(answers, name, tmp_path):
    then = answers[name]
    assert_same_answers(mtl_jax.load(name, [MODULE]), then["stopped"])
    # This one began with a `distance` that counted all positions alike, and goes on with today's.
    redefined = name == "pretrained" and Folder(name).store.read_json("config.json")["format_version"] == 1
    training = mtl_jax.train(Folder(name).config(), name, devices=1)["train"]
    assert (training["resumed_from"], training["steps"]) == (STOP, 8)
    for now, line in zip(lines(name), then["log"], strict=True):
        if redefined and line["step"] > STOP:
            del now["distance"], line["distance"]
        now = {key: value for key, value in now.items() if key in line or key not in LOGGED_SINCE}
        assert now == pytest.approx(line, rel=1e-3, abs=1e-6)
    assert_same_answers(mtl_jax.load(name, [MODULE]), then["resumed"])
    report(name, gradients=name == "mechanism-on-c", modules=[MODULE])
    assert "Training loss" in (tmp_path / name / "report.html").read_text()


def test_an_export_with_a_users_mechanisms_predicts_and_can_be_made_again(answers):
    export("mechanism", "again", [MODULE])
    for folder in ("mechanism-export", "again"):
        assert_same_answers(mtl_jax.load(folder, [MODULE]), answers["mechanism"]["stopped"])
