import pytest

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import read_examples, read_labelled, read_treebank
from mtl_jax.errors import UserError
from mtl_jax.tasks import Task

CHUNKS = "-DOCSTART- -X- O\n\nThe DT B-NP\ncat NN I-NP\n\n\n# # B-NP\n5 CD I-NP\n, , O\n"
TREEBANK = """# text = Don't go
1-2 Don't _ _ _ _ _ _ _ _
1 Do do AUX VB _ 3 aux _ _
2 n't not PART RB _ 3 advmod _ _
3 go go VERB VB _ 0 root _ _
3.1 go go VERB VB _ _ _ _ _

1 # # SYM NN _ 0 root _ _
""".replace(" ", "\t")


def write(folder, name, content):
    (folder / name).write_bytes(content.encode())
    return folder / name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", CHUNKS),
        ("a.tsv", CHUNKS.replace(" ", "\t")),
        ("a.conll", "\ufeff# made by a script\n" + CHUNKS.replace("\n", " \r\n")),
        ("header.tsv", "word\tpos\ttag\n" + CHUNKS.replace(" ", "\t")),
        ("numbered", "1 The DT B-NP\n2 cat NN I-NP\n\n1 # # B-NP\n2 5 CD I-NP\n3 , , O"),
    ],
)
def test_reads_words_and_the_last_column(tmp_path, name, content):
    examples = read_examples(write(tmp_path, name, content))
    assert examples.texts == [["The", "cat"], ["#", "5", ","]]
    assert examples.labels == [["B-NP", "I-NP"], ["B-NP", "I-NP", "O"]]


def test_label_chooses_the_column(tmp_path):
    assert read_examples(write(tmp_path, "a.txt", CHUNKS), TaskConfig(label="2")).labels[0] == ["DT", "NN"]
    assert read_examples(write(tmp_path, "a", TREEBANK), TaskConfig(label="XPOS")).labels[1] == ["NN"]


@pytest.mark.parametrize("content", [TREEBANK, TREEBANK.replace("\n\n", "\n"), TREEBANK.replace("\t", " ")])
def test_ranges_and_empty_nodes_are_not_words(tmp_path, content):
    path = write(tmp_path, "a.conllu", content)
    tags, parses = read_treebank(path, "pos"), read_treebank(path, "parse")
    assert tags.texts == parses.texts == [["Do", "n't", "go"], ["#"]]
    assert (tags.labels, tags.heads) == ([["AUX", "PART", "VERB"], ["SYM"]], None)
    assert (parses.labels, parses.heads) == ([["aux", "advmod", "root"], ["root"]], [[3, 3, 0], [0]])
    assert read_examples(path) == tags


def test_a_broken_sentence_is_reported_with_its_line(tmp_path, caplog):
    assert len(read_examples(write(tmp_path, "a.conll", CHUNKS + "\nNo DT O\ntag\n"))) == 2
    assert "line 12: skipped" in caplog.text
    assert len(read_treebank(write(tmp_path, "b", TREEBANK.replace("3\taux", "9\taux")), "parse")) == 1
    assert "line 3: skipped, the sentence has a head" in caplog.text


def test_a_file_to_score_follows_the_task(tmp_path):
    task = Task("chunk", "tagging", labels=("B-NP", "I-NP"), label_column="last")
    assert read_labelled(write(tmp_path, "a.txt", "The b-np\ncat i-np\n"), task).labels == [["B-NP", "I-NP"]]
    parse = Task("parse", "parsing")
    assert read_labelled(write(tmp_path, "b.txt", TREEBANK), parse).heads == [[3, 3, 0], [0]]
    with pytest.raises(UserError, match="needs a CoNLL-U"):
        read_labelled(write(tmp_path, "c.txt", CHUNKS), parse)
    with pytest.raises(UserError, match="does not fit classification"):
        read_labelled(write(tmp_path, "d.conll", CHUNKS), Task("a", "classification"))
