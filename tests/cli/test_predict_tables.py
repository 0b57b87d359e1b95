"""`predict --out`. Each file is read back by another library than the one that wrote it."""

import datetime
import decimal
import json
import zipfile

import fastparquet
import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from python_calamine import CalamineWorkbook

from mtl_jax.cli import main
from mtl_jax.cli.annotation_tools import doccano_lines, label_studio_lines
from mtl_jax.cli.answer_files import write_lines
from mtl_jax.config import TaskConfig
from mtl_jax.data.files import read_unlabelled
from mtl_jax.data.files.inputs import open_inputs
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.writing import WRITERS, write_parquet, write_xlsx
from mtl_jax.errors import UserError
from mtl_jax.tasks import Task
from tests.cli.test_predict import predict
from tests.data.files.invented import CASES
from tests.runs.helpers import every_kind, trained, usual

pytestmark = pytest.mark.filterwarnings("ignore:The .future.infer_string")  # From fastparquet.

ROWS = pandas.DataFrame(
    {
        "id": ["007", "1e5", "12345678901234567890", "-3.5"],
        "text": ["a gripping read, naïve 日本", '=HYPERLINK("x") is dull', 'two\nlines, "quoted"', "#N/A"],
        "books": ["mine", "_x0041_", "bell\x07", "tab\there"],
    }
)


def read_back(path):
    """Every cell as text."""
    if path.suffix == ".xlsx":
        header, *rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python()
        return pandas.DataFrame(rows, columns=header).astype(str)
    if path.suffix == ".parquet":
        return fastparquet.ParquetFile(str(path)).to_pandas().astype(object).fillna("").astype(str)
    return pandas.read_csv(path, sep="\t" if path.suffix == ".tsv" else ",", dtype=str, na_filter=False)


@pytest.fixture
def rows(tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet"])
def test_a_table_has_the_inputs_columns_and_the_answers_of_the_json_lines(capsys, rows, suffix):
    run, out = trained(usual()), rows.with_name("out" + suffix)
    lines = predict(capsys, run, rows, "--confidence")
    assert predict(capsys, run, rows, "--out", out) == []
    table, wanted = read_back(out), ROWS.rename(columns={"books": "input_books"})
    assert list(table) == [*wanted, "books", "books_confidence", "kitchen", "kitchen_confidence"]
    if suffix in (".csv", ".tsv"):
        wanted.loc[1, "text"] = "'" + wanted.loc[1, "text"]
    assert table[list(wanted)].to_dict() == wanted.to_dict()
    for task in ("books", "kitchen"):
        assert table[task].tolist() == [line[task]["label"] for line in lines]
        assert list(map(float, table[f"{task}_confidence"])) == [line[task]["confidence"] for line in lines]


def test_json_lines_in_a_file_are_those_of_standard_output(capsys, rows):
    out, flags = rows.with_name("out.jsonl"), ["--keep", "id", "--keep", "text", "--keep", "books"]
    lines = predict(capsys, trained(usual()), rows, *flags)
    predict(capsys, trained(usual()), rows, *flags, "--out", out)
    assert pandas.read_json(out, lines=True, dtype=False, precise_float=True).to_dict("records") == lines
    assert list(lines[0]) == ["id", "text", "input_books", "books", "kitchen"]
    assert "naïve 日本" in out.read_text("utf-8")


def test_no_cell_is_a_formula_and_a_changed_one_is_named(capsys, rows):
    assert main(["predict", str(trained(usual())), str(rows), "--out", str(rows.with_name("out.csv"))]) == 0
    assert "out.csv, row 3: a text that a spreadsheet would take for a formula" in capsys.readouterr().err
    predict(capsys, trained(usual()), rows, "--out", rows.with_name("out.xlsx"))
    sheet = zipfile.ZipFile(rows.with_name("out.xlsx")).read("xl/worksheets/sheet1.xml")
    assert b"HYPERLINK" in sheet
    assert b"<f>" not in sheet
    assert b't="e"' not in sheet


def test_scores_and_spans_fill_their_columns(capsys, rows):
    run, out = trained(every_kind()), rows.with_name("out.parquet")
    lines = predict(capsys, run, rows, "--confidence")
    predict(capsys, run, rows, "--out", out, "--keep", "id")
    table = pyarrow.parquet.read_table(out).to_pydict()
    assert list(table) == ["id", "stars", "stars_confidence", "brands", "brands_confidence"]
    assert table["stars"] == [line["stars"]["score"] for line in lines]
    assert table["stars_confidence"] == [None] * 4
    assert list(map(json.loads, table["brands"])) == [line["brands"]["spans"] for line in lines]
    assert all(0 < confidence < 1 for confidence in table["brands_confidence"])


def test_the_runners_up_get_columns(capsys, rows):
    ROWS.assign(text=["the kettle is good", "the kettle is flimsy"] * 2).to_csv(rows, index=False)
    predict(
        capsys, trained(usual()), rows, "--task", "kitchen", "--top-k", 5, "--out", rows.with_name("o.csv")
    )
    table = pandas.read_csv(rows.with_name("o.csv"))
    assert list(table)[3:] == ["kitchen", "kitchen_confidence", "kitchen_2", "kitchen_2_confidence"]
    assert (table["kitchen"] != table["kitchen_2"]).all()
    assert (table["kitchen_confidence"] + table["kitchen_2_confidence"]).tolist() == pytest.approx([1] * 4)


def test_a_parquet_files_columns_keep_their_types(capsys, tmp_path):
    columns = {
        "text": ["a gripping read", "the plot is dull"],
        "count": pyarrow.array([None, 2**62], pyarrow.int64()),
        "price": [decimal.Decimal("1.10"), None],
        "when": pyarrow.array([1, 2], pyarrow.timestamp("ns", "UTC")),
        "tags": [["a"], []],
        "note": [None, ""],
    }
    pyarrow.parquet.write_table(given := pyarrow.table(columns), tmp_path / "in.parquet")
    for suffix in ("parquet", "xlsx"):
        predict(capsys, trained(usual()), tmp_path / "in.parquet", "--out", tmp_path / f"out.{suffix}")
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet", columns=list(columns)).equals(given)
    assert read_back(tmp_path / "out.xlsx")["count"].tolist() == ["", str(2**62)]
    predict(
        capsys,
        trained(usual()),
        tmp_path / "in.parquet",
        "--keep",
        "when",
        "--out",
        tmp_path / "kept.parquet",
    )
    assert pyarrow.parquet.read_table(tmp_path / "kept.parquet")["when"].equals(given["when"])


def test_a_sheets_numbers_and_dates_stay_what_they_were(capsys, tmp_path):
    book, day = openpyxl.Workbook(), datetime.datetime(2024, 2, 1, 9, 30)
    cells = [("id", "text", "price", "day"), ("007", "a gripping read", 1.5, day), ("8", "so dull", 3, None)]
    for row in cells:
        book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    predict(capsys, trained(usual()), tmp_path / "in.xlsx", "--out", tmp_path / "out.xlsx")
    assert [row[:4] for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active.values] == cells


def test_a_key_that_turns_up_late_is_a_column(capsys, tmp_path):
    rows = [{"text": "a dull book"}] * 1100 + [{"text": "good", "late": "yes"}]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    predict(capsys, trained(usual()), tmp_path / "in.jsonl", "--out", tmp_path / "out.csv")
    assert read_back(tmp_path / "out.csv")["late"].tolist() == [""] * 1100 + ["yes"]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_lines_and_tables_without_rows(capsys, tmp_path, suffix):
    (tmp_path / "in.txt").write_text("so dull\n\ngood")
    (tmp_path / "in.csv").write_text("id,text\n")
    for source, texts in (("in.txt", ["so dull", "", "good"]), ("in.csv", [])):
        predict(
            capsys, trained(usual()), tmp_path / source, "--out", tmp_path / f"out{suffix}", "--overwrite"
        )
        assert read_back(tmp_path / f"out{suffix}")["text"].tolist() == texts


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".jsonl"])
def test_a_failure_leaves_the_old_file(capsys, tmp_path, suffix):
    (tmp_path / "in.json").write_text('{"text": "a dull book"}\n' * 5000 + "{broken\n")
    (out := tmp_path / f"out{suffix}").write_text("old")
    assert (
        main(["predict", str(trained(usual())), str(tmp_path / "in.json"), "--out", str(out), "--overwrite"])
        == 2
    )
    assert "line 5001" in capsys.readouterr().err
    assert out.read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("out", "said"),
    [("rows.csv", "is the input"), ("out.xls", ".xlsx"), ("rows.csv/out.csv", "Cannot write")],
)
def test_mistakes(capsys, rows, out, said):
    assert main(["predict", str(trained(usual())), str(rows), "--out", str(rows.parent / out)]) == 2
    assert said in capsys.readouterr().err


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_no_file_is_replaced_unless_asked(capsys, rows, suffix):
    (out := rows.with_name(f"train{suffix}")).write_text("my labels")
    assert main(["predict", str(trained(usual())), str(rows), "--out", str(out)]) == 2
    assert ("--overwrite" in capsys.readouterr().err, out.read_text()) == (True, "my labels")
    predict(capsys, trained(usual()), rows, "--out", out, "--overwrite")
    assert "kitchen" in out.read_text("utf-8")


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    def lines():
        (tmp_path / "out.jsonl").write_text("theirs")
        yield "ours"

    with pytest.raises(UserError, match="--overwrite"):
        write_lines(tmp_path / "out.jsonl", lines())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


@pytest.mark.parametrize("source", ["in.csv", "in.xlsx"])
@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_a_blank_row_keeps_its_place(capsys, tmp_path, source, suffix):
    (tmp_path / "in.csv").write_text("id,text\n\na,so dull\n,\nb,a gripping read\n\n,\n")
    book = openpyxl.Workbook()
    for row in [("id", "text"), (), ("a", "so dull"), (), ("b", "a gripping read")]:
        book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    predict(capsys, trained(usual()), tmp_path / source, "--out", tmp_path / f"out{suffix}")
    table = read_back(tmp_path / f"out{suffix}")
    assert table["id"].tolist() == ["", "a", "", "b"]
    assert list(map(bool, table["books"])) == [False, True, False, True]
    assert len(predict(capsys, trained(usual()), tmp_path / source)) == 4


def test_a_tools_records_keep_their_fields_and_types(capsys, tmp_path):
    source = CASES / "predict_keeps_columns.jsonl"
    given = [json.loads(line) for line in source.read_text().splitlines()]
    predict(capsys, trained(usual()), source, "--out", tmp_path / "out.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet", columns=list(given[0])).to_pylist() == given
    lines = predict(capsys, trained(usual()), source, *(f"--keep={key}" for key in given[0]))
    assert [{key: line[key] for key in given[0]} for line in lines] == given


def test_json_values_of_every_type_come_back(tmp_path):
    first = {"text": "so dull", "late": None, "mixed": 1, "ok": True, "userId": 1.5, "user_id": [[0, 2, "A"]]}
    given = [first] * 10_001 + [first | {"late": 7, "mixed": "b", "userId": 2}]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, given)))
    inputs = open_inputs(str(tmp_path / "in.jsonl"), [Task("a", "classification")], None, TaskConfig())
    write_parquet(tmp_path / "out.parquet", inputs.names, (cells for _, cells in inputs.rows), Notes(""))
    rows = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()
    assert rows[0] == first | {"mixed": "1", "user_id": '[[0, 2, "A"]]'}
    assert rows[-1] == given[-1] | {"user_id": '[[0, 2, "A"]]'}


def test_headings_and_the_columns_of_a_conll_file_come_back(capsys, tmp_path):
    (tmp_path / "in.csv").write_text(",text,Why  not?\n0,so dull,x\n1,a gripping read,y\n")
    (tmp_path / "in.conll").write_text("so O\ndull B-X\n")
    for name in ("in.csv", "in.conll"):
        predict(capsys, trained(usual()), tmp_path / name, "--out", tmp_path / f"{name}.csv")
    assert (tmp_path / "in.csv.csv").read_text("utf-8-sig").startswith(",text,Why  not?,books,")
    assert json.loads(read_back(tmp_path / "in.conll.csv")["2"][0]) == ["O", "B-X"]


def test_a_number_that_is_shown_as_a_code_comes_back_as_shown(capsys, tmp_path):
    for suffix in ("csv", "xlsx"):
        predict(capsys, trained(usual()), CASES / "zero_padded_ids.xlsx", "--out", tmp_path / f"out.{suffix}")
        assert read_back(tmp_path / f"out.{suffix}")["zip"].tolist()[:3] == ["00501", "", "02134"]
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["D2"].number_format == "yyyy-mm-dd"


def test_a_cell_is_cut_by_utf16_units(tmp_path):
    notes = Notes("out.xlsx")
    write_xlsx(tmp_path / "out.xlsx", ["text"], iter([["😀" * 20_000], ["a" * 32_764 + "\x07"]]), notes)
    assert read_back(tmp_path / "out.xlsx")["text"].tolist() == ["😀" * 16_383, "a" * 32_764]
    assert "lines 2, 3: a cell was cut" in notes.warnings()[0]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
def test_what_is_escaped_is_read_back(tmp_path, suffix):
    texts = [
        "=1+1 is two",
        "'@you hi",
        "- a list",
        "'tis so",
        "a\x07b",
        "_x0041_",
        "_x0007_",
        "_x005F\x07",
        "a\rb",
    ]
    rows = ([str(at), text] for at, text in enumerate(texts))
    WRITERS[suffix](tmp_path / f"out{suffix}", ["id", "text"], rows, Notes(""))
    assert read_unlabelled(tmp_path / f"out{suffix}").texts == texts


def test_answers_as_label_studios_predictions(capsys, rows):
    run, out = trained(every_kind()), rows.with_name("out.json")
    lines = predict(capsys, run, rows)
    predict(capsys, run, rows, "--out", out, "--out-format", "label-studio")
    items = json.loads(out.read_text("utf-8"))
    assert [item["data"] for item in items] == ROWS.to_dict("records")
    for item, line in zip(items, lines, strict=True):
        number, *spans = item["predictions"][0]["result"]
        value = {"number": line["stars"]["score"]}
        assert number == {"from_name": "stars", "to_name": "text", "type": "number", "value": value}
        assert [span["value"]["text"] for span in spans] == [span["text"] for span in line["brands"]["spans"]]


def test_answers_as_doccanos_labels(capsys, rows):
    run, out = trained(usual()), rows.with_name("out.jsonl")
    flags = ["--out", str(out), "--out-format", "doccano"]
    assert main(["predict", str(run), str(rows), *flags]) == 2
    assert "Give --task" in capsys.readouterr().err
    lines = predict(capsys, run, rows, "--task", "books")
    predict(capsys, run, rows, "--task", "books", *flags)
    wanted = [
        row | {"label": [line["label"]]} for row, line in zip(ROWS.to_dict("records"), lines, strict=True)
    ]
    assert [json.loads(line) for line in out.read_text().splitlines()] == wanted


def test_each_tool_gets_offsets_as_it_counts_them():
    tasks = [Task("intent", "classification"), Task("slots", "tagging")]
    span = {"start": 5, "end": 10, "label": "LOC", "text": "Paris"}
    answers = {"intent": {"label": "go", "confidence": 0.5}, "slots": {"spans": [span], "confidence": 1.0}}
    (line,) = doccano_lines(["text"], tasks, [(["😀 to Paris"], answers)])
    assert json.loads(line) == {"text": "😀 to Paris", "cats": ["go"], "entities": [[6, 11, "LOC"]]}
    (item,) = json.loads("".join(label_studio_lines(["text"], tasks, [(["😀 to Paris"], answers)])))
    assert [result["value"] for result in item["predictions"][0]["result"]] == [
        {"choices": ["go"]},
        {"start": 5, "end": 10, "text": "Paris", "labels": ["LOC"]},
    ]
