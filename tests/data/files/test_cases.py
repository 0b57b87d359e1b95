"""Each small file in `cases/` is read right with no options. Their texts are invented and model-labelled."""

import json
import unicodedata

import pyarrow.parquet
import pytest

from mtl_jax.config import TaskConfig
from mtl_jax.data.files.inputs import stream_inputs
from mtl_jax.data.files.labelled import label_set, read_labelled
from mtl_jax.data.inspection import inspect_file
from mtl_jax.data.tokens.vectors import read_vectors
from mtl_jax.data.tokens.words import split_words
from mtl_jax.errors import UserError
from mtl_jax.tasks import Task
from tests.data.files.invented import CASES, sizes, tasks

ENTITIES = "B-LOC B-ORG I-ORG O"


def classes(rows, names):
    return "classification", rows, names.split()


def tags(rows, names):
    return "tagging", rows, names.split()


READINGS = {
    "label_id_lists.tsv": {"2": ("multilabel", 36, ["0", "12", "27", "3", "7"])},
    "label_name_lists.csv": {"labels": ("multilabel", 24, ["delivery", "price", "quality"])},
    "doccano_one_item_label_lists.jsonl": {"label": classes(12, "bad good")},
    "doccano_spans.jsonl": {"label": tags(12, "B-LOC B-ORG O")},
    "prodigy_spans_answer_as_label.jsonl": {"spans": tags(12, "B-LOC B-ORG O")},
    "tokens_beside_sentence.parquet": {"labels": tags(12, "0 1 2 3")},
    "tokens_tags_intent.jsonl": {"tags": tags(24, "B-date B-item O"), "intent": classes(24, "order return")},
    "word_per_row_kaggle.csv": {"Tag": tags(5, ENTITIES), "POS": tags(5, ". DT IN NN NNP VBZ")},
    "wikiann_prefix.txt": {"tags": tags(12, ENTITIES)},
    "classlabel_ner_tags.parquet": {"ner_tags": tags(30, ENTITIES)},
    "missing_labels_question_mark.csv": {"happy": classes(24, "0 1"), "urgent": classes(20, "0 1")},
    "label_studio_choices.json": {"sentiment": classes(12, "Bad Good")},
    "prodigy_accept_reject.jsonl": {"PRAISE": classes(20, "accept reject")},
    "fasttext_single.txt": {"label": classes(20, "bad good")},
    "trec_style.label": {"label": classes(24, "HOW:repair NUMBER:price PLACE:shop")},
    "label_space_text.txt": {"label": classes(40, "0 1 2")},
    "folder_per_class": {"label": classes(12, "bad good")},
    "rows_under_data_key.json": {"label": classes(12, "bad good")},
    "sentiment140_style.csv": {"1": classes(24, "0 4")},
    "anli_style_context_hypothesis.jsonl": {"label": classes(18, "c e n")},
    "vote_counts_beside_class.csv": {"class": classes(30, "0 1 2")},
    "single_quoted.csv": {"1": classes(18, "Home Travel")},
}


def found(name, **settings):
    return inspect_file(str(CASES / name), TaskConfig(**settings))


@pytest.mark.parametrize("name", READINGS)
def test_kinds_rows_and_classes(name):
    assert tasks(found(name)) == READINGS[name]


@pytest.mark.parametrize(
    ("name", "first"),
    [
        (
            "wikiann_prefix.txt",
            {"words": ["Quillco", "Works", "sells", "a", "kettle", "in", "Tarnwick", "."]},
        ),
        (
            "word_per_row_kaggle.csv",
            {"words": ["Zentra", "Works", "sells", "a", "kettle", "in", "Oakhollow", "."]},
        ),
        ("doccano_spans.jsonl", {"label": ["B-ORG", "O", "O", "O", "O", "B-LOC", "O"]}),
        ("fasttext_single.txt", {"text": "the router is faulty since spring"}),
        ("sentiment140_style.csv", {"text": "the mirror is awful since spring", "second": None}),
        ("anli_style_context_hypothesis.jsonl", {"second": "the helmet is faulty in the kitchen"}),
        ("single_quoted.csv", {"text": 'the router is noisy in the kitchen; it\'s "fine" though'}),
    ],
)
def test_the_first_example(name, first):
    example = found(name)["examples"][0]
    assert {key: example.get(key) for key in first} == first


def test_counts():
    assert found("prodigy_accept_reject.jsonl")["labels"] == {"accept": 10, "reject": 10}
    assert found("label_space_text.txt")["lengths"]["total"] == 783


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("nested_ner_two_tag_columns.tsv", "column 3 has more spans"),
        ("period.csv", "'negative.' and 'negative' are two classes"),
        ("anli_style_context_hypothesis.jsonl", "the prose in 'reason' is not used"),
        ("sparse_gold_columns.csv", "'shop_sentiment_gold' is a task, though only 10%"),
        ("single_quoted.csv", "single quotes (')"),
    ],
)
def test_warnings(name, warning):
    (given,) = found(name)["warnings"]
    assert warning in given


def test_the_column_that_a_warning_names_holds_the_entities():
    assert tasks(found("nested_ner_two_tag_columns.tsv", label="3")) == {"3": tags(12, ENTITIES)}


@pytest.mark.parametrize(
    ("name", "right"),
    [
        ("seq_in_seq_out", {"a.intent": ("classification", 2), "a.slots": ("tagging", 4)}),
        ("text_and_labels_files", {"a": ("classification", 2)}),
    ],
)
def test_parallel_files(load, name, right):
    read = load(CASES / name)
    assert {
        n: (task.kind, len(label_set(task.splits["train"].labels, task.kind))) for n, task in read.items()
    } == right
    assert all(sizes(task) == [12, 4, 4] for task in read.values())


@pytest.mark.parametrize(("split", "rows"), [("train", 30), ("test", 12)])
def test_each_file_has_its_own_order_of_class_names(split, rows):
    path = CASES / "classlabel_order_differs" / f"{split}.parquet"
    table = pyarrow.parquet.read_table(path)
    names = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]["label"]["names"]
    examples = read_labelled(str(path), Task("a", "classification", True, tuple(sorted(names))))
    assert len(examples.seconds) == rows
    assert examples.labels == [names[number] for number in table["label"].to_pylist()]


def test_refusals():
    with pytest.raises(UserError, match="question answering"):
        found("squad_style_pretty.json")
    with pytest.raises(UserError, match="is unlabelled"):
        read_labelled(str(CASES / "all_minus_one_test.jsonl"), Task("a", "classification", labels=("0", "1")))


def test_words_to_tag():
    lines = stream_inputs(str(CASES / "words_to_tag.txt"), Task("a", "tagging"))
    hindi, chinese, english = (split_words(text) for text, _ in lines)
    assert hindi == ["मुझे", "दिल्ली", "का", "मौसम", "बताओ"]
    assert chinese == list("今天会下雨吗\uff1f")
    assert unicodedata.normalize("NFC", english[3]) == "Zürich"


def test_vectors_whose_first_word_has_spaces():
    words, table = read_vectors(CASES / "vectors_first_word_has_spaces.txt", set(), 100)
    assert (words[0], table.shape) == (". . .", (13, 4))
