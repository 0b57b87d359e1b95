"""Runs of two stages: what they learn, how they resume, and which model then serves each task."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import flatten_dict

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.config import load_config, override
from mtl_jax.errors import UserError
from mtl_jax.experiment.run import train
from mtl_jax.runs.export import export
from mtl_jax.runs.folder import Folder
from mtl_jax.study import compare, report
from mtl_jax.study.plan import plan_arms
from tests.runs.helpers import assert_identical, checkpoints, interrupt, lines, results, trained
from tests.tiny import tiny_config
from tests.training.test_step import same

ALGORITHMS = ("maml", "fomaml", "reptile")
MEMBERS = ("", "fine_tuned/task_0", "fine_tuned/task_1")
FIRST_STEPS, EPOCH = 114, 38  # The second is of fine-tuning.
TEXTS = ["the plot is very good", "this kettle is not fine"]


def staged(algorithm="reptile", **overrides):
    """`books` is in the first stage, `kitchen` in both, and `copy`, which has books' data, in the second."""
    options = {"tasks_per_step": 2, "inner_steps": 2 if algorithm == "reptile" else 1, "inner_rate": 0.1}
    settings = {f"options__{algorithm}__{key}": own for key, own in options.items() if algorithm != "joint"}
    settings |= {
        "tasks__copy__dataset": "synthetic/books",
        "model__hidden_size": 8,
        "model__embedding_size": 8,
        "model__dropout": 0.1,
        "train__algorithm": algorithm,
        "train__learning_rate": 3e-2,
        "train__max_steps": FIRST_STEPS,
        "train__eval_every": EPOCH,
        "train__source_tasks": "books,kitchen",
        "train__fine_tune_tasks": "kitchen,copy",
        "train__fine_tune_epochs": 1,
    }
    return tiny_config(**settings | overrides)


@pytest.fixture(scope="module")
def run():
    return trained(staged(), 1)


@pytest.mark.long
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_learns_and_fine_tuning_learns_a_new_task_from_it(algorithm):
    """Half of the answers are right by chance. From a random start, one epoch of `copy` reaches 0.6."""
    found = results(trained(staged(algorithm), 1))
    assert found["train"]["steps"] == FIRST_STEPS + 2 * EPOCH
    assert found["test"]["books"]["accuracy"] > 0.8
    assert found["test"]["copy"]["accuracy"] > 0.9


def test_each_stage_trains_and_scores_only_its_tasks(run):
    def tasks(line):
        return {key.split("/")[1] for key in line if "/" in key}

    scored = [line for line in lines(run) if "dev" in line]
    assert [line["step"] for line in scored] == [38, 76, 114, 152, 190]
    assert [tasks(line) for line in scored] == [{"books", "kitchen"}] * 3 + [{"kitchen"}, {"copy"}]
    assert [line["epoch"] for line in scored] == [2, 4, 6, 7, 7]
    found = results(run)
    assert found["train"]["first_stage"]["dev"] == max(line["dev"] for line in scored[:3])
    assert [found["dev"][name]["accuracy"] for name in ("kitchen", "copy")] == [
        line["dev"] for line in scored[3:]
    ]


def test_fine_tuning_starts_from_the_best_checkpoint_with_new_heads_and_a_new_optimizer(
    run, tmp_path, monkeypatch
):
    folder = shutil.copytree(
        run, tmp_path / "run", ignore=shutil.ignore_patterns("fine_tuned", "results.json")
    )
    first = checkpoints(folder)
    progress, params, state = first.latest()
    first.save(200, jax.tree.map(np.zeros_like, params), state, progress | {"step": 200})  # Later, and worse.
    first.close()
    best, starts = first.best("params")[1][0], []

    class Watch(mtl_jax.Callback):
        def on_start(self, loop):
            if not loop.step:
                starts.append(
                    (jax.tree.map(np.array, loop.state), loop.trainer.stack, loop.loader.layout.names)
                )

    train(staged(), folder, devices=1, callbacks=[Watch()])
    assert len(starts) == 2
    assert best["embedding"].any()
    for state, stack, names in starts:
        params = stack.unstack(state.params, names)
        assert same(params | {"tasks": {}}, best | {"tasks": {}})
        assert not params["tasks"]["kitchen"]["head"]["bias"].any()
        assert not np.isin(
            params["tasks"]["kitchen"]["head"]["kernel"], best["tasks"]["kitchen"]["head"]["kernel"]
        ).any()
        assert not any(leaf.any() for leaf in jax.tree.leaves(state.optimizer))


@pytest.mark.parametrize(
    "algorithm",
    ["maml", *(pytest.param(name, marks=pytest.mark.long) for name in ("reptile", "joint"))],
)
def test_resuming_is_exact_in_either_stage(algorithm, tmp_path, monkeypatch):
    config, whole = staged(algorithm), trained(staged(algorithm), 1)
    for member, at in ((0, 45), (1, 5)):
        interrupt(config, tmp_path, at, stage=member, devices=1)
    assert train(config, tmp_path, devices=1)["train"]["resumed_from"] == FIRST_STEPS + 5
    assert_identical(tmp_path, whole, MEMBERS)


def test_each_task_is_served_by_its_own_model(run):
    model, spec = mtl_jax.load(run), Folder(run).spec()
    for name, member in zip(("books", "kitchen", "copy"), MEMBERS, strict=True):
        inputs, own = model.tokenize(name, TEXTS), {"params": checkpoints(run, member).best("params")[1][0]}
        apply = jax.jit(spec.stages[0].model.apply, static_argnames="task")
        expected = apply(own, **inputs, task=name)
        by_module = jax.jit(model.module.apply, static_argnames="task")(model.variables, **inputs, task=name)
        np.testing.assert_allclose(by_module, expected, atol=1e-5)
        said = [list(answer["probabilities"].values()) for answer in model.predict(name, TEXTS)]
        np.testing.assert_allclose(said, jax.nn.softmax(expected), atol=1e-4)


def test_an_export_holds_each_tasks_model(run, tmp_path, capsys):
    manifest = export(run, tmp_path / "out")
    for (name, task), member in zip(manifest["tasks"].items(), MEMBERS, strict=True):
        weights = safetensors.numpy.load_file(tmp_path / "out" / task["weights"])
        assert same(
            weights["params/embedding"], checkpoints(run, member).best("params")[1][0]["embedding"]
        ), name
    assert main(["evaluate", str(tmp_path / "out"), "--split", "test", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"test": results(run)["test"]}


@pytest.mark.long
def test_a_finished_run_takes_fine_tuning_and_makes_it_anew_if_the_first_stage_goes_on(tmp_path, caplog):
    plain = staged("joint", train__source_tasks="", train__fine_tune_tasks="", train__fine_tune_epochs=0)
    tuned = override(plain, {"train.fine_tune_epochs": 1, "train.fine_tune_learning_rate": 0.01})
    folder = tmp_path / "run"
    train(plain, folder, devices=1)
    assert train(tuned, folder, devices=1)["train"]["resumed_from"] == FIRST_STEPS
    assert_identical(folder, trained(tuned, 1), (*MEMBERS, "fine_tuned/task_2"))
    for changes in ({"train.fine_tune_epochs": 0}, {"train.fine_tune_tasks": "books"}):
        with pytest.raises(UserError, match="config differed"):
            train(override(tuned, changes), folder, devices=1)

    longer = override(tuned, {"train.fine_tune_epochs": 2})
    assert train(longer, folder, devices=1)["train"]["resumed_from"] == FIRST_STEPS + 3 * EPOCH
    found = train(override(longer, {"train.max_steps": 130}), folder, devices=1)["train"]
    assert (found["resumed_from"], found["steps"]) == (FIRST_STEPS, 130 + 6 * EPOCH)
    assert "fine-tuned models are deleted" in caplog.text

    export(folder, tmp_path / "out")  # The joint model serves no task.
    assert sorted(path.stem for path in (tmp_path / "out").glob("weights*")) == [
        f"weights_{n}" for n in (1, 2, 3)
    ]
    exported = mtl_jax.load(tmp_path / "out")
    assert exported.predict("copy", TEXTS) == mtl_jax.load(folder).predict("copy", TEXTS)
    kept, every = (flatten_dict(each.variables) for each in (exported, mtl_jax.load(folder)))
    changed = {path for path in every if not same(kept[path], every[path])}
    # The heads of tasks that a model does not serve are left out, and read as zeros.
    assert changed
    assert all("head" in path and not kept[path].any() for path in changed)


@pytest.mark.long
@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("htan-spd", {"train__balancer": "famo", "train__perturbation": 0.1}),
        ("cross-stitch", {"train__algorithm": "fomaml", "model__train_vectors": False}),
    ],
)
def test_other_methods_take_both_stages_and_report(method, settings, tmp_path):
    config = tiny_config(method, ("books", "kitchen", "stars"), train__fine_tune_epochs=1, **settings)
    train(config, tmp_path, devices=1)
    last = lines(tmp_path)[-1]
    plain = {key for key in last if "/" not in key}
    assert plain == {"step", "epoch", "loss", "gradient_norm", "learning_rate", "dev"}
    assert last["loss"] == last["loss/stars"]
    assert "went on alone" in Path(report(tmp_path)).read_text()


@pytest.mark.long
def test_a_study_compares_them_with_one_baseline(tmp_path):
    config = staged("joint", train__max_steps=None, train__epochs=1)
    variants = {
        name: {"train.algorithm": name, f"options.{name}.tasks_per_step": 2} for name in ALGORITHMS[1:]
    }
    summary = compare(override(config, {"variants": variants}), tmp_path, ["hard", *variants], 1, devices=1)
    assert {"single-stack", "hard", "fomaml", "reptile"} <= set(summary["methods"])
    assert not summary["unfinished"]
    assert "first_stage" not in results(tmp_path / "single-stack-seed0")["train"]
    assert results(tmp_path / "reptile-seed0")["train"]["first_stage"]["steps"] == 8


@pytest.mark.parametrize("name", ["glue", "glue_minilm", "glue_sampled"])
def test_the_shipped_variants_share_plain_fine_tuning_as_their_baseline(name):
    config = load_config(name)
    arms = plan_arms(config, ["mt-dnn", *ALGORITHMS], 1, {})
    assert {arm.baseline for arm in arms.values()} == {"single"}
    assert [arm.config.train.algorithm for arm in arms.values()] == ["joint", "joint", *ALGORITHMS]
    assert [bool(arm.config.train.fine_tune_epochs) for arm in arms.values()] == [False, *[True] * 4]
    own = arms["maml"].config.train
    assert {*own.source_tasks, *own.fine_tune_tasks} in (set(), set(config.tasks))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "single"}, "no use for train.fine_tune_epochs"),
        ({"train__balancer": "dwa"}, "reptile takes no balancer"),
        ({"train__schedule": "all"}, "cannot follow train.schedule=all"),
        ({"train__algorithm": "joint", "train__balancer": "famo"}, "train.source_tasks picks some"),
        ({"options__reptile__inner_steps": 0}, "options.reptile.inner_steps cannot be 0"),
        ({"train__source_tasks": "book"}, "no main task 'book'. Did you mean 'books'"),
        ({"train__fine_tune_tasks": "kitchen"}, "No stage would train copy.*train.fine_tune_tasks"),
        ({"train__fine_tune_epochs": 0}, "No stage would train copy.*train.fine_tune_epochs"),
    ],
)
def test_settings_that_do_not_fit_are_refused(changes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        train(staged(**changes), tmp_path)
