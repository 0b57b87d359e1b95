"""Files to predict on, and files to score a trained task on."""

import io
import tracemalloc

import pytest

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import read_labelled, stream_inputs
from mtl_jax.errors import UserError
from mtl_jax.tasks import Task

SINGLE = Task("a", "classification", labels=("1", "Neg"), text_columns=("blurb",), label_column="tone")
PAIR = Task("b", "classification", pair=True, text_columns=("left", "right"))
WORDS = Task("c", "tagging")


@pytest.fixture
def stream(tmp_path):
    def stream(name, content, task=SINGLE, keep=(), **settings):
        (tmp_path / name).write_bytes(content.encode())
        return list(stream_inputs(str(tmp_path / name), task, keep, TaskConfig(**settings)))

    return stream


@pytest.mark.parametrize(
    ("name", "content", "task", "inputs"),
    [
        ("a.txt", '\ufefftext\r\n\r\n"a, b"\tc\x85d\r\n', SINGLE, ["text", "", '"a, b"\tc\x85d']),
        ("a.txt", "a b\tc\n\nd\te", PAIR, [("a b", "c"), ("", ""), ("d", "e")]),
        ("a.csv", "text,blurb\nsome other words,ok\nand more of them,\n", SINGLE, ["ok", ""]),
        ("a.csv", 'text\nfine, I think\n"no, not at all"\n', SINGLE, ["fine, I think", "no, not at all"]),
        ("a.csv", "Blurb\nfine, I think\nno, not at all\n", SINGLE, ["fine, I think", "no, not at all"]),
        (
            "a.csv",
            "it was fine\nno, not at all\nyes it is\n",
            SINGLE,
            ["it was fine", "no, not at all", "yes it is"],
        ),
        ("a.csv", "id,review\n1,so, so good\n2\n3,not good\n", SINGLE, ["so, so good", "", "not good"]),
        ("a.csv", 'text\nso so\n""\n\nnot good\n', SINGLE, ["so so", "", "", "not good"]),
        ("a.csv", "text,label\n", SINGLE, []),
        ("a.tsv", "right\tleft\nb\ta\n", PAIR, [("a", "b")]),
        ("a.tsv", "one two\tthree four\n", PAIR, [("one two", "three four")]),
        ("a.jsonl", '{"blurb": "a b"}\n\n{"other": 1}\n', SINGLE, ["a b", ""]),
        ("a.conll", "We\nleft\n\nGo\n", WORDS, [["We", "left"], ["Go"]]),
        ("a.jsonl", '{"tokens": ["New York", "won"]}', WORDS, [["New York", "won"]]),
        ("a.csv", "text\n  We left\n", WORDS, ["  We left"]),
    ],
)
def test_one_input_per_row_in_order(stream, name, content, task, inputs):
    assert [text for text, _ in stream(name, content, task)] == inputs


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("café\n\nlast".encode())))
    assert [text for text, _ in stream_inputs("-", SINGLE)] == ["café", "", "last"]


def test_kept_columns_stay_as_written(stream):
    assert stream("a.csv", "ID,blurb\n007,a b\n", keep=["id"]) == [("a b", {"id": "007"})]
    assert stream("a.txt", "id\tblurb\n7\ta b\n", keep=["id"], format="tsv") == [("a b", {"id": "7"})]


@pytest.mark.parametrize(
    ("name", "content", "task", "keep", "message"),
    [
        ("a.txt", "a\tb\nno tab\n", PAIR, [], "line 2: a pair is two texts"),
        ("a.txt", "a b\n", SINGLE, ["id"], "--format"),
        ("a.csv", "id,blurb\n1,a b\n", SINGLE, ["idd"], "Did you mean 'id'"),
        ("a.csv", "id,text\n1,a b c\n2,d e f\n", PAIR, [], "--text-column"),
        ("a.jsonl", '{"text": "a b"}\n{"text\n', SINGLE, [], "line 2: not valid JSON"),
    ],
)
def test_mistakes_are_explained(stream, name, content, task, keep, message):
    with pytest.raises(UserError, match=message):
        stream(name, content, task, keep)


def test_memory_does_not_grow_with_the_file(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("id,blurb\n" + "".join(f"{at},{'longish-word ' * 150}\n" for at in range(10_000)))
    tracemalloc.start()
    count = sum(1 for _ in stream_inputs(str(path), SINGLE))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 10_000
    assert peak < path.stat().st_size / 2


@pytest.mark.parametrize("header", ["blurb,tone\n", "text,label\n", ""])
def test_labels_are_spelled_as_the_tasks(tmp_path, header):
    (tmp_path / "a.csv").write_text(header + "one more text,1.0\nand another one,NEG\nthe last text,new\n")
    assert read_labelled(tmp_path / "a.csv", SINGLE).labels == ["1", "Neg", "new"]


def test_another_tasks_column_is_not_taken_for_the_label(tmp_path):
    (tmp_path / "a.csv").write_text("blurb,topic\none more text,x\nand another one,y\n")
    with pytest.raises(UserError, match="--label-column"):
        read_labelled(tmp_path / "a.csv", SINGLE)
    assert read_labelled(tmp_path / "a.csv", SINGLE, TaskConfig(label="topic")).labels == ["x", "y"]
