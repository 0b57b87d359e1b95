import zipfile

import pytest

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.config import Config, TaskConfig
from mtl_jax.errors import UserError
from mtl_jax.evaluation.glue_submission import write_submission

PAIR = "sentence1\tsentence2"
# By name in the zip: the test file, its text columns, and the first text of each row.
FILES = {
    "CoLA": ("CoLA/test", "sentence", ["1", "0"]),
    "SST-2": ("SST-2/test", "sentence", ["0", "1"]),
    "MRPC": ("MRPC/test", "#1 String\t#2 String", ["1", "1"]),
    "STS-B": ("STS-B/test", PAIR, ["-0.4", "2.71828", "5.2"]),
    "QQP": ("QQP/test", "question1\tquestion2", ["0", "0"]),
    "MNLI-m": ("MNLI/test_matched", PAIR, ["neutral", "entailment"]),
    "MNLI-mm": ("MNLI/test_mismatched", PAIR, ["contradiction", "neutral"]),
    "QNLI": ("QNLI/test", "question\tsentence", ["not_entailment", "entailment"]),
    "RTE": ("RTE/test", PAIR, ["entailment", "not_entailment"]),
    "WNLI": ("WNLI/test", PAIR, ["0", "1", "0"]),
    "AX": ("diagnostic/diagnostic", PAIR, ["entailment", "contradiction"]),
}
TASKS = ["cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte", "wnli"]


class Parrot:
    """Answers with each row's first text."""

    def __init__(self, names):
        self.config = Config(tasks={f"my {name}": TaskConfig(dataset=f"glue/{name}") for name in names})

    def predict(self, task, inputs):
        assert all(isinstance(row, str if task in ("my cola", "my sst2") else tuple) for row in inputs)
        texts = [row if isinstance(row, str) else row[0] for row in inputs]
        return [{"score": float(text)} if task == "my stsb" else {"label": text} for text in texts]


@pytest.fixture(autouse=True)
def glue(tmp_path, monkeypatch):
    monkeypatch.setenv("MTL_JAX_DATA", str(tmp_path))
    monkeypatch.setenv("MTL_JAX_OFFLINE", "1")
    for stem, columns, texts in FILES.values():
        # The second texts are a bare quote and then empty: neither may cost a row.
        seconds = ['\t"so', "\t", "\t"] if "\t" in columns else [""] * 3
        rows = "".join(f"{index}\t{text}{seconds[index]}\n" for index, text in enumerate(texts))
        path = tmp_path / "glue_data" / f"{stem}.tsv"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"index\t{columns}\n{rows}")
    return tmp_path / "glue_data"


def test_all_eleven_files(tmp_path, caplog):
    assert not write_submission(Parrot(TASKS), tmp_path / "new/out.zip").missing
    expected = {name: texts for name, (_, _, texts) in FILES.items()} | {"STS-B": ["0.000", "2.718", "5.000"]}
    with zipfile.ZipFile(tmp_path / "new/out.zip") as archive:
        assert archive.namelist() == [f"{name}.tsv" for name in FILES]
        for name, answers in expected.items():
            rows = [f"{index}\t{answer}" for index, answer in enumerate(answers)]
            assert archive.read(f"{name}.tsv").decode().split("\n") == ["index\tprediction", *rows, ""]
    assert "has 2 rows, and the server expects 1063" in caplog.text


def test_the_command_names_each_missing_file_and_why(tmp_path, glue, monkeypatch, capsys):
    (glue / "MNLI/test_mismatched.tsv").unlink()
    (glue / "CoLA/test.tsv").write_text("index\tsentence\n0\tacceptable\n")
    monkeypatch.setitem(vars(mtl_jax), "load", lambda run, modules: Parrot(TASKS[:-2]))
    assert main(["glue-submit", "run", "--out", str(tmp_path / "out.zip")]) == 0
    out, err = capsys.readouterr()
    assert "Wrote 7 of 11 files" in out
    assert "WNLI.tsv is missing. The run has no task with dataset=glue/wnli" in err
    assert "CoLA.tsv is missing. The model predicts 'acceptable'" in err
    assert "glue_data/MNLI/test_mismatched.tsv" in err
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        assert len(archive.namelist()) == 7


def test_rte_answers_wnli_for_a_run_without_that_task(tmp_path, glue):
    (glue / "WNLI/test.tsv").write_text(
        "index\tsentence1\tsentence2\n0\tentailment\ta\n1\tnot_entailment\ta\n"
    )
    assert not write_submission(Parrot(TASKS[:-1]), tmp_path / "out.zip").missing
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        assert archive.read("WNLI.tsv") == b"index\tprediction\n0\t1\n1\t0\n"


def test_nothing_to_write_leaves_the_old_zip(tmp_path, glue):
    out = tmp_path / "out/out.zip"
    write_submission(Parrot(["rte"]), out)
    before = out.read_bytes()
    for name in ("RTE", "WNLI"):
        (glue / name / "test.tsv").unlink()
    with pytest.raises(UserError, match="No file could be made"):
        write_submission(Parrot(["rte"]), out)
    with pytest.raises(UserError, match="no task whose"):
        write_submission(Parrot([]), out)
    assert (list(out.parent.iterdir()), out.read_bytes()) == ([out], before)


@pytest.mark.parametrize("out", ["CoLA", "CoLA/test.tsv/out.zip"])
def test_a_place_that_cannot_be_written(glue, out):
    with pytest.raises(UserError, match="--out"):
        write_submission(Parrot(["rte"]), glue / out)
