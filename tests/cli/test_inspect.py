import json
import subprocess
import sys

import pytest

from mtl_jax.cli import main

ROWS = "".join(f"{at};text number {at};{at % 2};{at},5\n" for at in range(20))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "train.csv").write_text(f"id;review;sentiment;score\n{ROWS}20;not \x1b[1m labelled;;\n")
    return tmp_path / "train.csv"


def inspect(capsys, *words):
    assert main(["inspect", *map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_file_as_json(path, capsys):
    found = inspect(capsys, path)
    assert (found["rows"], found["kind"], found["labels"]) == (20, "classification", {"0": 10, "1": 10})
    assert (found["text_columns"], found["label_columns"]) == (["review"], ["sentiment", "score"])
    assert (found["separator"], found["decimal"], found["header"]) == (";", "comma", True)
    assert found["skipped"] == [{"line": 22, "reason": "no label"}]
    assert found["tasks"]["score"]["scores"] == {"min": 0.5, "mean": 10, "max": 19.5}
    assert found["lengths"] == {"min": 3, "median": 3, "p95": 3, "max": 3, "total": 60}
    assert found["examples"][1] == {
        "text": "text number 1",
        "label": "1",
        "labels": {"sentiment": "1", "score": 1.5},
    }


def test_flags_override_the_guesses(path, capsys):
    found = inspect(capsys, path, "--text", "review", "--text", "id", "--label", "3", "--kind", "regression")
    assert (found["pair"], found["label_columns"], found["kind"]) == (True, ["sentiment"], "regression")


def test_control_characters_do_not_reach_the_terminal(path, capsys):
    assert main(["inspect", str(path), "--text", "id", "--label", "review"]) == 0
    out = capsys.readouterr().out
    assert "not \\x1b[1m labelled: 1 (5%)" in out
    assert "\x1b" not in out


def test_a_folder_shows_overlaps_and_unseen_labels(path, capsys):
    (path.parent / "test.csv").write_text("review,sentiment\nText  number 3,1\nsomething else,2\n")
    (path.parent / "dev.csv").write_text("review,sentiment\nyet more text,1\n")
    test = inspect(capsys, path.parent, "--label", "sentiment")["tasks"]["data"]["splits"]["test"]
    assert (test["rows_in_train"], test["unseen_labels"], test["carved"]) == (1, ["2"], False)
    assert main(["inspect", "--task", f"a={path.parent}", "--set", "tasks.a.label=sentiment"]) == 0
    assert "rows that also occur in training data: 1 in a" in capsys.readouterr().out


def test_vector_coverage(path, capsys):
    (path.parent / "vectors.txt").write_text("text 1 0 1\nother 0 1 1\n")
    found = inspect(capsys, path, "--vectors", path.parent / "vectors.txt")
    assert found["vector_coverage"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Name a file"),
        (["absent.csv"], "does not exist"),
        (["a.csv", "--encoding", "klingon"], "not a text encoding"),
        (["a.csv", "--separator", "::"], "one character"),
        (["config.py", "--label", "a"], "--set tasks.NAME"),
    ],
)
def test_mistakes_exit_with_status_2(capsys, words, message):
    assert main(["inspect", *words]) == 2
    assert message in capsys.readouterr().err


def test_inspecting_a_file_imports_nothing_heavy(path):
    script = (
        "import sys; from mtl_jax.cli import main; main(['inspect', sys.argv[1]]);"
        "sys.exit(sorted({'jax', 'numpy', 'pyarrow', 'openpyxl'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
