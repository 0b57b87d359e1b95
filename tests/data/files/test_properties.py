"""Tables written in many dialects are read back, and no bytes cause a traceback."""

import contextlib
import csv
import gzip
import io
import json
from random import Random

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import read_examples, stream_inputs
from mtl_jax.data.inspection import inspect_file
from mtl_jax.errors import UserError
from mtl_jax.tasks import Task
from tests.data.files.invented import CASES

ROUNDS = 15  # Of damage to each layout's file.

WORDS = [
    "good",
    "bad",
    "café",
    "NA",
    "null",
    "it’s",
    "so,",
    "well;",
    '"quoted"',
    '"open',
    '5"',
    "a|b",
    "3,5",
    "#1",
]
texts = st.lists(st.sampled_from(WORDS), min_size=1, max_size=6).map(
    lambda words: " ".join(["the", *words, "end"])
)
rough_texts = st.text('ab ,;|"\t\n\\é', max_size=12).map(lambda text: f"{text} x y".strip())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@settings(max_examples=200)
@given(
    cells=st.lists(st.one_of(texts, rough_texts), min_size=6, max_size=12),
    separator=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    header=st.booleans(),
    label_first=st.booleans(),
    padding=st.integers(0, 2),
    packed=st.booleans(),
)
def test_dialects_read_back(
    folder, cells, separator, end, quoting, encoding, header, label_first, padding, packed
):
    rows = [(f"{text} n{at}", ["yes", "no"][at % 2]) for at, text in enumerate(cells)]
    out = io.StringIO()
    writer = csv.writer(out, delimiter=separator, lineterminator=end, quoting=quoting)
    for row in [("text", "label")] * header + rows:
        writer.writerow([*(row[::-1] if label_first else row), *[""] * padding])
    content = out.getvalue().encode(encoding)
    path = folder / "table"
    path.write_bytes(gzip.compress(content) if packed else content)
    examples = read_examples(path)
    assert list(zip(examples.texts, examples.labels, strict=True)) == rows


@settings(max_examples=100)
@given(cells=st.lists(st.lists(st.sampled_from(WORDS), min_size=1, max_size=4), min_size=6, max_size=12))
def test_raw_tab_separated_text_reads_back(folder, cells):
    rows = [(f"{' '.join(words)} and n{at} {words[0]}", str(at % 2)) for at, words in enumerate(cells)]
    path = folder / "raw.tsv"
    path.write_text("".join(f"{label}\t{text}\n" for text, label in rows), "utf-8")
    examples = read_examples(path)
    assert list(zip(examples.texts, examples.labels, strict=True)) == rows


def result_or_our_error(path):
    with contextlib.suppress(UserError):
        json.dumps(inspect_file(str(path), TaskConfig()), allow_nan=False)
    for task in (Task("a", "classification", pair=True), Task("b", "tagging")):
        with contextlib.suppress(UserError):
            list(stream_inputs(str(path), task))


PIECES = [
    *(
        b",",
        b";",
        b"\t",
        b"\n",
        b"\n",
        b"\n\n",
        b"\r",
        b'"',
        b" ",
        b"\0",
        b"\xff\xfe",
        b"\xef\xbb\xbf",
        b"\xe9",
    ),
    *(b"text", b"label", b"a b c", b"1", b"0.5", b"1,234", b"1e999", b"B-NP", b"#", b"_", b"sep=", b"Total"),
    *(
        b"{",
        b"}",
        b"[",
        b"]",
        b'{"text":',
        b'"label":',
        b"null",
        b'["a"]',
        b"1\ta\t_\tX\t_\t_\t0\troot\t_\t_\n",
    ),
]


@settings(max_examples=400)
@given(
    content=st.one_of(st.binary(max_size=60), st.lists(st.sampled_from(PIECES), max_size=40).map(b"".join)),
    suffix=st.sampled_from(["csv", "tsv", "txt", "jsonl", "json", "conll", "conllu", "xlsx", "parquet"]),
)
def test_arbitrary_bytes_give_a_result_or_our_error(folder, content, suffix):
    path = folder / f"bytes.{suffix}"
    path.write_bytes(content)
    result_or_our_error(path)


KEYS = "text label tokens tags spans answer accept data annotations result value type start end train"
values = st.recursive(
    st.sampled_from(
        [None, 0, 3, -1, 0.5, "", "a b", "O", "B-x O", "[1]", "a|b", "accept", "labels", "choices"]
    ),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(max_examples=150)
@given(
    rows=st.lists(st.dictionaries(st.sampled_from(KEYS.split()), values, max_size=4), min_size=1, max_size=3),
    layout=st.sampled_from([None, None, "doccano", "prodigy", "label-studio"]),
    kind=st.sampled_from([None, None, "tagging", "multilabel", "classification", "regression"]),
    text=st.sampled_from([{}, {"text": "a b"}, {"tokens": ["a", "b"]}]),
)
def test_arbitrary_objects_give_a_result_or_our_error(folder, rows, layout, kind, text):
    path = folder / "objects.json"
    path.write_text("\n".join(json.dumps(text | row) for row in rows))
    with contextlib.suppress(UserError):
        json.dumps(inspect_file(str(path), TaskConfig(format=layout, kind=kind)), allow_nan=False)


@pytest.fixture(scope="module")
def binary_files():
    book, sheet_bytes, table_bytes = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in (("text", "label"), ("a b", 1), ("c d", 0)):
        book.active.append(row)
    book.save(sheet_bytes)
    pyarrow.parquet.write_table(pyarrow.table({"text": ["a b", "c d"], "label": [1, 0]}), table_bytes)
    return [
        sheet_bytes.getvalue(),
        table_bytes.getvalue(),
        gzip.compress(b"text,label\na b,1\nc d,0\n", mtime=0),
    ]


@settings(max_examples=90)
@given(which=st.integers(0, 2), place=st.integers(0, 10_000), byte=st.integers(0, 255))
def test_damaged_binary_files_give_a_result_or_our_error(folder, binary_files, which, place, byte):
    content = bytearray(binary_files[which])
    content[place % len(content)] = byte
    path = folder / "damaged"
    path.write_bytes(content)
    result_or_our_error(path)


def mutated(value, random):
    """The value with a few of its parts left out or replaced by something of another type."""
    if random.random() < 0.04:
        return random.choice(
            [None, True, -1, 10**12, 0.5, "", "a b", [], {}, [[]], [{}], [None], {"text": 1}]
        )
    if isinstance(value, dict):
        return {key: mutated(field, random) for key, field in value.items() if random.random() > 0.02}
    return [mutated(item, random) for item in value[:5]] if isinstance(value, list) else value


def damaged(text, random):
    for _ in range(random.randint(1, 4)):
        at, piece = (
            random.randrange(len(text) + 1),
            random.choice([*"[]{}():;,-*&|\t\n #_0", " EOS ", "99", ""]),
        )
        text = text[:at] + piece + text[at + random.randint(0, 3) :]
    return text


def layout_files():
    patterns = ("*.json", "*.jsonl", "*.yml", "*.iob*", "*.conll", "*_column*.csv", "brat/note0.ann")
    return sorted(path for pattern in patterns for path in CASES.glob(pattern))


@pytest.mark.parametrize("case", layout_files(), ids=lambda path: path.name)
def test_a_damaged_layout_gives_a_result_or_our_error(tmp_path, case):
    random, text, path = Random(case.name), case.read_text("utf-8"), tmp_path / case.name
    (tmp_path / "note0.txt").write_bytes((CASES / "brat/note0.txt").read_bytes())
    for _ in range(ROUNDS):
        if case.suffix == ".json":
            content = json.dumps(mutated(json.loads(text), random))
        elif case.suffix == ".jsonl":
            content = "\n".join(
                json.dumps(mutated(json.loads(line), random)) for line in text.split("\n")[:4]
            )
        else:
            content = damaged(text[:700], random)
        path.write_text(content, "utf-8")
        result_or_our_error(path)
