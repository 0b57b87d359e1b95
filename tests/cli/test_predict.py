import io
import json

import pytest

import mtl_jax
from mtl_jax.cli import main
from tests.runs.helpers import every_kind, trained, usual

TEXTS = ["a gripping read", "", "the plot is not very good at all", "dull"]


def predict(capsys, folder, *arguments):
    capsys.readouterr()
    assert main(["predict", str(folder), *map(str, arguments)]) == 0
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_every_source_gives_one_line_per_row_in_order(capsys, tmp_path, monkeypatch):
    folder = trained(usual())
    wanted = mtl_jax.load(folder).predict("books", TEXTS)
    assert len({str(row) for row in wanted}) == len(TEXTS)
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    assert predict(capsys, folder, "--task", "books", tmp_path / "texts.txt") == wanted
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(TEXTS)))
    assert predict(capsys, folder, "-", "--task", "books") == wanted
    assert predict(capsys, folder, "--task", "books", "--text", TEXTS[0]) == wanted[:1]


def test_kept_columns_stay_text_and_hide_nothing(capsys, tmp_path):
    file = tmp_path / "rows.csv"
    file.write_text('id,text,label,input_label\n007,"dull, very dull",mine,other\n008,a gripping read,=1,x\n')
    flags = ["--keep", "id", "--keep", "label", "--keep", "input_label"]
    first, second = predict(capsys, trained(usual()), "--task", "books", file, *flags)
    assert (first["id"], first["input_input_label"], first["input_label"]) == ("007", "mine", "other")
    assert second["label"] in ("positive", "negative")


def test_a_terminal_gets_each_answer_before_the_next_line_is_read(capsys, monkeypatch):
    folder, seen = trained(usual()), []

    class Terminal:
        def isatty(self):
            return True

        def __iter__(self):
            for text in TEXTS:
                yield text
                seen.append(capsys.readouterr().out.count("\n"))

    monkeypatch.setattr("sys.stdin", Terminal())
    predict(capsys, folder, "-", "--task", "books")
    assert seen == [1] * len(TEXTS)


def test_each_kind_has_its_own_keys(capsys):
    folder = trained(every_kind())
    (pair,) = predict(capsys, folder, "--task", "agreement", "--text", "good", "--text", "dull")
    assert list(pair["probabilities"]) == ["agree", "disagree"]
    assert list(predict(capsys, folder, "--task", "stars", "--text", "good")[0]) == ["score"]
    (tagged,) = predict(capsys, folder, "--task", "brands", "--text", "It isn't good.")
    assert (tagged["words"], len(tagged["tags"])) == (["It", "is", "n't", "good", "."], 5)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--task stars", "either a FILE"),
        ("--task stars rows.csv --text a", "either a FILE"),
        ("--task stars --text a --keep id", "--keep goes with a FILE"),
        ("--task star --text a", "Did you mean 'stars'"),
        ("--task agreement --text a", "two texts"),
        ("--task stars missing.csv", "missing.csv"),
        ("--task stars rows.csv --keep idd", "idd"),
        ("--task agreement lines.txt", "line 2"),
    ],
)
def test_mistakes(capsys, tmp_path, monkeypatch, flags, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text("id,text\n1,a dull book\n")
    (tmp_path / "lines.txt").write_text("good\tdull\nalone\n")
    assert main(["predict", str(trained(every_kind())), *flags.split()]) == 2
    assert said in capsys.readouterr().err


def test_a_folder_that_is_no_run(capsys, tmp_path):
    assert main(["predict", str(tmp_path / "nothing"), "--task", "a", "--text", "b"]) == 2
    assert "not a run or an export" in capsys.readouterr().err
