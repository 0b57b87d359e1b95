"""Each way that people save a table gives the same examples as the clean file."""

import csv
import gzip
import io
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import read_examples, read_unlabelled
from mtl_jax.data.files.reader import read_file
from mtl_jax.data.files.text import UTF8_WITH_WINDOWS_BYTES
from mtl_jax.errors import UserError

ROWS = [
    ("A gripping read, start to end.", "pos"),
    ("The café was dull", "neg"),
    ('She said "never again" to me', "neg"),
    ("Works well; cheap too", "pos"),
    ("It broke after 2 days", "neg"),
    ("Don’t miss this one", "pos"),
]
HEADER = ("text", "label")


def table(rows, separator=",", end="\n", **options):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator=end, **options).writerows(rows)
    return out.getvalue()


def workbook(**sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(out)
    return out.getvalue()


def parquet(**columns):
    out = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), out)
    return out.getvalue()


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    def read(content, name="data.csv", **settings):
        examples = read_examples(write(content, name), TaskConfig(**settings))
        return list(zip(examples.texts, examples.labels, strict=True))

    return read


CLEAN = table([HEADER, *ROWS])
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
FORMS = {
    "clean.csv": CLEAN,
    "mark.csv": CLEAN.encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "utf16-no-mark.csv": CLEAN.encode("utf-16-be"),
    "utf32.csv": CLEAN.encode("utf-32"),
    "windows.csv": CLEAN.encode("cp1252"),
    "crlf.csv": table([HEADER, *ROWS], end="\r\n"),
    "cr.csv": table([HEADER, *ROWS], end="\r"),
    "cr-crlf.csv": CLEAN.replace("\n", "\r\r\n"),
    "no-last-newline.csv": CLEAN.rstrip(),
    "semicolons.csv": table([HEADER, *ROWS], ";"),
    "pipes.txt": table([HEADER, *ROWS], "|"),
    "excel-hint.csv": "sep=;\n" + table([HEADER, *ROWS], ";"),
    "all-quoted.tsv": table([HEADER, *ROWS], "\t", quoting=csv.QUOTE_ALL),
    "quoted.tsv": table([HEADER, *ROWS], "\t"),
    "raw.tsv": "".join(f"{text}\t{label}\n" for text, label in [HEADER, *ROWS]),
    "backslashes.csv": table([HEADER, *ROWS], doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL),
    "title.csv": "Reviews of May\n\n" + CLEAN,
    "two-cell-title.csv": "Reviews, as exported\nDate,2024-05-01\n" + CLEAN,
    "title-and-no-header.csv": "Reviews of May,\n" + table(row[::-1] for row in ROWS),
    "empty-rows.csv": table([(), HEADER, *ROWS[:2], (), ("", ""), *ROWS[2:], ()]),
    "empty-columns.csv": table([(*row, "", "") for row in [HEADER, *ROWS]]),
    "header-case.csv": table([(" TEXT ", "Label "), *ROWS]),
    "other-names.csv": table([("v1", "v2"), *ROWS]),
    "label-case.csv": table([HEADER, (ROWS[0][0], " POS "), (ROWS[1][0], "Neg"), *ROWS[2:]]),
    "no-header.csv": table(ROWS),
    "label-first.tsv": table((row[::-1] for row in ROWS), "\t"),
    "pandas-index.csv": table([("", *HEADER), *((at, *row) for at, row in enumerate(ROWS))]),
    "r-row-names.csv": table([HEADER, *((at, *row) for at, row in enumerate(ROWS, 1))]),
    "joined.csv": table([HEADER, *ROWS[:3]]) + "\ufeff" + table([HEADER, *ROWS[3:]]),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "lines.jsonl": "\n".join(map(json.dumps, RECORDS)),
    "array.json": json.dumps(RECORDS, indent=1),
    "book.xlsx": workbook(cover=[["Our reviews"]], data=[["Title"], [], HEADER, *ROWS]),
    "book.xlsx.gz": gzip.compress(workbook(data=[HEADER, *ROWS])),
    "table.parquet": parquet(text=[row[0] for row in ROWS], label=[row[1] for row in ROWS]),
    "table.parquet.gz": gzip.compress(parquet(text=[r[0] for r in ROWS], label=[r[1] for r in ROWS])),
}


@pytest.mark.parametrize("name", FORMS)
def test_reads_as_the_clean_file(read, name):
    assert read(FORMS[name], name) == ROWS


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Książka była świetna, ale zakończenie mnie rozczarowało"),
        ("cp1251", "Очень хорошая книга, я прочитал её за один вечер"),
        ("cp1254", "Kitabı çok beğendim, herkese şiddetle tavsiye ederim"),
        ("cp1256", "هذا الكتاب رائع جدا وأنصح الجميع بقراءته"),
        ("gbk", "这本书非常好看，我一个晚上就读完了"),
        ("shift_jis", "この本はとても面白くて、一晩で読みました"),
    ],
)
def test_other_encodings_are_read_and_the_guess_is_told(read, caplog, encoding, text):
    rows = [(f"{text} {at}", "ab"[at % 2]) for at in range(6)]
    assert read(table([HEADER, *rows]).encode(encoding)) == rows
    assert "not UTF-8, and seems to be" in caplog.text
    assert "--encoding" in caplog.text


@pytest.mark.parametrize("name", ["clean.csv", "mark.csv", "utf16.csv", "lines.jsonl"])
def test_utf8_and_utf16_need_no_warning(read, caplog, name):
    read(FORMS[name], name)
    assert not caplog.text


def test_with_an_encoding_named_a_stray_byte_costs_one_character(read, caplog):
    content = CLEAN.encode().replace("é".encode(), b"\xe9")
    assert read(content, encoding="utf-8") == [(text.replace("é", "\ufffd"), label) for text, label in ROWS]
    assert "line 3: bytes that are not utf-8" in caplog.text
    assert read(content, encoding=UTF8_WITH_WINDOWS_BYTES) == ROWS
    content = "text,label\n好书,a\n坏书,b\n".encode("gbk").replace(b",a", b"\xff,a")
    assert read(content, encoding="gbk") == [("好书\ufffd", "a"), ("坏书", "b")]


def test_a_late_stray_byte_leaves_the_rest_as_utf8(read):
    content = (CLEAN + table(ROWS * 1500)).encode() + b"caf\xe9 again,pos\n"
    assert read(content)[-2:] == [ROWS[-1], ("caf\ufffd again", "pos")]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1251"])
def test_a_long_start_in_ascii_does_not_decide_the_encoding(read, encoding):
    last = ("Очень хорошая книга, я прочитал её за один вечер", "neg")
    assert read(table([HEADER, *[("plain " * 1000, "pos")] * 200, *[last] * 9]).encode(encoding))[-1] == last


@pytest.mark.parametrize(
    "text", ["one\x85two", "one\u2028two", "one\rtwo", "NA", "null", "# no comment", "12"]
)
def test_odd_texts_stay_as_they_are(read, text):
    rows = [*ROWS, (text, "pos")]
    assert read("".join(f"{text}\t{label}\n" for text, label in rows), "data.tsv") == rows


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_quoted_line_breaks(read, separator, end):
    rows = [("First line\n\nthird, line", "pos"), *ROWS]
    assert read(table([HEADER, *rows], separator).replace("\n", end)) == rows


def test_bare_quotes_in_a_tsv_swallow_nothing(read):
    rows = [('"Opens and never closes', "pos"), ('closes here"', "neg"), ('"All in quotes"', "pos"), *ROWS]
    assert read("".join(f"{text}\t{label}\n" for text, label in rows), "data.tsv") == rows


def test_quoting_that_first_shows_late_in_a_tsv(read):
    rows = [*((f"plain text number {at}", "pos") for at in range(2500)), *ROWS]
    assert read(table([HEADER, *rows], "\t"), "data.tsv") == rows


def test_an_unclosed_quote_in_a_csv_costs_no_row(read, caplog):
    assert read('text,label\n"Never closed,pos\n' + table(ROWS)) == [('"Never closed', "pos"), *ROWS]
    assert "line 2: a quote" in caplog.text


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["1", "1.0", "0", "0.0", " 1", "+1"], ["1", "1", "0", "0", "1", "1"]),
        (["1.000e+00", "0.000e+00"] * 3, ["1", "0"] * 3),
        (["NA", "EU", "null", "NA", "None", "EU"],) * 2,
        (["01", "1", "01", "1", "001", "001"],) * 2,
        (["0.5", "1", "2.25", "-1e-1", "3", "4"], [0.5, 1, 2.25, -0.1, 3, 4]),
        (["0,5", "1", "2,25", "1.234,5", "3,000", "4"], [0.5, 1, 2.25, 1234.5, 3, 4]),
        (["0.5%", "1%", "1,234.5%", "−2%", "３%", "4%"], [0.5, 1, 1234.5, -2, 3, 4]),
    ],
)
def test_labels(read, cells, labels):
    rows = [(text, cell) for (text, _), cell in zip(ROWS, cells, strict=True)]
    assert [label for _, label in read(table([HEADER, *rows], ";"))] == labels


def test_a_first_row_that_recurs_is_no_header(read):
    rows = [("this is good", "pos"), ("this is bad", "neg")] * 10
    assert read(table(rows)) == rows


def test_a_header_of_unknown_names_is_pointed_out(read, caplog):
    read(FORMS["other-names.csv"])
    assert "took 'v1', 'v2' as the header. If it is data, give --no-header" in caplog.text


def test_decimal_commas_without_a_header(read):
    assert read("good enough for me;3,5\nnot good at all;1,25\n") == [
        ("good enough for me", 3.5),
        ("not good at all", 1.25),
    ]


def test_many_whole_numbers_are_classes_or_scores_by_their_name(write):
    for name, kind in (("intent", "classification"), ("score", "regression")):
        reading = read_file(
            write(table([("text", name), *((f"a b {n}", n % 30) for n in range(90))])), TaskConfig()
        )
        assert reading.targets[0].kind == kind
        assert "--kind" in reading.notes.warnings()[0]


def test_a_label_column_that_is_sorted_or_sparse_is_still_found(write):
    rows = [
        (f"text number {at}", "b" if at > 2990 else "a", "xy"[at % 2] * (at > 2980)) for at in range(3000)
    ]
    reading = read_file(write(table([("text", "topic", "tone"), *rows])), TaskConfig())
    assert [len(reading.examples(target)) for target in reading.targets] == [3000, 19]


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ("text,label\n{}cheap, cheerful, and gone,pos\n", ("cheap, cheerful, and gone", "pos")),
        ("label,text,,\n{}pos,cheap, cheerful,\n", ("cheap, cheerful", "pos")),
    ],
)
def test_a_spilled_text_is_joined_with_a_warning(read, caplog, content, row):
    rows = ROWS if content.startswith("text") else [(label, text, "", "") for text, label in ROWS]
    assert read(content.format(table(rows))) == [*ROWS, row]
    assert "line 8: a text that spills" in caplog.text


def test_a_remark_beyond_the_label_does_not_become_the_label(read, caplog):
    assert read(CLEAN + "fine by me,pos,check this\n")[-1] == ("fine by me", "pos")
    assert "line 8: cells beyond" in caplog.text


def test_an_empty_text_is_kept_with_a_warning(read, caplog):
    assert read(CLEAN + ",pos\n") == [*ROWS, ("", "pos")]
    assert "line 8: an empty text was kept" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "report"),
    [
        ("a.csv", CLEAN + "nobody labelled this,\n", "line 8: skipped, no label"),
        ("a.csv", table(r[::-1] for r in [HEADER, *ROWS]) + "rest of a text\n", "line 8: skipped, too few"),
        ("a.csv", CLEAN + "Total,6\n", "line 8: skipped, a total"),
        ("a.jsonl", FORMS["lines.jsonl"] + '\n{"text": "cut sh', "line 7: skipped, not valid JSON"),
        ("a.jsonl", FORMS["lines.jsonl"] + "\n" + "[" * 5000, "line 7: skipped, not valid JSON"),
        ("a.xlsx", workbook(data=[HEADER, *ROWS, ("no label here",)]), "row 8: skipped, no label"),
    ],
    ids=range(6),
)
def test_a_row_that_cannot_be_read_is_reported_with_its_line(read, caplog, name, content, report):
    assert read(content, name) == ROWS
    assert report in caplog.text


def test_a_score_that_is_no_number_is_reported(read, caplog):
    assert len(read("text,score\na b,0.5\nc d,NA\ne f,1.5\ng h,1e999\ni j,2\nk l,3\n")) == 4
    assert "lines 3, 5: skipped, 'score' is not a finite number" in caplog.text


def test_a_label_that_occurs_once_is_pointed_out(read, caplog):
    read(table([HEADER, *ROWS * 6, ("one more text", "psos")]))
    assert "line 38: no other row has the label 'psos'" in caplog.text


@pytest.mark.parametrize(
    ("header", "texts", "labels"),
    [
        ("id,hypothesis,premise,label,topic", ("premise", "hypothesis"), ["label", "topic"]),
        ("id,sentence1,sentence2,label1,gold_label", ("sentence1", "sentence2"), ["gold_label"]),
        ("id,question,answer,label,shop", ("question", "answer"), ["label"]),
        ("id,text_a,text_b,sentiment,topic", ("text_a", "text_b"), ["sentiment", "topic"]),
        ("id,headline,review,sentiment,source", ("review",), ["sentiment"]),
        ("nr,left,right,tone,area", ("left", "right"), ["tone", "area"]),
    ],
)
def test_chooses_columns(write, header, texts, labels):
    rows = [(at, text, text.upper(), label, "xy"[at % 2]) for at, (text, label) in enumerate(ROWS)]
    reading = read_file(write(header + "\n" + table(rows)), TaskConfig())
    assert (reading.text_columns, [target.column for target in reading.targets]) == (texts, labels)


@pytest.mark.parametrize(
    ("name", "content", "flag", "cure"),
    [
        ("a.csv", table((text, label, label[0]) for text, label in ROWS), "--label-column", {"label": 2}),
        (
            "a.csv",
            table([("a", "b", "c", "label"), *((text, text, text, label) for text, label in ROWS)]),
            "--text-column",
            {"text": "b"},
        ),
        ("a.tsv", "text\tscore\n" + "some text\t1,250\n" * 6, "--decimal", {"decimal": "comma"}),
        ("a.xlsx", workbook(may=[HEADER, *ROWS], june=[HEADER, *ROWS]), "--sheet", {"sheet": "June"}),
    ],
    ids=["label", "text", "decimal", "sheet"],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(read, name, content, flag, cure):
    with pytest.raises(UserError, match=rf"{flag} .*tasks\.NAME\.{next(iter(cure))}"):
        read(content, name)
    assert len(read(content, name, **cure)) == 6


def test_settings_override_each_guess(read):
    assert read(CLEAN, header=False, text=1, label=2)[0] == HEADER
    assert read(table([HEADER, *ROWS], "\t"), quoting=False)[2][0] == '"She said ""never again"" to me"'
    assert read(table([HEADER, *ROWS], "~"), separator="~") == ROWS
    assert read(table([("text", "score"), ("x", "y"), HEADER, *ROWS]), skip_rows=2) == ROWS
    assert read("text,label\na b,1\nc d,2\n", kind="regression") == [("a b", 1.0), ("c d", 2.0)]
    assert read("text,label\na b,1.5\nc d,2.5\n", kind="classification") == [("a b", "1.5"), ("c d", "2.5")]
    assert read(FORMS["lines.jsonl"], "data.conll", format="jsonl") == ROWS


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (CLEAN, {"label": "lable"}, "Did you mean 'label'"),
        (CLEAN, {"label": "text", "text": "text"}, "both text and label"),
        (CLEAN, {"kind": "regression"}, "not numbers"),
        (CLEAN, {"kind": "tagging"}, "needs a CoNLL file"),
        ("text,label,Label\na b,1,0\nc d,0,1\n", {}, "several columns named"),
        ("text,label\n", {}, "no rows"),
        ("text,label\n,1\n,0\n", {}, "'text' is empty"),
        ("id,text\n1,some words\n2,more words\n", {}, "found no labels"),
        ('{"text": "a b", "label": ["x", "y", "z"]}', {"kind": "classification"}, "holds lists"),
        ("<!DOCTYPE html>\n<p>Sign in, please</p>", {}, "web page"),
        (gzip.compress(CLEAN.encode())[:-20], {}, "incomplete gzip"),
        (FORMS["book.xlsx"][:-300], {}, "cannot be read as xlsx"),
        (FORMS["table.parquet"][:-30], {}, "cannot be read as Parquet"),
        (b"\xd0\xcf\x11\xe0" + bytes(100), {}, "old .xls"),
    ],
    ids=range(14),
)
def test_mistakes_are_explained(read, content, settings, message):
    with pytest.raises(UserError, match=message):
        read(content, **settings)


def test_reads_a_file_without_labels(write):
    examples = read_unlabelled(write(table([("index", "sentence"), *enumerate(text for text, _ in ROWS)])))
    assert (examples.texts, examples.labels) == ([text for text, _ in ROWS], None)


def test_json_values_and_late_keys(write):
    lines = [
        '{"text": "a \\ud83d b", "spam": true}',
        '{"Text": "c d", "spam": false, "meta": {"topic": 1.0}}',
    ]
    reading = read_file(write("\n".join(lines), "a.jsonl"), TaskConfig())
    assert reading.texts == ["a \ufffd b", "c d"]
    assert {t.column: t.labels for t in reading.targets} == {
        "spam": ["true", "false"],
        "meta.topic": [None, "1"],
    }


def test_lists_of_words_and_tags_are_a_tagging_task(read, caplog):
    content = parquet(tokens=[["We", "left"], ["Go"], ["No", "tags"]], ner_tags=[[0, 1], [1], []])
    assert read(content, "a.parquet") == [(["We", "left"], ["0", "1"]), (["Go"], ["1"])]
    assert "row 3: skipped" in caplog.text
