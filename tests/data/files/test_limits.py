import gzip
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from mtl_jax.data.files import limits, read_examples
from mtl_jax.errors import UserError


def refused(path, content, message):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_examples(path)


def test_a_long_row_is_read_and_a_longer_one_refused(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(f'text,label\n"{"word, " * 100_000}end",1\nshort one,0\n')
    assert len(read_examples(path).texts[0]) == 600_003
    refused(
        path, b"text,label\n" + b"x" * (limits.MAX_ROW_CHARACTERS + 2) + b",1\n", "line 2: the row is longer"
    )


def test_too_many_classes(tmp_path):
    rows = "".join(f"a b,class{at}\n" for at in range(limits.MAX_CLASSES + 1))
    refused(tmp_path / "a.csv", f"text,label\n{rows}".encode(), "limit of 10,000 classes")


def test_too_many_columns(tmp_path):
    refused(tmp_path / "a.csv", (b"a," * 3000 + b"a\n") * 3, "limit of 2,000 columns")


def test_too_many_lines(tmp_path):
    refused(
        tmp_path / "a.csv.gz", gzip.compress(b"text,label\n" + b"\n" * limits.MAX_ROWS, 1), "20,000,000 lines"
    )


def test_a_sentence_without_end(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SENTENCE_WORDS", 10)
    refused(tmp_path / "a.conll", b"word O\n" * 11, "line 1: .* empty line after each sentence")


def test_archives_that_unpack_to_too_much(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED_BYTES", 2_000_000)
    refused(tmp_path / "a.gz", gzip.compress(b"a" * 5_000_000), "unpacks to more than 2 MB")
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b"a" * 5_000_000)
    refused(tmp_path / "a.xlsx", None, "unpacks to more")
    repeated = pyarrow.table({"text": ["word " * 1000] * 1000, "label": [0, 1] * 500})
    pyarrow.parquet.write_table(repeated, tmp_path / "a.parquet")
    refused(tmp_path / "a.parquet", None, "unpacks to more")


@pytest.mark.parametrize("between", [",", ",\n"])
@pytest.mark.parametrize("form", ["[{}]", '{{"rows": [{}]}}'])
def test_a_json_value_over_its_limit_is_refused_as_such(tmp_path, monkeypatch, form, between):
    monkeypatch.setattr(limits, "MAX_JSON_CHARACTERS", 1000)
    content = form.format(between.join(['{"text": "a good book", "label": "yes"}'] * 100))
    refused(tmp_path / "a.json", content.encode(), "limit of 1,000 characters. Write it as JSON Lines")
