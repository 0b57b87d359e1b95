"""The public files are read right as a user's own, with no options."""

import pytest

from mtl_jax.config import Config, DataConfig, TaskConfig
from mtl_jax.data.inspection import inspect_config, inspect_file
from mtl_jax.data.loading import load_tasks
from mtl_jax.data.public.catalogue import find_set
from mtl_jax.errors import UserError
from tests.data.files.invented import sizes

EVERY_ROW = DataConfig(overlap="keep")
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
    found = inspect_config(Config(tasks={"a": TaskConfig(path=str(real_data / "conll2000"))}, data=EVERY_ROW))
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
    found = inspect_config(Config(tasks=tasks, data=EVERY_ROW))["tasks"].values()
    overlaps = [task["splits"]["test"]["rows_in_train"] for task in found]
    assert (min(overlaps), max(overlaps)) == (7, 14)
    assert max(task["splits"]["train"]["lengths"]["max"] for task in found) == 5940


def both(real_data, path, dataset, views):
    """A folder's tasks as a user's own, which must be the public set's."""
    own = list(
        load_tasks(Config(tasks={"a": TaskConfig(path=str(real_data / path))}, data=EVERY_ROW)).values()
    )
    public = find_set(dataset)
    return own, [public.read(view, public.locate()) for view in views]


def test_snips(real_data):
    own, public = both(real_data, "snips", "snips", ["intent", "slots"])
    assert [task.splits for task in own] == [task.splits for task in public]
    intents, slots = (task.splits["train"].labels for task in own)
    assert sizes(own[0]) == sizes(own[1]) == [13084, 700, 700]
    assert (len(set(intents)), len({tag for tags in slots for tag in tags})) == (7, 72)


def test_goemotions(real_data):
    (own,), (public,) = both(real_data, "goemotions", "goemotions", ["label"])
    names = (real_data / "goemotions/emotions.txt").read_text().split()
    assert (own.kind, sizes(own)) == ("multilabel", [43410, 5426, 5427])
    assert len({label for labels in own.splits["train"].labels for label in labels}) == 28
    for split, part in own.splits.items():
        assert part.texts == public.splits[split].texts
        assert [tuple(sorted(names[int(n)] for n in ids)) for ids in part.labels] == public.splits[
            split
        ].labels


def test_wnut17(real_data):
    (own,), (public,) = both(real_data, "wnut17", "wnut17", ["entity"])
    assert (own.splits, sizes(own)) == (public.splits, [3394, 1009, 1287])
    entities = [sum(tag[0] == "B" for tags in part.labels for tag in tags) for part in own.splits.values()]
    assert entities == [1975, 836, 1079]


def test_clinc150(real_data):
    with pytest.raises(UserError, match=r"tasks\.a\.path=.*'data_full\.json'"):
        both(real_data, "clinc150", "clinc150", [])
    (own,), (public,) = both(real_data, "clinc150/data_full.json", "clinc150", ["label"])
    assert (sizes(own), len(set(own.splits["train"].labels))) == ([15000, 3000, 4500], 150)
    assert [part.labels for part in own.splits.values()] == [part.labels for part in public.splits.values()]
    few = find_set("clinc150/banking_10shot")
    few = few.read("label", few.locate())
    assert sizes(few) == [150, 300, 450]
    train = public.splits["train"]
    first = [text for text, label in zip(train.texts, train.labels, strict=True) if label == "transfer"][:10]
    assert few.splits["train"].texts[:10] == first


@pytest.mark.parametrize("language", ["ar", "de", "en", "zh"])
@pytest.mark.parametrize(("split", "rows"), [("valid", 300), ("test", 500)])
def test_xsid(real_data, language, split, rows):
    found = inspect_file(str(real_data / f"xsid/{language}.{split}.conll"), TaskConfig())["tasks"]
    assert {name: (task["kind"], task["rows"]) for name, task in found.items()} == {
        "intent": ("classification", rows),
        "slots": ("tagging", rows),
    }


@pytest.mark.parametrize("language", ["arb_Arab", "deu_Latn", "eng_Latn"])
def test_sib200(real_data, load, language):
    task = load(real_data / "sib200" / language)["a"]
    assert (sizes(task), len(set(task.splits["train"].labels))) == ([701, 99, 204], 7)


@pytest.mark.parametrize(("folder", "choice"), [("xsid", "en.test.conll"), ("sib200", "eng_Latn")])
def test_a_folder_of_several_sets_names_the_key_and_the_choices(real_data, load, folder, choice):
    with pytest.raises(UserError, match=rf"tasks\.a\.path=.*'{choice}'"):
        load(real_data / folder)
