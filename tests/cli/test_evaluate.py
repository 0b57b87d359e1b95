import json

import pytest

from mtl_jax.cli import main
from mtl_jax.data.synthetic import load_synthetic
from tests.runs.helpers import copy_of, every_kind, results, trained, usual


def scores(capsys, *arguments):
    capsys.readouterr()
    assert main(["evaluate", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("config", [usual(), every_kind()], ids=["classes", "other kinds"])
def test_it_gives_what_results_json_holds(capsys, config):
    folder = trained(config)
    assert scores(capsys, folder) == {split: results(folder)[split] for split in ("dev", "test")}


def test_one_task_and_split(capsys):
    folder = trained(usual())
    recorded = results(folder)
    assert scores(capsys, folder, "--split", "dev", "--task", "books") == {
        "dev": {"books": recorded["dev"]["books"]}
    }


def test_a_file_of_the_test_rows_scores_as_the_test_split(capsys, tmp_path):
    folder, test, file = trained(usual()), load_synthetic("books").splits["test"], tmp_path / "rows.tsv"
    file.write_text(
        "text\tlabel\n" + "".join(f"{t}\t{y}\n" for t, y in zip(test.texts, test.labels, strict=True))
    )
    assert scores(capsys, folder, "--task", "books", "--file", file) == {
        "file": {"books": results(folder)["test"]["books"]},
        "seen_rows": {"books": 0},
    }


def test_a_run_whose_data_are_gone_or_changed_says_so(capsys, tmp_path):
    path = copy_of(usual(), tmp_path) / "config.json"
    config = json.loads(path.read_text())
    config["tasks"]["books"]["dataset"] = "synthetic/kitchen"
    path.write_text(json.dumps(config))
    assert main(["evaluate", str(path.parent)]) == 0
    assert "rows of books have changed" in capsys.readouterr().err
    config["tasks"]["books"] |= {"dataset": None, "path": str(tmp_path / "gone.csv")}
    path.write_text(json.dumps(config))
    assert main(["evaluate", str(path.parent)]) == 2
    assert "--file FILE" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "said"), [("--file a.csv", "error: a.csv does not exist"), ("--task book", "Did you mean")]
)
def test_mistakes(capsys, flags, said):
    assert main(["evaluate", str(trained(usual())), *flags.split()]) == 2
    assert said in capsys.readouterr().err
