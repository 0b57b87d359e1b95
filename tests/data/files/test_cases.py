"""Each small file in `cases/` is read right with no options. Their texts are invented and model-labelled."""

import contextlib
import json
import unicodedata

import pyarrow.parquet
import pytest

from mtl_jax.config import TaskConfig
from mtl_jax.data.files.inputs import stream_inputs
from mtl_jax.data.files.labelled import label_set, read_examples, read_labelled
from mtl_jax.data.inspection import inspect_file
from mtl_jax.data.tokens.vectors import read_vectors
from mtl_jax.data.tokens.words import split_words
from mtl_jax.errors import UserError
from mtl_jax.runs.migrations.readings import EARLIER_READINGS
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
        ("period.csv", "'negative.' and 'negative' are two classes"),
        ("anli_style_context_hypothesis.jsonl", "the prose in 'reason' is not used"),
        ("span_period.jsonl", "'B-ORG.' and 'B-ORG' are two classes"),
        ("label_studio_min_three_annotators.json", "agree in 50% of cases"),
        ("single_quoted.csv", "single quotes (')"),
    ],
)
def test_warnings(name, warning):
    (given,) = found(name)["warnings"]
    assert warning in given


def test_the_column_that_a_stop_names_holds_the_entities():
    with pytest.raises(UserError, match="--label-column 3"):
        found("nested_ner_two_tag_columns.tsv")
    assert tasks(found("nested_ner_two_tag_columns.tsv", label="3")) == {"3": tags(12, ENTITIES)}


CLASSES = {"care": 8, "order": 8, "refund": 8}
SLOTS = {"B-PLANT": 24, "B-TOWN": 24, "I-PLANT": 6, "O": 136}
CODES = {"Code 1 | Code 2 | Code 3": (24, CLASSES | {"far": 12, "plant_named": 12})}
# Each task's rows and the count of each label.
COUNTS = {
    "tag_not_last.iob2": {"3": (24, SLOTS)},
    "comment_drops_sentence.conll": {"last": (24, SLOTS)},
    "sentence_per_line.iob": {"intent": (24, CLASSES), "slots": (24, SLOTS)},
    "partly_tagged.conllu": {"upos": (20, {"NOUN": 94, "VERB": 86})},
    "other_span_shapes.json": {"entities": (30, {"B-PLANT": 30, "B-TOWN": 30, "I-PLANT": 7, "O": 208})},
    "spans_by_word_number.json": {
        "intent": (24, {"pickup": 8, "quote": 8, "repair": 8}),
        "entities": (24, {"B-DAY": 24, "B-PART": 24, "I-PART": 6, "O": 144}),
    },
    "examples_per_class.json": {"tag": (24, CLASSES)},
    "header_is_a_class.tsv": {
        "needs_callback": (24, {"False": 16, "True": 8}),
        "tone": (24, {"none": 8, "rude": 8, "warm": 8}),
        "refund": (24, {"none": 8, "refund": 8, "voucher": 8}),
    },
    "header_is_a_question.csv": CODES,
    "code_as_second_text.csv": {"label": (24, CLASSES)},
    "code_columns.csv": CODES,
    "bookkeeping_as_task.csv": {"Emotion": (24, {"anger": 8, "calm": 8, "worry": 8})},
    "split_column.csv": {"label": (24, CLASSES)},
    "minus_one_is_a_class.csv": {"outlook": (60, {"-1": 20, "0": 20, "1": 20})},
    "doccano_emoji.jsonl": {"label": (30, {"B-LOC": 30, "O": 420})},
    "doccano_fasttext_comments.txt": {"label": (40, {"neg": 20, "pos": 20})},
    "label_studio_min_no_entities.json": {"label": (60, {"B-LOC": 40, "O": 540})},
    "label_studio_min_three_annotators.json": {"sentiment": (40, {"neg": 17, "pos": 23})},
    "label_studio_majority.json": {"sentiment": (40, {"pos": 40})},
    "label_studio_per_region.json": {"label": (40, {"B-LOC": 40, "O": 360})},
    "prodigy_textcat_teach.jsonl": {"KITCHEN": (40, {"accept": 19, "reject": 21})},
    "argilla_shape.json": {"label": (20, {"pickup": 5, "quote": 8, "repair": 7})},
    "massive_shape.jsonl": {
        "scenario": (24, {"advice": 8, "shop": 16}),
        "intent": (24, CLASSES),
        "slots": (24, {"B-plant": 24, "B-town": 24, "I-plant": 6, "O": 136}),
    },
    "spacy_pairs.json": {"entities": (24, SLOTS)},
    "cats_one_key.jsonl": {"cats": (24, CLASSES)},
    "nested_rows.json": {"intent": (24, CLASSES), "entities": (24, SLOTS)},
    "rasa_yaml.yml": {"intent": (24, CLASSES), "entities": (24, SLOTS)},
    "chat.jsonl": {"label": (24, CLASSES)},
    "brat": {"entities": (6, SLOTS)},
    "label_studio_min_rating.json": {"rating": (60, dict.fromkeys("12345", 12))},
    "label_studio_min_taxonomy.json": {"taxonomy": (60, {"A/B": 30, "A/C": 30})},
}


@pytest.mark.parametrize("name", COUNTS)
def test_rows_and_counts_of_labels(name):
    read = found(name)
    assert {column: (task["rows"], task["labels"]) for column, task in read["tasks"].items()} == COUNTS[name]
    assert not read["pair"]
    assert found(name, format=read["format"])["tasks"] == read["tasks"]


@pytest.mark.parametrize(
    "name", ["chat.jsonl", "rasa_yaml.yml", "massive_shape.jsonl", "sentence_per_line.iob"]
)
def test_a_layout_gives_the_plain_text_to_train_on_and_to_predict(name):
    read = found(name)
    task = Task("a", "classification", text_columns=tuple(read["text_columns"]))
    inputs = [text for text, _ in stream_inputs(str(CASES / name), task)]
    assert read["examples"][0]["text"] == inputs[0] == "please send some lemon trees in Oxcombe"
    assert len(inputs) == 24


@pytest.mark.parametrize("name", ["split_column.csv", "massive_shape.jsonl"])
def test_a_column_of_splits(load, name):
    assert all(sizes(task) == [12, 6, 6] for task in load(CASES / name).values())


def test_each_span_after_emoji_is_the_town():
    read = read_examples(CASES / "doccano_emoji.jsonl")
    assert {words[tags.index("B-LOC")] for words, tags in zip(read.texts, read.labels, strict=True)} == {
        "Paris"
    }


def test_doccanos_comments_are_no_part_of_a_text():
    assert {len(text.split()) for text in read_examples(CASES / "doccano_fasttext_comments.txt").texts} == {9}


@pytest.mark.parametrize("name", ["literal_fffd.csv", "ascii_with_escape.csv"])
def test_no_false_warning_about_the_encoding(name):
    assert found(name)["warnings"] == []


@pytest.mark.parametrize(
    ("name", "column", "counts"),
    [
        ("label_studio_majority.json", "sentiment", {"neg": 10, "pos": 30}),
        ("label_studio_min_three_annotators.json", "sentiment", {"neg": 53, "pos": 67}),
        ("minus_one_is_a_class.csv", "outlook", {"0": 20, "1": 20}),
        ("prodigy_ner_teach.jsonl", "spans", {"B-LOC": 30, "B-ORG": 30, "O": 660}),
    ],
)
def test_an_earlier_versions_reading_can_be_had_again(name, column, counts):
    readings = []
    for settings in EARLIER_READINGS:
        with contextlib.suppress(UserError):
            readings.append(found(name, text="text", label=column, **settings)["labels"])
    assert counts in readings


def test_a_lone_variation_selector_is_no_word():
    ((text, _),) = stream_inputs(str(CASES / "lone_selector.txt"), Task("a", "tagging"))
    assert split_words(text) == ["the", "ferns", "❤", "arrived", "in", "Brindle"]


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


def test_squads_format_gives_questions():
    assert found("squad_style_pretty.json")["kind"] == "span"


def test_refusals():
    with pytest.raises(UserError, match="says nothing of the other words"):
        found("prodigy_ner_teach.jsonl")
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
