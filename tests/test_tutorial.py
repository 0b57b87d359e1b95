"""Follows the tutorial as its reader would, and holds the output against what the page shows."""

import json
import os
import re
import shutil
import subprocess
import sys

import openpyxl
import pytest

from mtl_jax.configs._shared import MINILM
from mtl_jax.data.hub import model_folder
from mtl_jax.errors import UserError
from tests.test_docs import PAGES, commands

PAGE = PAGES["start/tutorial.md"].read_text()
_ONLY_FOR_TESTS = ("XLA_FLAGS", "JAX_NUM_CPU_DEVICES", "JAX_NUMPY_RANK_PROMOTION")


def _tables(text):
    """Each line's words, without the figures and verdicts that vary between machines, up to the advice."""
    lines = re.sub(r"[-+]?\d[\d.,]*|noise|better|worse", "", text.partition("\nUse ")[0]).splitlines()
    return [line.split() for line in lines if line.strip()]


@pytest.mark.long
def test_the_tutorial_gives_what_it_shows(real_data, real_hub, tmp_path):
    try:
        model_folder(MINILM)
    except UserError as error:
        pytest.skip(str(error))
    shutil.copytree(real_data / "uci_sentiment_sentences", tmp_path, dirs_exist_ok=True)
    (tmp_path / "new.csv").write_text(*re.findall(r"```csv\n(.*?)```", PAGE, re.DOTALL))
    environment = {name: value for name, value in os.environ.items() if name not in _ONLY_FOR_TESTS}
    environment["JAX_NUM_CPU_DEVICES"] = "1"  # Other tests run beside this one.

    def run(words):
        words = [*words, "--seeds", "3"] if words[0] == "compare" else words  # Enough for the gain's size.
        line = [sys.executable, "-m", "mtl_jax", *words]
        done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    inspected, compared, _, _ = map(run, commands("start/tutorial.md"))
    layout, verdict = re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)
    assert inspected.startswith(layout)
    assert _tables(compared) == _tables(verdict)
    gains = json.loads((tmp_path / "runs/sharing/summary.json").read_text())["methods"]["hard"]["tasks"]
    assert gains["restaurants"]["gain"] > 0.08
    # On a busy machine, the minute may suffice only for TF-IDF.
    assert json.loads((tmp_path / "runs/best/results.json").read_text())["test"]["films"]["accuracy"] > 0.75

    header, _, *rows = (line.strip("| ").split(" | ") for line in PAGE.splitlines() if line.startswith("|"))
    names, *answered = openpyxl.load_workbook(tmp_path / "answered.xlsx").active.values
    assert list(names) == header
    assert [list(row[:2]) for row in answered] == [row[:2] for row in rows]
    for row, shown, own_task in zip(answered, rows, (2, 4, 6), strict=True):
        assert row[own_task] == shown[own_task]
