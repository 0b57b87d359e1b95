import dataclasses
import io
import json

import pytest

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.runs.folder import Folder
from tests.runs.helpers import copy_of, every_kind, trained, usual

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
        ("--task agreement --task stars lines.txt", "either one text or a pair"),
        ("--text a --top-k 0", "from 1 up"),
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
    (tmp_path / "study.json").write_text("{}")
    assert main(["predict", str(tmp_path), "--text", "b"]) == 2
    assert "is a study. Name one of its subfolders" in capsys.readouterr().err


def test_several_tasks_or_none_give_a_line_by_task(capsys, tmp_path):
    folder, file = trained(usual()), tmp_path / "texts.txt"
    file.write_text("\n".join(TEXTS))
    lines = predict(capsys, folder, file)
    assert lines == mtl_jax.load(folder).predict_all(TEXTS)
    turned = predict(capsys, folder, file, "--task", "kitchen", "--task", "books")
    assert (turned, list(turned[0])) == (lines, ["kitchen", "books"])
    (best,) = predict(capsys, folder, "--task", "books", "--text", TEXTS[0], "--top-k", 1)
    assert list(best["probabilities"]) == [best["label"]]


def test_by_default_the_tasks_are_those_that_the_input_fits(capsys, tmp_path):
    folder = trained(every_kind())
    (tmp_path / "single.csv").write_text("id,text\na17,the plot is dull\nb3,a good book\n")
    (tmp_path / "pairs.csv").write_text("sentence1,sentence2\nthe plot is dull,a good book\n")
    for flags, tasks, left_out in (
        (["--text", "good"], ["stars", "brands"], "agreement"),
        (["--text", "good", "--text", "dull"], ["agreement"], "stars, brands"),
        ([tmp_path / "single.csv"], ["stars", "brands"], "agreement"),
        ([tmp_path / "pairs.csv"], ["agreement"], "stars, brands"),
    ):
        assert main(["predict", str(folder), *map(str, flags)]) == 0
        out, err = capsys.readouterr()
        assert list(json.loads(out.splitlines()[0])) == tasks
        assert f"Left out {left_out}," in err


def test_each_task_reads_the_column_that_it_was_trained_on(capsys, tmp_path):
    folder = Folder(copy_of(usual(), tmp_path))
    columns = {"books": ("title",), "kitchen": ("body",)}
    folder.write_tasks(
        {n: dataclasses.replace(t, text_columns=columns[n]) for n, t in folder.tasks().items()}
    )
    (tmp_path / "rows.csv").write_text("body,title\nthe pan is dull,a gripping read\n")
    model = mtl_jax.load(tmp_path / "run")
    assert predict(capsys, tmp_path / "run", tmp_path / "rows.csv") == [
        {
            "books": model.predict("books", ["a gripping read"])[0],
            "kitchen": model.predict("kitchen", ["the pan is dull"])[0],
        }
    ]


def test_text_is_written_as_it_is_in_any_locale(monkeypatch):
    monkeypatch.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["predict", str(trained(every_kind())), "--task", "brands", "--text", "Zürich \udcff"]) == 0
    assert '["Zürich", "\\udcff"]' in out.buffer.getvalue().decode()


def test_a_long_file_gets_a_bar_with_its_total(capsys, tmp_path, monkeypatch):
    (tmp_path / "texts.txt").write_text("a dull book\n" * 600)
    folder = trained(usual())
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert main(["predict", str(folder), str(tmp_path / "texts.txt")]) == 0
    out, err = capsys.readouterr()
    assert (out.count("\n"), "/600" in err) == (600, True)
