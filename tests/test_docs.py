"""The manual's links, commands and examples."""

import argparse
import csv
import importlib
import json
import operator
import re
import shlex
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.cli.options import config_from
from mtl_jax.config import Config
from mtl_jax.data.synthetic import load_synthetic
from tests import config_table

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def examples(page):
    return re.findall(r"```python\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def commands(page):
    text = PAGES[page].read_text().replace("\\\n", " ")
    lines = re.findall(r"^ *(?:\.venv/bin/)?mtl-jax (.*?)(?: > \S+)?$", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def test_the_table_of_keys_is_current():
    assert config_table.PAGE.read_text() == config_table.page(), "Run python -m tests.config_table"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", PAGES[page].read_text(), flags=re.DOTALL)
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_commands_name_real_flags_and_keys(page):
    """They are parsed, and not run."""
    for name, *words in commands(page):
        parser = argparse.ArgumentParser(allow_abbrev=False)
        importlib.import_module(f"mtl_jax.cli.{name.replace('-', '_')}").add_arguments(parser)
        arguments = (parser.parse_args if name == "launch" else parser.parse_intermixed_args)(words)
        if name in ("auto", "train", "compare"):
            assert config_from(arguments).tasks


@pytest.mark.parametrize("page", ["config.md", "data.md"])
def test_example_configs_are_valid(page):
    (example,) = examples(page)
    names = {}
    exec(example, names)
    assert isinstance(names["get_config"](), Config)


@pytest.mark.long
@pytest.mark.parametrize("page", ["balancers.md", "htan.md", "python.md", "runs.md", "studies.md"])
def test_examples_run(page, real_hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page == "runs.md":
        assert main(["train", "quickstart", "--workdir", "run", "--set", "method=hard"]) == 0
        assert main(["export", "run", "--out", "exported"]) == 0
    assert examples(page)
    for example in examples(page):
        done = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.long
def test_the_example_mechanism_trains_and_predicts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("squashed.py").write_text(*examples("mechanisms.md"))
    train, predict = commands("mechanisms.md")[-2:]
    assert main([*train, "--set", "train.epochs=1", "--devices", "1"]) == 0
    assert "squash" in mtl_jax.load("runs/squashed", ["squashed.py"]).variables["params"]["tasks"]["books"]
    assert main(predict) == 0
    assert '"probabilities"' in capsys.readouterr().out


@pytest.mark.long
def test_the_five_additions_train_together_and_predict(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("\n".join(examples("architecture.md")))
    for file, name in (("ratings.csv", "books"), ("topics.csv", "kitchen")):
        rows = load_synthetic(name).splits["train"]
        with open(file, "w") as table:
            csv.writer(table).writerows([("text", "label"), *zip(rows.texts, rows.labels, strict=True)])
    train, predict = commands("architecture.md")[:2]
    small = ["model.vectors=none", "model.hidden_size=16", "data.buckets=1", "train.perturbation=0"]
    assert main([*train, "--devices", "1", *(word for key in small for word in ("--set", key))]) == 0
    assert json.loads(Path("runs/mine/results.json").read_text())["test"]["topic"]["balanced_accuracy"] > 0.8
    assert main(predict) == 0
    assert '"probabilities"' in capsys.readouterr().out


def test_each_equation_is_where_the_page_says():
    places = re.findall(r"`([\w/]+)\.py`: `([\w.]+)`", PAGES["architecture.md"].read_text())
    assert len(places) == 18
    for file, name in places:
        assert callable(
            operator.attrgetter(name)(importlib.import_module(f"mtl_jax.{file.replace('/', '.')}"))
        )


def test_a_dataframe_with_gaps_gives_predictions_and_a_run(tmp_path, monkeypatch):
    pytest.importorskip("pandas")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(examples("python.md")[1], names)
    assert names["answers"].to_dict("list") == {"topic": ["kitchen", "books"], "mood": ["happy", "sad"]}
    assert main(["predict", "runs/table", "--text", "our poem was great"]) == 0


@pytest.mark.long
def test_both_models_learn_in_a_plain_loop_and_a_runs_module_applies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, _, _, _, loop, module, _ = examples("python.md")
    names = {}
    with jax.numpy_rank_promotion("allow"):
        exec(first + loop + module, names)
    assert min(names["accuracies"]) > 0.9
    assert names["logits"].shape == (2, 2)
