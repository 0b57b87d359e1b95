import concurrent.futures
import dataclasses
import io
import json
import re
import subprocess
import sys
import zipfile

import pytest

from mtl_jax.config import Config, TaskConfig
from mtl_jax.data.files import read_unlabelled
from mtl_jax.data.loading import load_tasks
from mtl_jax.data.public import load_public
from mtl_jax.data.public.catalogue import SETS, find_set
from mtl_jax.data.public.glue import HIDDEN_TESTS
from mtl_jax.data.public.locate import PublicFile, locate, zip_member
from mtl_jax.errors import UserError

CONLL2003 = """\
-DOCSTART- -X- O O

Ana NNP I-NP I-PER
Ruiz NNP I-NP I-PER
left VBD I-VP O

# SYM O O
Ávila NNP I-NP I-LOC
"""
TREEBANK = """\
# text = Don't.
1-2\tDon't\t_\t_\t_\t_\t_\t_\t_\t_
1\tDo\tdo\tAUX\tVB\t_\t0\troot\t_\t_
2\tn't\tnot\tPART\tRB\t_\t1\tadvmod\t_\t_
"""


def load(dataset, view=None, **settings):
    return load_public(TaskConfig(dataset=dataset, **settings), view)


def sizes(data):
    return {name: len(examples) for name, examples in data.splits.items()}


def reviews(count):
    return "".join(f'{row % 2}\t"review {row}\n' for row in range(count))


@pytest.fixture
def kitchen(put):
    put("fudan_mtl/kitchen_housewares.task.test", reviews(4))
    return put("fudan_mtl/kitchen_housewares.task.train", reviews(205))


def test_amazon_keeps_the_order_and_takes_the_last_rows_as_dev(kitchen, capsys):
    data = load("amazon/kitchen")
    assert sizes(data) == {"train": 5, "dev": 200, "test": 4}
    assert data.splits["dev"].texts == [f'"review {row}' for row in range(5, 205)]
    assert data.splits["train"].labels == list("01010")
    assert (data.kind, data.metrics) == ("classification", ("accuracy",))
    assert capsys.readouterr().out == ""
    assert len(list(kitchen.parent.parent.rglob("*"))) == 3


def test_a_changed_file_is_prepared_again(kitchen):
    assert len(load("amazon/kitchen").splits["train"]) == 5
    kitchen.write_text(reviews(207))
    assert len(load("amazon/kitchen").splits["train"]) == 7
    kitchen.write_text(reviews(200))
    with pytest.raises(UserError, match="last 200"):
        load("amazon/kitchen")


def test_a_prepared_set_loads_without_tfds(kitchen):
    load("amazon/kitchen")
    program = (
        "import sys; from mtl_jax.config import TaskConfig; from mtl_jax.data.public import load_public;"
        "print(len(load_public(TaskConfig(dataset='amazon/kitchen')).splits['dev']),"
        "{'tensorflow_datasets', 'jax', 'requests'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "200 set()\n"


def test_two_at_once_prepare_once(kitchen, caplog):
    caplog.set_level("INFO", "mtl_jax")
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        first, second = pool.map(load, ["amazon/kitchen"] * 2)
    assert first == second
    assert caplog.text.count("Preparing amazon/kitchen") == 1


def test_a_damaged_copy_is_named(kitchen, cache):
    load("amazon/kitchen")
    next(cache.rglob("rows.arrow")).write_bytes(b"ARROW1")
    with pytest.raises(UserError, match=r"rows\.arrow is damaged"):
        load("amazon/kitchen")


def test_the_array_records_hold_the_same_rows(kitchen, cache):
    data = load("amazon/kitchen")
    (folder,) = (cache / "prepared").iterdir()
    assert json.loads(next(folder.rglob("dataset_info.json")).read_text())["fileFormat"] == "array_record"
    assert load("tfds:mtl_amazon/kitchen", path=str(folder)).splits == data.splits


def test_conll2003_from_a_folder(put, cache):
    with pytest.raises(UserError, match=r"cannot be downloaded.*data/conll2003 as eng\.train"):
        load("conll2003")
    for name in ("train", "valid", "test"):
        folder = put(f"mine/{name}.txt", CONLL2003).parent
    data = load("conll2003", path=str(folder))
    assert data.splits["dev"].texts == [["Ana", "Ruiz", "left"], ["#", "Ávila"]]
    assert data.splits["dev"].labels == [["I-PER", "I-PER", "O"], ["O", "I-LOC"]]
    assert data.metrics == ("span_f1",)
    assert load("tfds:mtl_conll2003", path=str(next((cache / "prepared").iterdir()))).splits == data.splits
    chunks = load("conll2003", "chunk", path=str(folder))
    assert chunks.splits["test"].labels == [["I-NP", "I-NP", "I-VP"], ["O", "I-NP"]]
    assert load("conll2003", label="chunk", path=str(folder)) == chunks


def test_the_treebank_gives_tags_relations_and_trees(put):
    for split in ("train", "dev", "test"):
        put(f"ud_english_ewt/en_ewt-ud-{split}.conllu", TREEBANK)
    assert load("ud_english_ewt").splits["test"].labels == [["AUX", "PART"]]
    assert load("ud_english_ewt", label="xpos").splits["test"].labels == [["VB", "RB"]]
    relations = load("ud_english_ewt", label="deprel")
    assert (relations.kind, relations.splits["test"].labels) == ("tagging", [["root", "advmod"]])
    trees = load("ud_english_ewt", "parse")
    assert (trees.kind, trees.metrics) == ("parsing", ("las", "uas"))
    assert (trees.splits["dev"].labels, trees.splits["dev"].heads) == ([["root", "advmod"]], [[0, 1]])


def test_snips_gives_both_tasks_or_the_one_that_is_named(put):
    for split in ("train", "valid", "test"):
        put(f"mine/{split}/seq.in", f"play  {split} \nrate it\n")
        put(f"mine/{split}/seq.out", "O B-album \nO O\n")
        folder = put(f"mine/{split}/label", "Play\nRate\n").parent.parent
    tasks = load_tasks(Config(tasks={"s": TaskConfig(dataset="snips", path=str(folder))}))
    intent, slots = tasks["s.intent"], tasks["s.slots"]
    assert (intent.splits["dev"].texts, intent.splits["dev"].labels) == (
        ["play valid", "rate it"],
        ["Play", "Rate"],
    )
    assert (slots.splits["dev"].texts[0], slots.splits["dev"].labels[0]) == (
        ["play", "valid"],
        ["O", "B-album"],
    )
    assert (intent.metrics, slots.metrics) == (("accuracy",), ("span_f1",))
    alone = load_tasks(Config(tasks={"s": TaskConfig(dataset="snips", path=str(folder), label="slots")}))
    assert (list(alone), alone["s"].splits) == (["s"], slots.splits)


def test_goemotions_has_names_for_its_ids(put, cache):
    put("goemotions/emotions.txt", "joy\nfear\nanger")
    for split in ("train", "dev", "test"):
        put(f"goemotions/{split}.tsv", '"so ""so"""\t0,2\tq1\noh no\t1\tq2\n')
    data = load("goemotions")
    assert (data.kind, data.splits["test"].texts) == ("multilabel", ['so "so"', "oh no"])
    assert data.splits["test"].labels == [("anger", "joy"), ("fear",)]
    assert (
        load("tfds:mtl_goemotions", kind="multilabel", path=str(next((cache / "prepared").iterdir()))).splits
        == data.splits
    )


def test_goemotions_names_are_fetched_and_found_as_the_mirror_calls_them(put):
    file = SETS["goemotions"].files["names"]
    assert file.origin.urls[0].endswith("/data/original/labels.txt")
    assert put("goemotions/labels.txt", "joy") == locate(file)


def test_clinc150_by_domain_and_with_ten_shots(put):
    rows = [[f"{intent} {at}", intent] for intent in ("pay", "fly") for at in range(12)]
    put("clinc150/data_full.json", json.dumps({"train": rows, "val": rows, "test": rows, "oos_val": rows}))
    put("clinc150/domains.json", json.dumps({"banking": ["pay"], "travel": ["fly"]}))
    assert sizes(load("clinc150")) == {"train": 24, "dev": 24, "test": 24}
    few = load("clinc150/travel_10shot").splits
    assert (few["train"].texts, len(few["dev"])) == ([f"fly {at}" for at in range(10)], 12)


def test_a_glue_task_from_its_download(server, monkeypatch):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for split in ("train", "dev"):
            archive.writestr(f"{split}.tsv", f'index\tsentence1\tsentence2\tscore\n0\t"{split}\tb"\t3.800\n')
    source = PublicFile("glue_data/STS-B.zip", server.offer("STS-B.zip", buffer.getvalue()))
    files = {
        split: zip_member(f"glue_data/STS-B/{split}.tsv", source, f"{split}.tsv")
        for split in ("train", "dev")
    }
    monkeypatch.setitem(SETS, "glue/stsb", dataclasses.replace(SETS["glue/stsb"], files=files))
    data = load("glue/STS-B")
    assert vars(data.splits["dev"]) == {"texts": ['"dev'], "seconds": ['b"'], "labels": [3.8], "heads": None}
    assert (data.metrics, data.text_columns) == (("pearson", "spearman"), ("sentence1", "sentence2"))


def test_mrpc_is_split_by_its_list_of_dev_ids(put):
    rows = "".join(f"{row % 2}\t{row}\t{row + 10}\tfirst {row}\tsecond\r\n" for row in range(4))
    put(
        "glue_data/MRPC/msr_paraphrase_train.txt",
        "\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\r\n" + rows,
    )
    put("glue_data/MRPC/dev_ids.tsv", "2\t12\n1\t11\n3\t10\n")
    splits = load("glue/mrpc").splits
    assert (splits["train"].texts, splits["dev"].texts) == (["first 0", "first 3"], ["first 1", "first 2"])


@pytest.mark.parametrize(
    ("dataset", "settings", "message"),
    [
        ("amazon/book", {}, "Did you mean 'amazon/books'"),
        ("amazon/books", {}, r"books\.task\.train.*MTL_JAX_DATA/fudan_mtl"),
        ("glue/cola", {}, r"CoLA\.zip.*glue_data/CoLA/train\.tsv"),
        ("glue/cola", {"path": "nowhere"}, r"nowhere has no train\.tsv"),
        ("glue/cola", {"text": "other"}, "`text` does not apply"),
        ("glue/cola", {"kind": "regression"}, "`kind` does not apply"),
        ("conll2000", {"view": "parse"}, "no 'parse' labels"),
    ],
)
def test_mistakes_are_named(dataset, settings, message):
    with pytest.raises(UserError, match=message):
        load(dataset, **settings)


def test_sixteen_domains_and_nine_tasks():
    assert [sum(name.startswith(family) for name in SETS) for family in ("amazon/", "glue/")] == [16, 9]
    assert find_set("amazon/kitchen_housewares") is SETS["amazon/kitchen"]
    checksums = [
        file.origin.sha256 for name in SETS if "amazon" in name for file in SETS[name].files.values()
    ]
    assert len({sha256 for sha256 in checksums if re.fullmatch("[0-9a-f]{64}", sha256)}) == 32


def read(name, view="label"):
    """As the builder reads it, without the seconds that writing records takes."""
    return SETS[name].read(view, SETS[name].locate())


@pytest.mark.parametrize(
    ("domain", "rows"),
    [
        ("apparel", 1600),
        ("baby", 1500),
        ("books", 1600),
        ("dvd", 1600),
        ("electronics", 1598),
        ("kitchen", 1600),
    ],
)
def test_real_amazon(real_data, domain, rows):
    data = read(f"amazon/{domain}")
    assert sizes(data) == {"train": rows - 200, "dev": 200, "test": 400}
    assert {label for split in data.splits.values() for label in split.labels} == {"0", "1"}


@pytest.mark.parametrize(
    ("name", "train", "dev", "test"),
    [
        ("CoLA", 8551, 1043, 1063),
        ("SST-2", 67349, 872, 1821),
        ("MRPC", 3668, 408, 1725),
        ("STS-B", 5749, 1500, 1379),
        ("RTE", 2490, 277, 3000),
        ("WNLI", 635, 71, 146),
    ],
)
def test_real_glue(real_data, name, train, dev, test):
    hidden = HIDDEN_TESTS[name]
    data = read(hidden.dataset)
    assert sizes(data) == {"train": train, "dev": dev}
    assert len(read_unlabelled(locate(hidden.file), hidden.reading)) == test == hidden.rows
    labels = set(data.splits["train"].labels)
    assert labels == set(hidden.labels) if hidden.labels else (min(labels), max(labels)) == (0, 5)


@pytest.mark.parametrize(("name", "dev"), [("QNLI", 5463), ("MNLI-m", 9815), ("QQP", None)])
def test_real_large_glue_tasks_keep_every_line(real_data, name, dev):
    """These may be samples of the official files, so most are measured against their own lines."""
    hidden = HIDDEN_TESTS[name]
    data, paths = read(hidden.dataset), SETS[hidden.dataset].locate()
    assert sizes(data) == {split: len(path.read_bytes().splitlines()) - 1 for split, path in paths.items()}
    assert dev in (None, len(data.splits["dev"]))
    assert ("dev_mismatched" in data.splits) == (name == "MNLI-m")
    assert data.pair
    assert all(set(split.labels) == set(hidden.labels) for split in data.splits.values())
    if name == "QNLI":
        assert len(read_unlabelled(locate(hidden.file), hidden.reading)) == 5463


@pytest.mark.parametrize("name", ["MNLI", "QNLI", "QQP"])
def test_real_rows_in_the_official_layout(real_data, name):
    path = real_data / "glue_official_row_samples" / f"{name}.train.sample.tsv"
    if not path.exists():
        pytest.skip(f"needs {path.name}")
    header, *rows = (line.decode().split("\t") for line in path.read_bytes().splitlines())
    data = find_set(f"glue/{name}").read("label", {"train": path})
    train = data.splits["train"]
    columns = (*data.text_columns, data.label_column)
    for column, values in zip(columns, (train.texts, train.seconds, train.labels), strict=True):
        assert [value.strip() for value in values] == [row[header.index(column)].strip() for row in rows]


def test_real_treebank(real_data):
    data = read("ud_english_ewt", "parse")
    assert sizes(data) == {"train": 12544, "dev": 2001, "test": 2077}
    assert [sum(map(len, split.heads)) for split in data.splits.values()] == [204577, 25147, 25094]


def test_real_chunks(real_data):
    data = read("conll2000", "chunk")
    assert sizes(data) == {"train": 8936, "test": 2012}
    train, test = ({tag for tags in split.labels for tag in tags} for split in data.splits.values())
    assert test - train == {"I-LST"}


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "view"),
    [("amazon/dvd", "label"), ("glue/stsb", "label"), ("ud_english_ewt", "parse"), ("conll2000", "chunk")],
)
def test_real_sets_come_through_the_builders_unchanged(real_data, name, view):
    assert load(name, view) == read(name, view)
