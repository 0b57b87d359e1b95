"""`--from`, `model.freeze` and `lora`."""

import csv
import json
import shutil

import jax
import numpy as np
import pytest

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.synthetic import load_synthetic
from mtl_jax.errors import UserError
from mtl_jax.experiment.resolve import resolve
from mtl_jax.runs.export import export
from mtl_jax.runs.folder import Folder
from mtl_jax.study import report
from tests.formats.samples import assert_same_answers, unpack
from tests.harness import Harness
from tests.tiny import tiny_config

QUICK = {"train.max_steps": 12, "train.perturbation": 0, "train.learning_rate": 1e-2, "data.buckets": 1}
TEXTS = ["the old novel is not very good", "this pan was lovely", "the lid is dull"]


def later(earlier, tasks, **changes):
    entries = (
        {name: TaskConfig(dataset=f"synthetic/{name}") for name in tasks}
        if isinstance(tasks, list)
        else tasks
    )
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    return override(Config(tasks=entries, init_from=earlier), QUICK | changes)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def params_of(run):
    return mtl_jax.load(run).variables["params"]


def same(first, second):
    return all(jax.tree.leaves(jax.tree.map(np.array_equal, first, second)))


def write_table(path, texts, labels):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *zip(texts, labels, strict=True)])
    return TaskConfig(path=path)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    unpack("version1_sources", folder := tmp_path_factory.mktemp("released"))
    return folder


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A run on a file of its own, and that file's rows."""
    folder, rows = tmp_path_factory.mktemp("first"), load_synthetic("books", None).splits["train"]
    config = tiny_config(
        model__hidden_size=12, model__embedding_size=12, model__dropout=0, train__max_steps=300
    )
    config = config.model_copy(
        update={"tasks": {"books": write_table(folder / "a.csv", rows.texts, rows.labels)}}
    )
    mtl_jax.train(config, folder / "run", devices=1)
    return folder / "run", rows


@pytest.mark.parametrize(
    "method",
    [
        "hard",
        *(pytest.param(name, marks=pytest.mark.long) for name in ("shared-private", "htan-spd", "lora")),
    ],
)
def test_a_task_is_added_to_a_released_run_and_the_old_answers_stay(released, method, tmp_path):
    name = "pretrained" if method == "lora" else method
    before = contents(released / name)
    # The new tasks join an old group and found a new one. Weight decay would move whatever is not held.
    config = later(
        released / name, ["kitchen", "brands"], method=method, model__freeze="shared", train__weight_decay=0.5
    )
    results = mtl_jax.train(config, tmp_path, devices=1)
    model, old = mtl_jax.load(tmp_path), params_of(released / name)
    assert list(model.tasks) == ["books", "stars", "kitchen", "brands"]
    assert_same_answers(model, json.loads((released / "answers.json").read_text())[name])
    now = model.variables["params"]
    assert all(same(own, now[key]) for key, own in old.items() if key != "tasks")
    assert all(
        same(own, now["tasks"][task][key]) for task in old["tasks"] for key, own in old["tasks"][task].items()
    )
    assert np.any(now["tasks"]["kitchen"]["head"]["bias"])
    assert results["test"]["books"] == json.loads(before[released / name / "results.json"])["test"]["books"]
    assert contents(released / name) == before


def test_a_frozen_start_needs_no_old_data_and_then_no_old_run(first, tmp_path):
    shutil.copytree(first[0], earlier := tmp_path / "earlier")
    settings = earlier / "config.json"
    settings.write_text(settings.read_text().replace("a.csv", "gone.csv"))
    with pytest.raises(UserError, match="data of the earlier run's task 'books'"):
        mtl_jax.train(later(earlier, ["kitchen"]), tmp_path / "refused", devices=1)
    export(earlier, exported := tmp_path / "export")
    config = later(
        exported,
        {"again": TaskConfig(dataset="synthetic/books")},
        model__freeze="shared",
        train__max_steps=60,
    )
    assert mtl_jax.train(config, tmp_path / "run", devices=1)["test"]["again"]["accuracy"] > 0.7
    shutil.rmtree(exported)
    longer = mtl_jax.train(override(config, {"train.max_steps": 62}), tmp_path / "run", devices=1)
    assert longer["train"]["resumed_from"] == 60
    assert mtl_jax.load(tmp_path / "run").predict("books", TEXTS) == mtl_jax.load(earlier).predict(
        "books", TEXTS
    )
    assert report(tmp_path / "run").endswith("report.html")


def test_without_freezing_the_result_says_how_the_old_task_moved(first, tmp_path, capsys):
    run, _ = first
    words = [f"--set={key}={value}" for key, value in QUICK.items()]
    words += ["--set", "tasks.kitchen.dataset=synthetic/kitchen", "--devices", "1"]
    assert main(["train", "--from", str(run), "--workdir", str(tmp_path), *words]) == 0
    results, then = (json.loads((own / "results.json").read_text()) for own in (tmp_path, run))
    scores = {"before": then["test"]["books"]["accuracy"], "after": results["test"]["books"]["accuracy"]}
    assert results["moved"] == {"books": {"metric": "accuracy", **scores}}
    assert scores["before"] > 0.7
    assert "test before" in capsys.readouterr().out
    old, new = params_of(run), params_of(tmp_path)
    assert not same(old["encoder"], new["encoder"])
    assert len(new["embedding"]) > len(old["embedding"])  # It has learnt the kitchen's words.
    assert main(["evaluate", str(tmp_path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["test"] == results["test"]


def test_a_new_label_leaves_the_old_ones_their_outputs(first, tmp_path):
    run, rows = first
    labels = [
        "about plots" if "plot" in text else label
        for text, label in zip(rows.texts, rows.labels, strict=True)
    ]
    tasks = {"books": write_table(tmp_path / "b.csv", rows.texts, labels)}
    results = mtl_jax.train(
        later(run, tasks, train__learning_rate=1e-9, train__max_steps=1), tmp_path / "run", devices=1
    )
    assert mtl_jax.load(tmp_path / "run").tasks["books"].labels == (
        *mtl_jax.load(run).tasks["books"].labels,
        "about plots",
    )
    old, new = (params_of(own)["tasks"]["books"]["head"]["kernel"] for own in (run, tmp_path / "run"))
    np.testing.assert_allclose(new[:, :2], old, atol=1e-6)
    assert "f1" not in results["test"]["books"]


def test_rows_that_were_trained_on_stay_out_of_the_new_test_split(first, tmp_path):
    run, rows = first
    more = load_synthetic("kitchen", None).splits["train"]
    entry = write_table(tmp_path / "more.csv", [*rows.texts, *more.texts], [*rows.labels, *more.labels])
    trained = set(Corpus.load(mtl_jax.load(run).config).data["books"].splits["train"].texts)
    alone, after = (
        set(
            resolve(override(config, {"data.split_seed": 1}), on_cpu=True).corpus.split("test")["books"].texts
        )
        for config in (Config(tasks={"books": entry}, method="tfidf"), later(run, {"books": entry}))
    )
    assert trained & alone
    assert len(after) == len(alone)
    assert not trained & after


@pytest.mark.long
def test_a_chain_of_runs_keeps_each_tasks_splits(first, tmp_path, capsys):
    run, rows = first
    entry = write_table(tmp_path / "plots.csv", rows.texts, ["plot" in text for text in rows.texts])
    mtl_jax.train(later(run, {"plots": entry}, model__freeze="shared"), tmp_path / "second", devices=1)
    third = resolve(later(tmp_path / "second", ["stars"]), on_cpu=True).corpus
    assert third.fingerprints["plots"] == Folder(tmp_path / "second").fingerprints()["plots"]
    assert set(third.split("test")["plots"].texts) == set(third.split("test")["books"].texts)
    assert main(["evaluate", str(tmp_path / "second"), "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["test"]) == ["books", "plots"]
    assert Harness(tiny_config(teacher=str(tmp_path / "second"))).setup.teacher.taught == ["books"]


@pytest.mark.long
def test_shared_parts_that_the_new_tasks_do_not_read_are_dropped_aloud(tmp_path, caplog):
    unpack("version1", tmp_path)
    config = later(
        tmp_path / "htan-spd", ["stars"], init_keep="shared", model__freeze="shared", method="hard"
    )
    mtl_jax.train(config, tmp_path / "next", devices=1)
    assert "no place for the earlier run's activations, in_both, marks" in caplog.text


def test_only_the_shared_parts_are_kept(first, tmp_path):
    run, _ = first
    results = mtl_jax.train(
        later(run, ["stars"], init_keep="shared", model__freeze="shared"), tmp_path, devices=1
    )
    assert list(results["test"]) == list(mtl_jax.load(tmp_path).tasks) == ["stars"]
    assert same(params_of(run)["encoder"], params_of(tmp_path)["encoder"])


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("hard", {"model.hidden_size": 64}, "has model.hidden_size=4"),
        ("htan-spd", {"method": "hard"}, "has method=htan-spd.*init_keep=shared"),
        ("hard", {"method": "lora"}, "needs a pretrained encoder"),
        ("hard", {"method": "shared-private", "init_keep": "shared"}, "do not fit"),
        ("hard", {"method": "tfidf"}, "shares nothing"),
        ("hard", {"model.freeze": 2}, "has 1 shared layers"),
        ("hard", {"model.freeze": "shared", "train.balancer": "uncertainty"}, "needs the data of all tasks"),
        (
            "pretrained",
            {"method": "lora", "options.lora.shared_rank": 2, "model.freeze": "shared"},
            "would change",
        ),
        ("hard", {"tasks.books.dataset": "synthetic/stars"}, "books is classification in .* here regression"),
    ],
)
def test_what_cannot_follow_the_earlier_run_is_refused(released, name, changes, words, tmp_path):
    with pytest.raises(UserError, match=words):
        mtl_jax.train(override(later(released / name, ["kitchen"]), changes), tmp_path, devices=1)


def test_the_earlier_run_is_no_workdir(released):
    for workdir in (released / "hard", released / "hard" / "next"):
        with pytest.raises(UserError, match="never written to"):
            mtl_jax.train(later(released / "hard", ["kitchen"]), workdir)


def test_a_gate_cannot_keep_the_old_answers(tmp_path):
    unpack("version1", tmp_path)
    with pytest.raises(UserError, match="each task reads the others'"):
        mtl_jax.train(later(tmp_path / "ABCDE", ["stars"], model__freeze="shared"), tmp_path / "next")


def test_freezing_needs_something_to_hold(tmp_path):
    with pytest.raises(UserError, match="would hold random weights"):
        mtl_jax.train(tiny_config(model__freeze="shared"), tmp_path)


def on_encoder(encoder, method="hard", **changes):
    return tiny_config(method, model__pretrained=str(encoder), model__embedding_size=None, **changes)


def weights_of(run):
    return Folder(run).spec().encoder.load(mtl_jax.load(run).config.model.pretrained)


def test_a_number_holds_so_many_low_layers(tiny_bert, tmp_path):
    mtl_jax.train(on_encoder(tiny_bert, model__freeze=1, train__weight_decay=0.5), tmp_path, devices=1)
    (then, table), now = weights_of(tmp_path), params_of(tmp_path)
    assert np.array_equal(table, now["embedding"])
    assert {name: same(own, now["encoder"][name]) for name, own in then.items()} == {
        "input": True,
        "layer_0": True,
        "layer_1": False,
    }


@pytest.mark.long
def test_lora_learns_on_an_untouched_encoder_and_equals_merged_weights(tiny_bert, tmp_path):
    settings = {"tasks": ("books", "stars"), "train__max_steps": 300, "model__dropout": 0}
    heads_alone = mtl_jax.train(
        on_encoder(tiny_bert, model__freeze="shared", **settings), tmp_path / "heads", devices=1
    )
    config = on_encoder(tiny_bert, "lora", options__lora__shared_rank=2, model__remat=True, **settings)
    results = mtl_jax.train(config, tmp_path / "run", devices=1)
    assert results["test"]["stars"]["pearson"] > heads_alone["test"]["stars"]["pearson"] + 0.1
    export(tmp_path / "run", tmp_path / "export")
    model = mtl_jax.load(tmp_path / "export")
    params, (weights, table) = model.variables["params"], weights_of(tmp_path / "run")
    assert same((weights, table), (params["encoder"], params["embedding"]))
    for adapter in (params["shared_adapter"], params["tasks"]["books"]["adapter"]):
        assert np.abs(adapter["up"]).max() > 0.01
        for layer in range(2):
            weights[f"layer_{layer}"]["query_key_value"]["kernel"] += (
                2 * adapter["down"][layer] @ adapter["up"][layer]
            )
    plain = mtl_jax.models.HardSharing(
        model.tasks, len(table), table.shape[1], encoder=model.module.encoder.clone()
    )
    inputs = model.tokenize("books", TEXTS)
    merged = plain.apply({"params": params | {"encoder": weights}}, task="books", **inputs)
    np.testing.assert_allclose(model.module.apply(model.variables, task="books", **inputs), merged, atol=1e-4)
