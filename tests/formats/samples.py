"""Writes a sample of today's format: `python -m tests.formats.samples`. Never write an older one again."""

import json
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import jax
import pytest

import mtl_jax
from mtl_jax.runs.export import export
from mtl_jax.runs.files import FORMAT_VERSION
from mtl_jax.study import compare
from tests.tiny import tiny_config

HERE = Path(__file__).parent
INPUTS = {
    "books": ["the old novel is not very good"],
    "kitchen": ["this pan was lovely"],
    "similarity": [["the lid is dull", "the oven was great"]],
    "brands": ["the kettle from Blue Heron is fine"],
}


def write_sample(folder):
    """Between them the two runs have every kind of parameter, head and side state."""
    for method in ("ABCDE", "htan-spd"):
        config = tiny_config(method, INPUTS, train__schedule="all", train__max_steps=4)
        mtl_jax.train(config, folder / method, devices=1)
    export(folder / "htan-spd", folder / "export")
    compare(tiny_config(), folder / "study", seeds=1, devices=1, gradients=False)
    answers = {}
    for name in ("ABCDE", "htan-spd", "export", "study/single-stack-seed0"):
        model = mtl_jax.load(folder / name)
        inputs = INPUTS | {"parse": INPUTS["brands"]}
        answers[name] = {
            task: {"inputs": own, "outputs": model.predict(task, own)}
            for task, own in inputs.items()
            if task in model.tasks
        }
    (folder / "answers.json").write_text(json.dumps(answers))
    shutil.rmtree(folder / "study" / "tables")  # Reports are made anew.
    (folder / "study" / "report.html").unlink()


def pack(folder, name):
    for path in folder.glob("*/*.jaxexport"):  # StableHLO names the source files that it was traced from.
        path.unlink()
    for path in folder.rglob("commit_success.txt"):  # Orbax notes the folder's path here, and never reads it.
        path.write_text("")
    shutil.make_archive(str(HERE / name), "xztar", folder, owner="root", group="root")


def unpack(name, folder):
    with tarfile.open(HERE / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def assert_same_answers(model, answers):
    for task, then in answers.items():
        now = model.predict(task, then["inputs"])
        if "spans" not in then["outputs"][0]:  # Answers have gained this key since.
            now = [{key: value for key, value in answer.items() if key != "spans"} for answer in now]
        assert jax.tree.structure(now) == jax.tree.structure(then["outputs"])
        assert jax.tree.leaves(now) == pytest.approx(jax.tree.leaves(then["outputs"]), abs=1e-5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as no_models:
        os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": no_models}  # Or the study holds an encoder.
        write_sample(Path(scratch))
        pack(Path(scratch), f"version{FORMAT_VERSION}")
