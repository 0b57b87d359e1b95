"""Writes folders whose dev and test rows were carved out of a user's file: `python -m tests.formats.carved`.

It uses only documented names, so that it can be run on the code of a release. Never write an older sample
again. `answers.json` holds what each folder predicted, and what `evaluate` printed for it.
"""

import contextlib
import csv
import io
import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.data.synthetic import load_synthetic
from mtl_jax.runs.export import export
from mtl_jax.runs.files import FORMAT_VERSION
from mtl_jax.study import compare
from tests.formats.samples import pack
from tests.runs.helpers import interrupt
from tests.tiny import TINY

TEXTS = ["the old novel is not very good", "this pan was lovely"]
SERVED = ("finished", "unfinished", "linear", "auto", "export", "continued", "study/hard-seed0")
STOP = 5


def write_files(folder):
    """Some texts recur with other punctuation, in another task, or in a test file."""
    books, kitchen = (load_synthetic(name).splits["train"] for name in ("books", "kitchen"))
    books, kitchen = (list(zip(rows.texts, rows.labels, strict=True)) for rows in (books, kitchen))
    tables = {
        "books": books[:200] + [(f"{text}!", label) for text, label in books[:30]],
        "more_books": books[:300],
        "kitchen": kitchen[:200] + books[:20],
        "kitchen_test": kitchen[190:250],
    }
    for name, rows in tables.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])


def config_of(**changes):
    """What a user would repeat to resume. The files are in the working directory."""
    kitchen = TaskConfig(train="kitchen.csv", test="kitchen_test.csv")
    config = Config(tasks={"books": TaskConfig(path="books.csv"), "kitchen": kitchen})
    return override(config, TINY | {key.replace("__", "."): value for key, value in changes.items()})


def continued_config():
    config = Config(tasks={"books": TaskConfig(path="more_books.csv")}, init_from="finished")
    return override(config, {key: value for key, value in TINY.items() if key.startswith("train.")})


def evaluated(name):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["evaluate", name, "--json"]) == 0
    return json.loads(printed.getvalue())


def write_sample(folder):
    write_files(folder)
    mtl_jax.train(config_of(), "finished", devices=1)
    interrupt(config_of(), "unfinished", STOP, signal.SIGTERM)
    mtl_jax.train(config_of(method="tfidf-pooled", train__folds=3), "linear")
    mtl_jax.auto(config_of(), "auto", 60, devices=1)
    export("finished", "export")
    mtl_jax.train(continued_config(), "continued", devices=1)
    compare(config_of(), "study", seeds=1, devices=1, gradients=False)
    answers = {}
    for name in SERVED:
        model = mtl_jax.load(name)
        outputs = {task: {"inputs": TEXTS, "outputs": model.predict(task, TEXTS)} for task in model.tasks}
        answers[name] = {"answers": outputs, "scores": evaluated(name)}
    (folder / "answers.json").write_text(json.dumps(answers))
    shutil.rmtree(folder / "study" / "tables")  # Reports are made anew.
    (folder / "study" / "report.html").unlink()
    for path in folder.rglob("*.json"):
        path.write_text(path.read_text().replace(f"{folder}/", ""))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as no_models:
        os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": no_models}  # `auto` then tries no encoder.
        with contextlib.chdir(scratch):
            write_sample(Path(scratch).resolve())
        pack(Path(scratch), f"version{FORMAT_VERSION}_carved")
