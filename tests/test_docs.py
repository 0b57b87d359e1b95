"""The manual's links, commands and examples."""

import csv
import importlib
import json
import operator
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import mtl_jax
from mtl_jax.cli import command_parser, main
from mtl_jax.cli.options import config_from
from mtl_jax.config import Config, override
from mtl_jax.data.synthetic import load_synthetic
from mtl_jax.errors import UserError
from mtl_jax.experiment.checks import check_config
from mtl_jax.methods import METHODS
from tests.tiny import tiny_config
from tools.reference import __main__ as reference
from tools.reference.api import STABLE
from tools.reference.commands import VARIABLES

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
PAGES = {
    path.relative_to(ROOT).as_posix().removeprefix("docs/"): path
    for path in [*ROOT.glob("*.md"), *sorted((ROOT / "docs").rglob("*.md"))]
}


def examples(page):
    return re.findall(r"```python\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def commands(page):
    text = PAGES[page].read_text().replace("\\\n", " ")
    lines = re.findall(r"^ *(?:\.venv/bin/)?mtl-jax (.*?)(?: > \S+)?$", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def run_example(name):
    with jax.numpy_rank_promotion("allow"):
        return runpy.run_path(str(EXAMPLES / name))


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_reference_is_current(name):
    assert (reference.FOLDER / name).read_text() == reference.PAGES[name](), "Run python -m tools.reference"


def test_the_reference_has_every_variable_and_every_name_of_the_package():
    source = "".join(path.read_text() for folder in ("mtl_jax", "launch") for path in _source_files(folder))
    assert set(re.findall(r"MTL_JAX_\w+", source)) == {name for name in VARIABLES if "MTL_JAX" in name}
    listed = STABLE["Training and answering"]["mtl_jax"].split()
    assert {entry.partition(":")[0] for entry in listed} == set(mtl_jax.__all__)


def _source_files(folder):
    return [path for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".sh", ".sbatch")]


def test_the_written_pages_stay_short():
    written = [path for name, path in PAGES.items() if not name.startswith("reference/")]
    assert sum(len(path.read_text().split()) for path in written) < 25_000


def test_each_method_takes_the_encoders_that_the_table_says(tiny_bert):
    rows = re.findall(r"^\| (.*?) \| .* \| (.*) \|$", PAGES["start/concepts.md"].read_text(), re.MULTILINE)
    encoders = {name: said for names, said in rows for name in re.findall(r"`([\w-]+)`", names)}
    assert encoders.keys() == {*METHODS, "ABCDE"}
    for method, said in encoders.items():
        config = Config(method=method, tasks=tiny_config().tasks)
        try:
            check_config(override(config, {"model.pretrained": str(tiny_bert)}))
            taken = True
        except UserError:
            taken = False
        assert taken == (said in ("Any", "Pretrained only", "BiLSTM or pretrained")), method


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
        parser = command_parser(name)
        arguments = (parser.parse_args if name == "launch" else parser.parse_intermixed_args)(words)
        if name in ("auto", "train", "compare", "group"):
            assert config_from(arguments).tasks


def test_the_example_config_is_valid():
    names = {}
    exec(*examples("start/concepts.md"), names)
    assert isinstance(names["get_config"](), Config)


@pytest.mark.long
def test_the_python_guide_and_the_notebook_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cells = json.loads((EXAMPLES / "sharing.ipynb").read_text())["cells"]
    names = {}
    for code in [
        *examples("guides/python.md"),
        *("".join(c["source"]) for c in cells if c["cell_type"] == "code"),
    ]:
        exec(code, names)
    assert names["results"]["test"]["books"]["accuracy"] > 0.7
    assert names["answers"][0]["books"]["label"] == "positive"


@pytest.mark.long
def test_a_trained_module_opens_in_flax_nnx_and_orbax(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_example("trained_module.py")
    np.testing.assert_array_equal(names["bridged"], names["logits"])
    np.testing.assert_array_equal(
        names["restored"].params["embedding"], names["model"].variables["params"]["embedding"]
    )


@pytest.mark.long
def test_both_models_learn_in_a_plain_loop():
    assert min(run_example("own_loop.py")["accuracies"]) > 0.9


@pytest.mark.long
def test_htans_layers_find_the_tasks_that_are_alike():
    distances = np.asarray(run_example("htan_layers.py")["distances"])
    assert 10 * distances[0, 1] < min(distances[0, 2], distances[1, 2])


@pytest.mark.long
def test_the_extensions_train_and_predict(tmp_path, monkeypatch):
    """In processes of their own, since other tests register some of the same names."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLES / "extensions.py", tmp_path)
    for file, name in (("ratings.csv", "books"), ("topics.csv", "kitchen")):
        rows = load_synthetic(name).splits["train"]
        with open(file, "w") as table:
            csv.writer(table).writerows([("text", "label"), *zip(rows.texts, rows.labels, strict=True)])

    def run(words, *keys):
        line = [sys.executable, "-m", "mtl_jax", *words, *(f"--set={key}" for key in keys)]
        done = subprocess.run(line, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    train, predict = commands("guides/extending.md")
    small = ["model.vectors=none", "model.hidden_size=16", "data.buckets=1", "train.perturbation=0"]
    run([*train, "--devices=1"], *small, "train.epochs=10", "train.trackers=[]")
    assert json.loads(Path("runs/mine/results.json").read_text())["test"]["topic"]["balanced_accuracy"] > 0.8
    assert '"probabilities"' in run(predict)
    others = ["modules=extensions.py", "method=squashed", "train.balancer=unit_norm", "train.max_steps=2"]
    run(
        ["train", "--task=a=ratings.csv", "--task=b=topics.csv", "--workdir=squashed", "--devices=1"],
        *small,
        *others,
    )
    assert "squash" in "".join(
        path.read_text() for path in Path("squashed").glob("checkpoints/2/params/_METADATA")
    )


def test_each_equation_is_where_the_page_says():
    places = re.findall(r"`([\w/]+)\.py`: `([\w.]+)`", PAGES["architecture.md"].read_text())
    assert len(places) == 18
    for file, name in places:
        assert callable(
            operator.attrgetter(name)(importlib.import_module(f"mtl_jax.{file.replace('/', '.')}"))
        )


@pytest.mark.long
def test_a_dataframe_with_gaps_gives_predictions_and_a_run(tmp_path, monkeypatch):
    pytest.importorskip("pandas")
    monkeypatch.chdir(tmp_path)
    names = run_example("dataframe.py")
    assert names["answers"].to_dict("list") == {"topic": ["kitchen", "books"], "mood": ["happy", "sad"]}
    assert main(["predict", "runs/table", "--text", "our poem was great"]) == 0
