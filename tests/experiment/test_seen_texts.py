"""No reported score is on a row that the model has seen.

The labels are random, and each text has a word of its own. So a model scores about 1 on the rows that it has
learnt, and at chance on all others.
"""

import csv
import json
import random
import shutil

import numpy as np
import pytest

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples
from mtl_jax.data.synthetic import load_synthetic
from mtl_jax.experiment.resolve import resolve
from mtl_jax.runs.export import export
from mtl_jax.runs.folder import Folder
from mtl_jax.study import report

LABELS = "abcd"
MEMORISES = {
    "model.vectors": "none",
    "model.embedding_size": 16,
    "model.hidden_size": 8,
    "model.blocks": 1,
    "model.dropout": 0,
    "data.buckets": 1,
}
QUICK = {"train.learning_rate": 0.05, "train.perturbation": 0, "train.epochs": 8, "train.eval_every": 10**6}
LINEAR = {"method": "tfidf"}
pytestmark = pytest.mark.usefixtures("no_encoders")


def word(number):
    return "".join(random.Random(number).choices("bcdfghjklmnpqrstvwxz", k=8))


def rows(numbers):
    return [(f"about the {word(at)}", random.Random(f"label {at}").choice(LABELS)) for at in numbers]


def write(path, table, header=("text", "label")):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *table])
    return path


def config_of(path, changes, name="a"):
    return override(Config(tasks={name: TaskConfig(path=path)}), changes)


def evaluate(capsys, *arguments):
    capsys.readouterr()
    assert main(["evaluate", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def assert_chance(score, count):
    assert score < 0.25 + 3.5 * (0.25 * 0.75 / count) ** 0.5


def texts(corpus, *splits):
    return {text for split in splits for examples in corpus.split(split).values() for text in examples.texts}


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """A network that has learnt its rows by heart, its training texts, and no file of them."""
    folder = tmp_path_factory.mktemp("network")
    config = config_of(write(folder / "a.csv", rows(range(400))), MEMORISES | QUICK)
    mtl_jax.train(config, folder / "run", devices=1)
    corpus = Corpus.load(config)
    assert mtl_jax.load(folder / "run").evaluate("a", corpus.split("train")["a"])["accuracy"] > 0.8
    (folder / "a.csv").unlink()
    return folder / "run", corpus


@pytest.mark.parametrize("key", ["init_from", "teacher"])
@pytest.mark.parametrize(
    "changes", [{}, {"data.split_seed": 5}, {"init_keep": "shared"}, {"model.freeze": "shared"}]
)
def test_no_seen_text_is_held_out_although_the_old_file_is_gone(network, key, changes, tmp_path):
    run, before = network
    if key == "teacher":
        changes = {name: value for name, value in changes.items() if name.startswith("data.")} | MEMORISES
    table = [(f"{text.capitalize()}!", label) for text, label in rows(range(100, 600))]
    corpus = resolve(
        config_of(write(tmp_path / "b.csv", table), {key: str(run)} | changes), on_cpu=True
    ).corpus
    dev, test = ({text.lower()[:-1] for text in texts(corpus, split)} for split in ("dev", "test"))
    assert (len(dev), len(test)) == (50, 50)
    assert not dev & texts(before, "train")
    assert not test & texts(before, "train", "dev")


def test_an_export_knows_its_texts_and_holds_none(network, tmp_path):
    run, before = network
    export(run, tmp_path / "export")
    assert len(Folder(tmp_path / "export").seen_texts().train) == len(texts(before, "train"))
    assert not any(
        text.encode() in (tmp_path / "export" / "seen.npz").read_bytes() for text in texts(before, "train")
    )


def test_a_file_is_scored_on_its_unseen_rows(network, tmp_path, capsys):
    printed = evaluate(capsys, network[0], "--file", write(tmp_path / "all.csv", rows(range(500))))
    assert printed["seen_rows"] == {"a": 360}
    assert_chance(printed["file"]["a"]["accuracy"], 140)
    only_seen = [row for row in rows(range(400)) if row[0] in texts(network[1], "train")]
    assert main(["evaluate", str(network[0]), "--file", str(write(tmp_path / "seen.csv", only_seen))]) == 2
    assert "All 320 rows were seen" in capsys.readouterr().err


def test_a_run_whose_file_has_grown_is_scored_on_no_training_row(tmp_path, capsys):
    mtl_jax.train(config_of(write(tmp_path / "a.csv", rows(range(400))), LINEAR), tmp_path / "run")
    write(tmp_path / "a.csv", rows(range(200, 260)) + rows(range(1000, 1010)))
    assert main(["evaluate", str(tmp_path / "run"), "--errors", str(tmp_path / "wrong.jsonl")]) == 0
    assert "Only rows that the run has not trained on" in capsys.readouterr().err
    write(tmp_path / "a.csv", rows(range(400))[::3] + rows(range(1000, 1400)))
    assert_chance(evaluate(capsys, tmp_path / "run")["test"]["a"]["accuracy"], 53)


def test_rows_in_both_train_and_test_do_not_raise_the_score(tmp_path):
    files = {
        split: write(tmp_path / f"{split}.csv", rows(range(*ends)))
        for split, ends in {"train": (0, 400), "dev": (0, 100), "test": (100, 200)}.items()
    }
    results = mtl_jax.train(Config(method="tfidf", tasks={"a": TaskConfig(**files)}), tmp_path / "run")
    assert_chance(results["test"]["a"]["accuracy"], 100)
    assert results["train"]["left_out_rows"] == {"a": {"train": 200}}


def test_pooled_folds_never_test_a_text_that_another_task_trained(tmp_path, capsys):
    tasks = {
        name: TaskConfig(path=write(tmp_path / f"{name}.csv", rows(range(at, at + 400))))
        for name, at in (("a", 0), ("b", 230))
    }
    config = override(Config(tasks=tasks), {"method": "tfidf-pooled", "train.folds": 5})
    results = mtl_jax.train(config, tmp_path / "run")
    for scores in results["train"]["cross_validated"].values():
        assert_chance(scores["accuracy"], 360)
    assert evaluate(capsys, tmp_path / "run") == {split: results[split] for split in ("dev", "test")}


@pytest.fixture(scope="module")
def reviews(tmp_path_factory):
    """Two runs with a class and entities for each text: on a small file, and once it had grown."""
    folder, examples = tmp_path_factory.mktemp("reviews"), load_synthetic("brands").splits["train"]
    records = [
        {
            "tokens": words,
            "tags": tags,
            "label": "books" if {"novel", "story", "plot", "author"} & {*words} else "other",
        }
        for words, tags in zip(examples.texts, examples.labels, strict=True)
    ]
    for name, count in (("old", 30), ("new", 600)):
        (folder / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records[:count]))
        entry = TaskConfig(path=folder / "a.jsonl", label=("label", "tags"))
        mtl_jax.train(Config(method="tfidf", tasks={"a": entry}), folder / name)
    return folder


def test_two_runs_are_compared_on_rows_that_neither_has_seen(reviews, capsys):
    old, new = reviews / "old", reviews / "new"
    forward, backward, same = (
        evaluate(capsys, *runs)["tasks"]["a.label"] for runs in ((old, new), (new, old), (new, new))
    )
    assert (forward["verdict"], backward["verdict"], same["verdict"]) == ("better", "worse", "noise")
    assert forward["gain"] == pytest.approx(forward["scores"][1] - forward["scores"][0])
    assert 0 < forward["gain_interval"][0] < forward["gain"] < forward["gain_interval"][1]
    on_file = evaluate(capsys, old, new, "--file", reviews / "a.jsonl")
    assert on_file["tasks"]["a.label"]["rows"] + on_file["seen_rows"]["a.label"] == 600
    assert on_file["tasks"]["a.label"]["rows"] == forward["rows"] <= 65
    assert main(["evaluate", str(old), str(new)]) == 0
    assert "95% interval" in capsys.readouterr().out


def test_every_task_of_a_file_is_scored_in_one_call(reviews, tmp_path, capsys):
    run, file = reviews / "new", reviews / "a.jsonl"
    for flags in ([], ["--task", "a.label", "--task", "a.tags"]):
        assert list(evaluate(capsys, run, "--file", file, *flags)["file"]) == ["a.label", "a.tags"]
    classes = write(tmp_path / "classes.csv", [("a new novel", "books"), ("a new pan", "other")])
    assert list(evaluate(capsys, run, "--file", classes)["file"]) == ["a.label"]


def test_a_task_is_not_scored_against_anothers_labels(tmp_path, capsys):
    table = [(text, *random.Random(text).choices(["yes", "no"], k=2)) for text, _ in rows(range(100))]
    entry = TaskConfig(
        path=write(tmp_path / "a.csv", table, ("text", "spam", "urgent")), label=("spam", "urgent")
    )
    mtl_jax.train(Config(method="tfidf", tasks={"a": entry}), tmp_path / "run")
    file = write(
        tmp_path / "b.csv", [(f"new text {at}", ["yes", "no"][at % 2]) for at in range(9)], ("text", "spam")
    )
    assert list(evaluate(capsys, tmp_path / "run", "--file", file)["file"]) == ["a.spam"]


def test_every_mistake_is_written_with_its_text(reviews, tmp_path, capsys):
    brand, plain = (
        ["a", "plot", "from", "Qux", "Ltd", "was", "dull"],
        ["a", "pan", "from", "home", "was", "dull"],
    )
    records = [
        {"tokens": brand, "tags": ["O", "O", "O", "O", "O", "O", "B-BRAND"], "label": "other"},
        {"tokens": ["=1+1", *plain[1:2], *plain[4:]], "tags": ["O"] * 4, "label": "unheard of"},
    ]
    (file := tmp_path / "b.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    arguments = [reviews / "new", "--file", file, "--errors", tmp_path / "wrong.csv"]
    evaluate(capsys, *arguments)
    with (tmp_path / "wrong.csv").open(encoding="utf-8-sig", newline="") as table:
        wrong = {(row["task"], row["text"]): row for row in csv.DictReader(table)}
    assert wrong["a.label", " ".join(brand)]["predicted"] == "books"
    assert wrong["a.label", "'=1+1 pan was dull"]["label"] == "unheard of"
    assert wrong["a.tags", " ".join(brand)]["label"] == "dull (BRAND)"
    assert wrong["a.tags", " ".join(brand)]["predicted"].startswith("Qux")
    assert len(wrong) == 3
    assert main(["evaluate", *map(str, arguments)]) == 2
    assert "--overwrite" in capsys.readouterr().err


def test_repeating_a_finished_warm_start_keeps_the_scores_of_a_run_that_is_gone(network, tmp_path):
    earlier = shutil.copytree(network[0], tmp_path / "earlier")
    changes = {"init_from": str(earlier), "model.freeze": "shared", "train.max_steps": 2}
    config = config_of(write(tmp_path / "b.csv", rows(range(1000, 1100))), changes, "b")
    first = mtl_jax.train(config, tmp_path / "run", devices=1)
    shutil.rmtree(earlier)
    assert list(first["test"]) == ["b", "a"]
    assert mtl_jax.train(config, tmp_path / "run", devices=1)["test"] == first["test"]


def test_a_linear_auto_run_is_continued_and_keeps_its_answers(tmp_path, capsys):
    first, texts = tmp_path / "first", [text for text, _ in rows(range(5))]
    mtl_jax.auto(config_of(write(tmp_path / "a.csv", rows(range(300))), {}), first, 0.001)
    results = mtl_jax.train(
        config_of(write(tmp_path / "a2.csv", rows(range(600))), {"init_from": str(first)}), tmp_path / "more"
    )
    assert_chance(results["moved"]["a"]["before"], 60)
    (tmp_path / "a.csv").unlink()
    config = config_of(
        write(tmp_path / "b.csv", rows(range(200, 700))),
        {"init_from": str(first), "model.freeze": "shared"},
        "b",
    )
    results, answers = mtl_jax.train(config, tmp_path / "frozen"), mtl_jax.load(first).predict("a", texts)
    assert results["test"]["a"] == json.loads((first / "results.json").read_text())["test"]["a"]
    shutil.rmtree(first)
    export(tmp_path / "frozen", tmp_path / "export")
    for place in ("frozen", "export"):
        model = mtl_jax.load(tmp_path / place)
        assert list(model.tasks) == ["a", "b"]
        assert model.predict("a", texts) == answers
    assert evaluate(capsys, tmp_path / "frozen")["test"] == {"b": results["test"]["b"]}
    assert report(tmp_path / "frozen").endswith("report.html")


@pytest.mark.long
@pytest.mark.parametrize("seed", range(2))
def test_through_a_models_life_no_reported_score_leaves_chance(seed, tmp_path, capsys):
    draw, size, file = random.Random(seed), 400, tmp_path / "a.csv"
    runs = [tmp_path / "run0"]
    mtl_jax.train(config_of(write(file, rows(range(size))), MEMORISES | QUICK), runs[0], devices=1)
    for step in draw.sample(["from", "shared", "teacher", "auto"], 4):
        size += draw.randint(100, 200)
        if draw.random() < 0.5:
            file = file.rename(tmp_path / f"{step}.csv")
        table = draw.sample(rows(range(size)), size)
        write(file, [(draw.choice([text, f"{text.title()}."]), label) for text, label in table])
        run, splits = tmp_path / step, {"data.split_seed": draw.randrange(100)}
        if step == "auto":
            results = mtl_jax.auto(config_of(file, MEMORISES | QUICK | splits), run, 60, devices=1)
        else:
            changes = (
                {"teacher": str(runs[-1])} | MEMORISES if step == "teacher" else {"init_from": str(runs[-1])}
            )
            changes |= {"init_keep": "shared"} if step == "shared" else {}
            results = mtl_jax.train(config_of(file, QUICK | splits | changes), run, devices=1)
        learnt = mtl_jax.load(run).evaluate("a", Examples(*map(list, zip(*table, strict=True))))
        assert learnt["accuracy"] > 0.6  # So a leak would show.
        for scores in (results, evaluate(capsys, run)):
            assert_chance(max(scores[split]["a"]["accuracy"] for split in ("dev", "test")), size // 10)
        for moved in (results.get("moved") or {}).values():
            assert_chance(max(moved["before"], moved["after"]), size // 10)
        for earlier in runs:
            on_file = evaluate(capsys, earlier, "--file", file)
            assert_chance(on_file["file"]["a"]["accuracy"], size - on_file["seen_rows"]["a"])
        compared = evaluate(capsys, runs[-1], run)["tasks"]["a"]
        assert_chance(np.max(compared["scores"]), compared["rows"])
        runs.append(run)
