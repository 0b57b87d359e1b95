"""The public files are read right as a user's own, with no options."""

import pytest

from mtl_jax.config import Config, TaskConfig
from mtl_jax.data.inspection import inspect_config, inspect_file
from mtl_jax.errors import UserError

AMAZON = {"apparel": 1600, "baby": 1500, "books": 1600, "dvd": 1600, "electronics": 1598}
AMAZON["kitchen_housewares"] = 1600
PAIR = ["sentence1", "sentence2"]
GLUE = {
    "SST-2": (["sentence"], "label", {"train": 67349, "dev": 872, "test": 1821}),
    "MRPC": (["#1 String", "#2 String"], "Quality", {"train": 3668, "dev": 408, "test": 1725}),
    "STS-B": (PAIR, "score", {"train": 5749, "dev": 1500, "test": 1379}),
    "RTE": (PAIR, "label", {"train": 2490, "dev": 277, "test": 3000}),
    "WNLI": (PAIR, "label", {"train": 635, "dev": 71, "test": 146}),
    "QNLI": (["question", "sentence"], "label", {"dev": 5463, "test": 5463}),
    "MNLI": (PAIR, "gold_label", {"dev_matched": 9815}),
    "CoLA": (["sentence"], None, {"test": 1063}),
}
SICK = (["sentence_A", "sentence_B"], ["relatedness_score", "entailment_judgment"])
TABLES = [
    *((f"fudan_mtl/{name}.task.train", rows, ["2"], ["1"]) for name, rows in AMAZON.items()),
    *((f"fudan_mtl/{name}.task.test", 400, ["2"], ["1"]) for name in AMAZON),
    *(
        (f"glue_data/{name}/{split}.tsv", rows, texts, [] if split == "test" else [label])
        for name, (texts, label, sizes) in GLUE.items()
        for split, rows in sizes.items()
    ),
    ("glue_official_row_samples/MNLI.train.sample.tsv", 480, PAIR, ["gold_label"]),
    ("glue_official_row_samples/QQP.train.sample.tsv", 320, ["question1", "question2"], ["is_duplicate"]),
    *(
        (f"uci_sentiment_sentences/{n}_labelled.txt", 1000, ["1"], ["2"])
        for n in ("imdb", "yelp", "amazon_cells")
    ),
    *(
        (f"sick/SICK_{n}.txt", rows, *SICK)
        for n, rows in (("train", 4500), ("trial", 500), ("test_annotated", 4927))
    ),
]


@pytest.mark.parametrize(("name", "rows", "texts", "labels"), TABLES, ids=[case[0] for case in TABLES])
def test_tables(real_data, name, rows, texts, labels):
    found = inspect_file(str(real_data / name), TaskConfig())
    assert (found["rows"], found["text_columns"], found["label_columns"]) == (rows, texts, labels)
    assert found["skipped"] == []
    assert (found["kind"] == "regression") == any("score" in label for label in labels)


@pytest.mark.parametrize(("split", "rows"), [("train", 8551), ("dev", 1043)])
def test_cola_needs_one_flag(real_data, split, rows):
    path = str(real_data / f"glue_data/CoLA/{split}.tsv")
    with pytest.raises(UserError, match="--label-column"):
        inspect_file(path, TaskConfig())
    found = inspect_file(path, TaskConfig(label="2"))
    assert (found["rows"], found["text_columns"], list(found["labels"])) == (rows, ["4"], ["0", "1"])


@pytest.mark.parametrize(
    ("split", "rows", "words"), [("train", 12544, 204577), ("dev", 2001, 25147), ("test", 2077, 25094)]
)
def test_treebank(real_data, split, rows, words):
    found = inspect_file(str(real_data / f"ud_english_ewt/en_ewt-ud-{split}.conllu"), TaskConfig())
    assert (found["rows"], found["lengths"]["total"], len(found["labels"])) == (rows, words, 17)


def test_conll2000(real_data):
    found = inspect_config(Config(tasks={"a": TaskConfig(path=str(real_data / "conll2000"))}))
    train, dev, test = found["tasks"]["a"]["splits"].values()
    assert (train["rows"] + dev["rows"], test["rows"], test["unseen_labels"]) == (8936, 2012, ["I-LST"])


def test_amazon_test_rows_that_are_training_rows(real_data):
    tasks = {
        name: TaskConfig(
            **{key: str(real_data / f"fudan_mtl/{name}.task.{end}") for key, end in ends.items()}
        )
        for ends in [{"train": "train", "dev": "test", "test": "test"}]
        for name in AMAZON
    }
    found = inspect_config(Config(tasks=tasks))["tasks"].values()
    overlaps = [task["splits"]["test"]["rows_in_train"] for task in found]
    assert (min(overlaps), max(overlaps)) == (6, 14)
    assert max(task["splits"]["train"]["lengths"]["max"] for task in found) == 5940
