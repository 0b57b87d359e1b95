"""Several labels a row, names for numbered classes, missing labels, and columns that are no tasks."""

import pytest

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import read_examples, read_labelled
from mtl_jax.errors import UserError
from mtl_jax.tasks import Task
from tests.data.files.invented import TAGS, review, tasks, verdict, words


@pytest.fixture
def column(save):
    """A file with these cells, three times over, beside texts."""

    def column(cells, name="label", separator="\t"):
        rows = [f"{review(at)}{separator}{cell}" for at, cell in enumerate(cells * 3)]
        return save("a.txt", [f"text{separator}{name}", *rows])

    return column


def labels(path, **settings):
    found = read_examples(path, TaskConfig(**settings)).labels
    return found[: len(found) // 3]


def test_lists_of_ids_without_a_header(look):
    cells = ["0", "3", "7", "12", "27", "3,12", "0", "7", "27", "7,27", "3", "12"] * 3
    found = look("a.tsv", [f"{review(at)}\t{cell}\tq{at:05x}z" for at, cell in enumerate(cells)])
    assert tasks(found) == {"2": ("multilabel", 36, ["0", "12", "27", "3", "7"])}
    assert found["labels_per_row"] == {1: 30, 2: 6}


@pytest.mark.parametrize("joiner", ["#", "|", ", ", ";", "+"])
def test_joined_names(column, caplog, joiner):
    path = column(["price", "Quality", f"quality{joiner}price", "", "quality", "delivery"])
    assert labels(path) == [("price",), ("quality",), ("price", "quality"), (), ("quality",), ("delivery",)]
    assert "lines 5, 11, 17: an empty 'label' was taken to say that no label applies" in caplog.text


@pytest.mark.parametrize(
    ("cells", "settings", "right"),
    [
        (["1,2,3", "4"], {}, [("1", "2", "3"), ("4",)]),
        (["['a', 'b']", "[]", '["b"]'], {}, [("a", "b"), (), ("b",)]),
        (["[1, 0, 1]", "[0, 0, 0]"], {}, [("0", "2"), ()]),
        (["c#,java", "c++", "c#"], {"kind": "multilabel"}, [("c#", "java"), ("c++",), ("c#",)]),
        (["1 4", "2"], {"kind": "multilabel"}, [("1", "4"), ("2",)]),
        (["a/b", "c, d"], {"label_separator": "/"}, [("a", "b"), ("c, d",)]),
        (["FOOD#PRICE", "FOOD#TASTE", "DRINK#PRICE"], {}, ["FOOD#PRICE", "FOOD#TASTE", "DRINK#PRICE"]),
        (["C", "C#", "C++"], {}, ["C", "C#", "C++"]),
        (["good", "very good", "very"], {}, ["good", "very good", "very"]),
        (["a", "b", "a|b"], {"kind": "classification"}, ["a", "b", "a|b"]),
        (["3", "3,5", "4", "4,5", "5"], {}, [3, 3.5, 4, 4.5, 5]),
        (["0,25", "3,14", "2,7", "1"], {}, [0.25, 3.14, 2.7, 1]),
        (["3", "12", "3,12"], {"decimal": "comma"}, [3, 12, 3.12]),
    ],
    ids=str,
)
def test_what_a_cell_holds(column, cells, settings, right):
    assert labels(column(cells), **settings) == right


@pytest.mark.parametrize(
    "cells",
    [
        ["3", "12", "3,12"],
        ["1", "2", "4,27"],
        ["a", "b", "a|c", "b|d"],
        ["a|b", "b|c", "c|a"],
        ["[]", "['a']"],
    ],
    ids=str,
)
def test_two_readings_need_the_flag(column, cells):
    with pytest.raises(UserError, match="--kind"):
        labels(column(cells))
    assert isinstance(labels(column(cells), kind="multilabel")[0], tuple)


def test_a_rare_joined_cell_is_a_class_and_is_pointed_out(look):
    found = look("a.tsv", [f"{review(at)}\t{verdict(at) if at else 'bad#good'}" for at in range(30)])
    assert found["kind"] == "classification"
    assert "'bad#good' is taken as one class" in found["warnings"][0]


def test_columns_of_0_and_1_are_one_task_when_asked(save, look, caplog):
    rows = [
        "id,text,rude,spam,urgent",
        *(f"{at},{review(at)},{at % 2},{int(at % 3 == 1)},0" for at in range(12)),
    ]
    assert list(look("a.csv", rows)["tasks"]) == ["rude", "spam"]
    path = save("a.csv", [*rows, "12,not scored at all,-1,-1,-1"])
    sets = read_examples(path, TaskConfig(kind="multilabel")).labels
    assert (sets[:5], len(sets)) == ([(), ("rude", "spam"), (), ("rude",), ("spam",)], 12)
    assert "line 14: skipped, no label" in caplog.text
    task = Task("a", "multilabel", labels=("rude", "spam"), label_column="rude | spam | urgent")
    assert read_labelled(path, task).labels == sets
    assert (
        read_labelled(path, Task("a", "multilabel", labels=("rude", "spam"), label_column="tags")).labels
        == sets
    )
    with pytest.raises(UserError, match=r"in column 'id' is not 0 or 1"):
        read_examples(path, TaskConfig(kind="multilabel", label=("id", "rude")))


def test_columns_of_0_and_1_as_spreadsheets_write_them(save):
    rows = [f"{review(at)},{at % 2:.2E},{'０１'[at % 3 == 1]}" for at in range(12)]
    sets = read_examples(
        save("a.csv", ["text,rude,spam", *rows, "Total,6,4"]), TaskConfig(kind="multilabel")
    ).labels
    assert (sets[:3], len(sets)) == ([(), ("rude", "spam"), ()], 12)
    with pytest.raises(UserError, match="line 14: '#REF!' in column 'rude' is not 0 or 1"):
        read_examples(save("a.csv", ["text,rude,spam", *rows, "a b,#REF!,0"]), TaskConfig(kind="multilabel"))


def test_a_known_label_is_not_split(column):
    task = Task("a", "multilabel", labels=("food, drink", "travel"), label_column="label")
    assert read_labelled(column(["food, drink", "Travel"]), task).labels[:2] == [
        ("food, drink",),
        ("travel",),
    ]


def class_label(*names):
    return {"_type": "ClassLabel", "names": names}


NLI = ("entailment", "neutral", "contradiction")


def nli(save, name, count, order):
    rows = [
        {"premise": review(at), "hypothesis": f"it is {NLI[at % 3]}", "label": order.index(NLI[at % 3])}
        for at in range(count)
    ]
    return save(name, rows, {"label": class_label(*order)})


def test_each_file_goes_by_its_own_class_names(save, load, tmp_path):
    nli(save, "train.parquet", 30, NLI)
    nli(save, "test.parquet", 12, sorted(NLI))
    save("dev.csv", ["premise,hypothesis,label", "a b,it is neutral,1", "c d,it is entailment,0"])
    task = load(tmp_path)["a"]
    assert [len(part) for part in task.splits.values()] == [30, 2, 12]
    assert all([f"it is {label}" for label in part.labels] == part.seconds for part in task.splits.values())


def test_a_model_of_numbers_scores_a_file_of_names(save):
    path = nli(save, "a.parquet", 3, NLI)
    for known in (("0", "1", "2"), NLI):
        assert read_labelled(path, Task("a", "classification", True, known)).labels == list(known)
    assert read_examples(path, TaskConfig(label_names=False)).labels == ["0", "1", "2"]
    rows = [{"text": review(at), "label": at} for at in range(3)]
    stars = save("b.parquet", rows, {"label": class_label("1", "2", "3")})
    for known in (("0", "1", "2"), ("1", "2", "3")):
        assert read_labelled(stars, Task("a", "classification", labels=known)).labels == list(known)


def test_names_of_tags_and_of_label_sets(save):
    rows = [{"tokens": words(at), "ner_tags": [1, 2, 0, 0, 0, 0, 3, 0]} for at in range(30)]
    names = {"ner_tags": {"feature": class_label("O", "B-ORG", "I-ORG", "B-LOC"), "_type": "Sequence"}}
    assert read_examples(save("a.parquet", rows, names)).labels == [TAGS] * 30
    rows = [{"text": review(0), "labels": [0, 2]}, {"text": review(1), "labels": [1]}]
    path = save("b.parquet", rows, {"labels": [class_label("joy", "fear", "anger")]})
    assert read_examples(path).labels == [("anger", "joy"), ("fear",)]


@pytest.mark.parametrize("mark", ["?", "NA", "NaN", "-1", "-"])
def test_marks_beside_0_and_1_are_no_class(look, mark):
    rows = [
        f"{review(at)},{at % 2 if at % 5 else mark},{at // 2 % 2 if at % 3 else mark}" for at in range(30)
    ]
    found = look("a.csv", ["text,happy,urgent", *rows])
    assert tasks(found) == {
        "happy": ("classification", 24, ["0", "1"]),
        "urgent": ("classification", 20, ["0", "1"]),
    }
    assert f"took {mark!r} to mean no label, in 6 rows" in found["warnings"][0]
    assert len(look("a.csv", ["text,happy,urgent", *rows], missing="")["labels"]) == 3


@pytest.mark.parametrize(
    ("name", "cells", "settings", "classes"),
    [
        ("gold_label", ["entailment", "neutral", "-"], {}, ["entailment", "neutral"]),
        ("label", ["0", "1", "2", "-1"], {}, ["0", "1", "2"]),
        ("region", ["EU", "NA", "APAC"], {}, ["EU", "NA", "APAC"]),
        ("region", ["EU", "NA", "APAC"], {"missing": "na"}, ["EU", "APAC"]),
        ("label", ["+", "-"], {}, ["+", "-"]),
        ("label", ["1", "-1"], {}, ["1", "-1"]),
        ("sentiment", ["1", "0", "-1"], {}, ["1", "0", "-1"]),
        ("label", ["1", "0", "-1"], {}, ["1", "0", "-1"]),
        ("score", ["0.5", "-1", "-99"], {"missing": "-99"}, [0.5, -1]),
    ],
    ids=str,
)
def test_what_is_a_mark_and_what_a_class(column, name, cells, settings, classes):
    assert labels(column(cells, name), **settings) == classes


def test_minus_one_follows_the_training_rows(column):
    path = column(["-1", "1"])
    for known, right in ((("-1", "1"), ["-1", "1"]), (("0", "1"), ["1", "1"])):
        assert read_labelled(path, Task("a", "classification", labels=known)).labels[:2] == right


@pytest.mark.parametrize("task", [Task("a", "classification", labels=("0", "1")), Task("a", "regression")])
def test_a_file_of_minus_ones_is_unlabelled(save, task):
    path = save("a.jsonl", [{"sentence": review(at), "label": -1, "idx": at} for at in range(12)])
    with pytest.raises(UserError, match="is unlabelled"):
        read_labelled(path, task)


def test_a_class_with_a_full_stop_is_pointed_out(column, caplog):
    labels(column(["negative", "positive", "negative."]))
    assert "'negative.' and 'negative' are two classes" in caplog.text


def test_a_timestamp_is_no_text(look):
    rows = [
        f'"{at % 2 * 4}","{15000 + at}","Tue Mar 03 10:{10 + at}:59 PDT 2015","NO","u{at}","{review(at)}"'
        for at in range(24)
    ]
    found = look("a.csv", rows)
    assert (found["text_columns"], tasks(found)) == (["6"], {"1": ("classification", 24, ["0", "4"])})


def test_a_context_is_paired_a_prediction_is_no_task_and_prose_is_mentioned(look):
    rows = [
        {
            "context": review(at),
            "hypothesis": review(at + 7),
            "label": "enc"[at % 3],
            "model_label": "nce"[at % 3],
        }
        | {"reason": f"because {review(at + 3)}"}
        for at in range(18)
    ]
    found = look("a.jsonl", rows)
    assert found["text_columns"] == ["context", "hypothesis"]
    assert tasks(found) == {"label": ("classification", 18, ["c", "e", "n"])}
    assert found["unused_columns"] == ["model_label"]
    assert "the prose in 'reason' is not used" in found["warnings"][0]


@pytest.mark.parametrize("more", [0, 3])
def test_counts_of_votes_are_no_tasks(look, more):
    def row(at):
        votes = [[2, 1, 0], [0, 3, 0], [1, 0, 2 + more]][at % 3]
        return ",".join(map(str, [at, sum(votes), *votes, at % 3, review(at)]))

    found = look("a.csv", [",count,rude,offensive_language,neither,class,tweet", *map(row, range(30))])
    assert tasks(found) == {"class": ("classification", 30, ["0", "1", "2"])}


def test_a_column_that_is_nearly_empty_is_pointed_out(look):
    rows = [f"{verdict(at)},{verdict(at) * (at % 11 == 0)},{review(at)}" for at in range(40)]
    assert (
        "'tone_gold' is a task, though only 10%"
        in look("a.csv", ["tone,tone_gold,text", *rows])["warnings"][0]
    )


def test_single_quotes_around_cells(save, caplog):
    texts = [review(at) + '; it\'s "fine"' * (at % 3 == 0) for at in range(18)]
    cells = ["'" + text.replace("'", "''") + "'" if ";" in text else text for text in texts]
    path = save("a.csv", [f"{verdict(at)};{cell}" for at, cell in enumerate(cells)])
    assert read_examples(path).texts == texts
    assert "single quotes (')" in caplog.text
    texts = ["'tis fine by me", "'so so'", "it's no good", "'no, never'"]
    assert (
        read_examples(save("b.tsv", [f"{verdict(at)}\t{text}" for at, text in enumerate(texts)])).texts
        == texts
    )
