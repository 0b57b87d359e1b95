"""Files that version 0.1 read in another way. The digests are those of the training rows that it found."""

import json

import pyarrow
import pyarrow.parquet
import pytest

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.data.corpus import Corpus
from mtl_jax.experiment.resume import config_differences
from mtl_jax.runs.migrations.data import read_again
from mtl_jax.study import compare
from tests.tiny import TINY

TEXTS = [f"the café number {at} is {['fine', 'poor'][at % 2]}" for at in range(40)]
NUMBERS = {"label_names": False}


@pytest.fixture
def folder(tmp_path):
    about = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["pos", "neg"]}}}}
    table = pyarrow.table({"text": TEXTS, "label": [0, 1] * 20}, metadata={"huggingface": json.dumps(about)})
    pyarrow.parquet.write_table(table, tmp_path / "names.parquet")
    for name, labels in {"marks": "01?", "joined": ["a", "b", "a#b"], "stray": "01"}.items():
        rows = "".join(f"{text},{labels[at % len(labels)]}\n" for at, text in enumerate(TEXTS))
        last = b"na\xefve plot,1\n" * (name == "stray")
        (tmp_path / f"{name}.csv").write_bytes(f"text,label\n{rows}".encode() + last)
    return tmp_path


def config_of(path, **settings):
    return override(
        Config(tasks={"a": TaskConfig(path=str(path), **settings)}),
        TINY | {"method": "hard", "data.split_version": 1},
    )


@pytest.mark.parametrize(
    ("name", "then", "digest"),
    [
        ("names.parquet", NUMBERS, "ee620eb41336aeb3"),
        ("marks.csv", {"missing": ""}, "626f3a41ffc74099"),
        ("joined.csv", {"kind": "classification"}, "8a86a817db3a1050"),
        ("stray.csv", {"encoding": "utf-8:windows-1252"}, "c863a345cb6da8b1"),
    ],
)
def test_a_run_gets_the_rows_that_it_began_with(folder, name, then, digest):
    old, config = Corpus.load(config_of(folder / name, **then)), config_of(folder / name)
    assert old.fingerprints["a"]["train"].startswith(digest)
    assert Corpus.load(config).fingerprints != old.fingerprints
    assert read_again(config, old.fingerprints, old.tasks.values())[0].data == old.data


def test_data_that_really_changed_are_read_as_today(folder):
    config = config_of(folder / "names.parquet")
    corpus, used = read_again(config, {"a": {"train": "other"}})
    assert (corpus.tasks["a"].labels, used) == (("neg", "pos"), config)
    assert not config_differences(config, config_of(folder / "names.parquet", **NUMBERS))


@pytest.mark.long
def test_a_run_and_a_study_on_numbers_go_on(folder, capsys):
    path, run = folder / "names.parquet", folder / "run"
    mtl_jax.train(override(config_of(path, **NUMBERS), {"train.max_steps": 2}), run, devices=1)
    results = mtl_jax.train(override(config_of(path), {"train.max_steps": 4}), run, devices=1)
    assert (results["train"]["resumed_from"], mtl_jax.load(run).task("a").labels) == (2, ("0", "1"))
    capsys.readouterr()
    assert main(["evaluate", str(run), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["test"] == results["test"]
    for seeds, settings in ((1, NUMBERS), (2, {})):
        summary = compare(
            config_of(path, **settings),
            folder / "study",
            methods=["hard"],
            seeds=seeds,
            devices=1,
            gradients=False,
        )
    assert not summary["unfinished"]
