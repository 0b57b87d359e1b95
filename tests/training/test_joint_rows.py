import collections
import dataclasses
import json

import jax
import numpy as np
import pytest

import mtl_jax
from mtl_jax.config import TaskConfig, override
from mtl_jax.data.batches import join_tasks, task_batch
from mtl_jax.data.synthetic import load_synthetic
from mtl_jax.losses import Clock, Regulariser
from mtl_jax.losses.perturbation import steepest_shift
from mtl_jax.models import HardSharing
from mtl_jax.runs.checkpoints import Checkpoints
from mtl_jax.runs.storage import open_store
from mtl_jax.training.objective import OBJECTIVE, Objective
from mtl_jax.training.progress import Progress
from tests.harness import Harness
from tests.runs.helpers import interrupt
from tests.tiny import tiny_config, write_tiny_bert
from tests.training.test_step import PLAIN, assert_close, same

long = pytest.mark.long
COLUMNS = [f"c{n}" for n in range(6)]
KINDS = ("c0", "gaps", "score", "slots")  # Two of one group, and two more groups.


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A file for each task and split, all on the same sentences. Brands are capitalised."""
    folder = tmp_path_factory.mktemp("joint")
    for split, examples in load_synthetic("brands").splits.items():
        rows = collections.defaultdict(list)
        for at, (words, tags) in enumerate(zip(examples.texts[:120], examples.labels, strict=False)):
            text, branded = " ".join(words), "yes" if set(tags) != {"O"} else "no"
            labels = {name: "abc"[len(words) // (n + 1) % 2] for n, name in enumerate(COLUMNS)}
            labels |= {"c0": branded, "score": len(words) / 7}
            labels |= {"gaps": "abc"[len(words) % 3]} if at % 5 > 1 else {}
            labels |= {"few": "ab"[at // 10 % 2]} if at % 10 == 0 else {}
            for name, label in labels.items():
                rows[name].append({"text": text, "label": label})
            rows["slots"] += [{"tokens": words, "tags": tags}] * (at % 7 > 0)
        for name, own in rows.items():
            (folder / f"{name}.{split}.jsonl").write_text("\n".join(map(json.dumps, own)))
    return folder


def config_of(folder, names, method="hard", **settings):
    splits = {"train": "train", "dev": "dev", "test": "test"}
    tasks = {
        name: TaskConfig(**{key: str(folder / f"{name}.{split}.jsonl") for key, split in splits.items()})
        if name != "books"
        else TaskConfig(dataset="synthetic/books")
        for name in names
    }
    changes = {key.replace("__", "."): value for key, value in settings.items()}
    return override(tiny_config(method).model_copy(update={"tasks": tasks}), changes)


def epoch(harness):
    schedule = harness.setup.data_loaders(1)[0].schedule
    return [schedule[step] for step in range(schedule.steps_per_epoch)]


def objective_of(harness, **more):
    weights = jax.numpy.array([harness.layout.tasks[name].weight for name in harness.layout.names])
    regularisers = dict(harness.trainer.regularisers) | more
    states = harness.random_state.regularisers | dict.fromkeys(more, ())
    return Objective(harness.stack, regularisers, states, weights, Clock(0, 1.0, 1))


def step_loss(harness, joint=True, objective=None):
    """The first step's loss, as a function of all parameters. Tokens index the whole table."""
    loader = harness.setup.data_loaders(1)[0]
    loader = dataclasses.replace(loader, config=override(loader.config, {"model.train_vectors": False}))
    batches = jax.tree.map(
        lambda array: array[0, 0], loader.assemble(loader.schedule[0]._replace(joint=joint), 0).batches
    )

    def loss(units):
        arguments = (units, harness.stack.tables(units), batches, jax.random.key(0))
        values = (objective or objective_of(harness)).of_step(*arguments)
        return sum(own[OBJECTIVE].sum() for own in values.values())

    return loss


def labelled_batch(harness, name, planned):
    """Only the rows that the task labels, as a run without joint rows would pad them."""
    layout, rows = harness.layout, planned.rows[name]
    arguments = (harness.setup.training_rows[name], rows[rows >= 0], len(rows), max(planned.lengths.values()))
    return task_batch(layout.tasks[name], layout.indices[name], *arguments)


def separate_loss(harness):
    planned = epoch(harness)[0]

    def loss(units):
        params, total = harness.by_name(units), 0
        for name in planned.rows:
            batch = join_tasks([labelled_batch(harness, name, planned)])
            total += harness.values(params, harness.layout.group_of[name], batch)[OBJECTIVE].sum()
        return total

    return loss


def value(harness, loss):
    return float(jax.jit(loss)(harness.random_state.params))


def assert_same_loss_and_gradient(harness, first, second):
    ours, theirs = (jax.jit(jax.value_and_grad(f))(harness.random_state.params) for f in (first, second))
    assert np.abs(ours[1]["embedding"]).max() > 1e-4
    for (path, a), b in zip(jax.tree.leaves_with_path(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-5 * max(1, np.abs(b).max()), rtol=1e-3, err_msg=str(path))


def scanned(function, *arguments):
    """The units that all loops of the compiled function carry: a measure of its LSTM passes."""
    lines = jax.jit(function).lower(*arguments).as_text().splitlines()
    shapes = [line.rpartition(" : ")[2] for line in lines if "stablehlo.while" in line]
    sizes = [size.split("x")[:-1] for line in shapes for size in line.replace("tensor<", "").split(", ")]
    return sum(int(np.prod(list(map(int, size)))) for size in sizes)


def test_an_epoch_holds_each_label_once_beside_its_own_text(folder):
    harness = Harness(config_of(folder, (*KINDS, "few", "books")))
    steps, rows = epoch(harness), harness.setup.training_rows
    assert {frozenset(step.rows) for step in steps} == {
        frozenset(KINDS),
        frozenset({"few"}),
        frozenset({"books"}),
    }
    assert sum(step.joint for step in steps) == 8  # 120 texts in batches of 16.
    for name in rows:
        drawn = np.concatenate([step.rows[name] for step in steps if name in step.rows])
        assert sorted(drawn[drawn >= 0]) == list(range(len(rows[name])))
    train = harness.setup.corpus.split("train")
    for step in (step for step in steps if step.joint):
        for text, words in zip(step.rows["c0"], step.rows["slots"], strict=True):
            assert words < 0 or train["c0"].texts[text] == " ".join(train["slots"].texts[words])
    assert rows["c0"].marks.any()  # Or it would not read what the tagger reads.


@pytest.mark.parametrize(
    ("names", "settings"),
    [
        (("c0", "books"), {}),
        (KINDS, {"train__joint_rows": False}),
        (KINDS, {"train__balancer": "pcgrad"}),
        (("c0", "c1", "books"), {"train__schedule": "all"}),
    ],
)
def test_other_runs_keep_their_rows_and_their_schedule(folder, names, settings):
    config = config_of(folder, names, **settings)
    ours, plain = Harness(config), Harness(override(config, {"train.joint_rows": False}))
    assert ours.layout.tasks == ours.setup.corpus.tasks
    assert not any(step.joint for step in epoch(ours))
    assert same(epoch(ours), epoch(plain))


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("hard", {}),
        pytest.param("hard", {"model__block": "attention", "model__remat": True}, marks=long),
        pytest.param("hard", {"tasks__slots__head": "crf"}, marks=long),
        *(
            pytest.param(m, {}, marks=long)
            for m in ("DE", "BCDE", "htan-spd", "taan", "mmoe", "cross-stitch")
        ),
    ],
)
def test_loss_and_gradient_equal_those_of_separate_passes(folder, method, settings):
    harness = Harness(config_of(folder, KINDS, method, model__dropout=0, tasks__gaps__weight=3, **settings))
    assert_same_loss_and_gradient(harness, step_loss(harness), separate_loss(harness))


@long
def test_a_pretrained_encoder_takes_joint_rows(folder, tmp_path):
    pytest.importorskip("transformers")
    settings = {"model__pretrained": str(write_tiny_bert(tmp_path)), "model__embedding_size": None}
    harness = Harness(config_of(folder, KINDS[:3], model__dropout=0, **settings))
    assert epoch(harness)[0].joint
    assert_same_loss_and_gradient(harness, step_loss(harness), separate_loss(harness))


def test_joint_rows_of_long_texts_give_the_loss_and_gradient_of_separate_passes(folder):
    settings = {"model__dropout": 0, "model__causal": True, "data__max_length": 14, "train__batch_size": 200}
    harness = Harness(config_of(folder, ("c0", "score", "slots"), **settings))
    (planned,) = epoch(harness)
    assert set(planned.rows) == {"c0", "score", "slots"}
    assert set(planned.lengths.values()) == {4 * 14}
    assert_same_loss_and_gradient(harness, step_loss(harness), separate_loss(harness))


def test_the_perturbation_shifts_each_text_along_the_gradient_of_all_its_losses(folder):
    settings = {
        "model__dropout": 0,
        "train__perturbation": 0.3,
        "tasks__gaps__weight": 3,
        "model__causal": True,
    }
    harness = Harness(config_of(folder, ("gaps", "slots"), **settings))
    planned, layout = epoch(harness)[0], harness.layout
    batches = {
        name: task_batch(
            layout.tasks[name], layout.indices[name], harness.setup.training_rows[name], rows, 16, 24
        )
        for name, rows in planned.rows.items()
    }

    def expected(units):
        def loss(shift, params):
            return sum(
                layout.tasks[name].weight
                * harness.model.apply(
                    {"params": params}, batch._replace(shift=shift), name, method="forward"
                ).loss
                for name, batch in batches.items()
            )

        params, (first, second) = harness.by_name(units), batches.values()
        vectors = params["embedding"][np.maximum(first.tokens, second.tokens)]
        gradient = jax.grad(loss)(np.zeros(vectors.shape, np.float32), params)
        return loss(steepest_shift(gradient, vectors, first.mask | second.mask, 0.3), params)

    assert value(harness, step_loss(harness)) == pytest.approx(value(harness, expected), rel=1e-4)


@pytest.mark.parametrize(
    ("method", "names"),
    [
        pytest.param("hard", COLUMNS, marks=long),
        ("hard", KINDS),
        *(pytest.param(m, KINDS, marks=long) for m in ("mmoe", "B", "cross-stitch")),
    ],
)
def test_the_shared_layers_run_once(folder, method, names):
    config = config_of(folder, names, method, train__perturbation=0.1)
    # A CRF has a scan of its own.
    harness = Harness(
        mtl_jax.config.override(config, {f"tasks.{name}.head": "softmax" for name in config.tasks})
    )
    params = harness.random_state.params
    joint, apart = (scanned(jax.grad(step_loss(harness, joint)), params) for joint in (True, False))
    assert apart / joint == pytest.approx(len(names), rel=0.1)


class Halved(Regulariser):
    def prepare(self, model, forward, batch, clock):
        return batch._replace(label_weights=batch.label_weights / 2)


class WithTaskVectors(HardSharing):
    def states(self, vectors, segments, batch, task, train):
        return super().states(vectors + batch.task, segments, batch, task, train)


def test_what_depends_on_the_task_is_never_shared(folder):
    harness = Harness(config_of(folder, ("c0", "gaps", "score"), model__dropout=0, model__causal=True))
    model = harness.stack.model
    halved = step_loss(harness, objective=objective_of(harness, halved=Halved()))
    assert value(harness, halved) == pytest.approx(value(harness, step_loss(harness)) / 2, rel=1e-5)

    fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    harness.stack = dataclasses.replace(harness.stack, model=WithTaskVectors(**fields))
    assert value(harness, step_loss(harness)) == pytest.approx(
        value(harness, separate_loss(harness)), rel=1e-5
    )


@long
def test_devices_and_accumulation_leave_the_step_as_it_is(folder):
    settings = PLAIN | {"train__batch_size": 7, "train__accumulate": 2, "model__causal": True}
    harness = Harness(config_of(folder, ("c0", "gaps", "slots"), train__scale_losses=False, **settings))
    (before, _), (after, _) = harness.states(1, devices=2)
    assert epoch(harness)[0].joint
    expected = jax.tree.map(
        lambda each: -0.5 * each, jax.jit(jax.grad(separate_loss(harness)))(before.params)
    )
    assert_close(jax.tree.map(np.subtract, after.params, before.params), expected)


def test_compilations_do_not_grow_with_the_columns(folder):
    def shapes(names):
        loader = Harness(
            config_of(folder, names, train__batch_size=2, train__max_steps=60)
        ).setup.data_loaders(1)[0]
        return {loader[step].shape for step in range(60)}

    assert len(shapes(["c0"])) == len(shapes([*COLUMNS, "gaps"])) == 1


@long
def test_a_task_without_a_label_in_the_step_is_neither_logged_nor_balanced(folder, tmp_path):
    settings = {"train__batch_size": 1, "train__log_every": 1, "train__balancer": "famo"}
    config = config_of(folder, ("c0", "gaps"), "E", **settings)
    mtl_jax.train(config, tmp_path, devices=1)
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    labelled = [step.rows["gaps"][0] >= 0 for step in epoch(Harness(config))[:12]]
    assert ["loss/gaps" in line for line in lines] == labelled
    assert set(labelled) == {True, False}
    assert not any("labelled" in line for line in lines)
    assert Checkpoints(open_store(tmp_path / "checkpoints")).latest()[2]["balancer-last"].min() > 0


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("hard", {}),
        # With joint rows or without, the slots of this small network leave a plateau late.
        pytest.param(
            "AC", {"train__schedule": "jmt", "auxiliary__tasks": "pos", "train__epochs": 48}, marks=long
        ),
        pytest.param(
            "A", {"train__schedule": "all", "auxiliary__tasks": "pos", "train__epochs": 48}, marks=long
        ),
    ],
)
def test_joint_rows_learn_resume_exactly_and_score_as_each_task_does_alone(
    folder, tmp_path, method, settings
):
    sizes = {"model__hidden_size": 8, "train__max_steps": None, "train__epochs": 24, "train__patience": None}
    sizes |= {"train__eval_every": 48, "train__learning_rate": 0.03}
    config = config_of(folder, ("c0", "gaps", "slots"), method, **sizes | settings)
    results = mtl_jax.train(config, tmp_path / "whole", devices=1)
    assert results["test"]["c0"]["accuracy"] > 0.9
    interrupt(config, tmp_path / "parts", 5, devices=1)
    assert mtl_jax.train(config, tmp_path / "parts", devices=1)["train"]["resumed_from"] == 5
    whole, parts = (
        Checkpoints(open_store(tmp_path / name / "checkpoints")).latest() for name in ("whole", "parts")
    )
    assert same(whole[1:], parts[1:])
    # Training scores dev in one pass, and the results come from each task's own.
    (best,) = (line for line in whole[0]["lines"] if line["step"] == whole[0]["best_step"])
    for name in config.tasks:
        assert results["dev"][name] == pytest.approx(
            {key: best[f"dev/{name}/{key}"] for key in results["dev"][name]}
        )
    assert results["test"]["slots"]["span_f1"] > 0.9


@long
def test_a_run_from_before_joint_rows_keeps_its_schedule(folder, tmp_path):
    def config(steps, **settings):
        return config_of(folder, ("c0", "slots"), train__max_steps=steps, **settings)

    for name in ("older", "apart"):
        mtl_jax.train(config(4, train__joint_rows=False), tmp_path / name, devices=1)
    saved = json.loads((tmp_path / "older/config.json").read_text())
    del saved["train"]["joint_rows"]
    (tmp_path / "older/config.json").write_text(json.dumps(saved))
    assert mtl_jax.train(config(8), tmp_path / "older", devices=1)["train"]["resumed_from"] == 4
    mtl_jax.train(config(8, train__joint_rows=False), tmp_path / "apart", devices=1)
    older, apart = (
        Checkpoints(open_store(tmp_path / n / "checkpoints")).latest() for n in ("older", "apart")
    )
    assert same(older[1:], apart[1:])


@pytest.mark.parametrize(
    ("scores", "rising"),
    [([0.2, 0.5, 0.6], True), ([0.2, 0.5], False), ([0.2, 0.5, 0.502], False), ([0.7, 0.5, 0.6], False)],
)
def test_a_score_that_is_still_rising(scores, rising):
    lines = [line for score in scores for line in ({"loss": 1.0}, {"dev": score})]
    assert Progress(lines=lines).still_rising("dev") == rising


@long
def test_a_run_that_ends_too_soon_says_what_continues_it(folder, tmp_path):
    settings = {
        "train__max_steps": None,
        "train__epochs": 3,
        "train__learning_rate": 0.03,
        "train__decay": "none",
    }
    results = mtl_jax.train(config_of(folder, ("c0", "slots"), **settings), tmp_path, devices=1)
    rising = [each["message"] for each in results["diagnostics"] if each["code"] == "still_rising"]
    assert rising
    assert all("Try train.epochs=6," in message for message in rising)
