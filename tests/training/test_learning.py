"""Every method learns a small generated problem within a budget of steps, and each does its own job."""

import functools

import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mtl_jax.config import TaskConfig
from mtl_jax.data.batches import task_batch
from mtl_jax.layers.pooling import mean_max_pool
from tests.harness import Harness
from tests.tiny import tiny_config

SETTINGS = {
    "model.dropout": 0,
    "model.embedding_size": 8,
    "model.hidden_size": 8,
    "train.learning_rate": 2e-2,
    "train.schedule": "all",
    "train.epochs": 100,
    "auxiliary.tasks": "pos",
    "auxiliary.weight": 0.1,
}


class Trained:
    """The first model of a config after so many steps."""

    def __init__(self, config):
        self.harness = Harness(config)
        loader = self.harness.setup.data_loaders(1)[0]
        *_, (self.state, _) = self.harness.states(loader.steps)
        self.params = self.harness.by_name(self.state.params)

    @functools.cached_property
    def on_dev(self):
        """By task: the batch of all its dev rows, and the model's output."""
        harness, found = self.harness, {}
        for group, names in harness.layout.tasks_by_group.items():
            if group.level:
                continue
            stack, units = harness.stack, self.state.params

            @jax.jit
            def forward(batch, group=group, stack=stack, units=units):
                batch = jax.tree.map(lambda array: array[None], batch)
                own = stack.select_tasks(units, group, batch.task)
                output = stack.map_tasks(lambda f, b: f("forward", b), own, stack.tables(units), group, batch)
                return jax.tree.map(lambda array: array[0], output)

            for name in names:
                task = harness.layout.tasks[name]
                rows = harness.setup.spec.preprocessor.encode(task, harness.setup.corpus.split("dev")[name])
                batch = task_batch(
                    task, harness.layout.indices[name], rows, np.arange(len(rows)), len(rows), 24
                )
                found[name] = batch, jax.device_get(forward(batch))
        return found

    def accuracy(self, name):
        batch, output = self.on_dev[name]
        return np.mean(output.outputs.argmax(-1) == batch.labels)

    @property
    def accuracies(self):
        return [self.accuracy(name) for name in self.on_dev]


def generated(method, tasks, steps, **changes):
    config = tiny_config(method, **SETTINGS | {"train.max_steps": steps} | changes)
    return Trained(config.model_copy(update={"tasks": tasks}))


def write(path, header, rows):
    path.write_text("\n".join("\t".join(row) for row in [header, *rows]) + "\n")
    return TaskConfig(path=str(path), text=header[0], label=header[1:] if header[2:] else header[1])


@pytest.fixture(scope="module")
def domains(tmp_path_factory):
    """Six words of a domain's own and one of praise or blame, which all domains have in common."""
    folder, random, tasks = tmp_path_factory.mktemp("domains"), np.random.default_rng(0), {}
    for domain in "abcdef":
        rows = []
        for label in random.choice(["good", "bad"], 1000):
            words = [*(f"{domain}{n}" for n in random.integers(10, size=6)), f"{label}{random.integers(10)}"]
            rows.append((" ".join(random.permutation(words)), label))
        tasks[domain] = write(folder / f"{domain}.tsv", ("text", "label"), rows)
    return tasks


def two(domains):
    return {name: domains[name] for name in "ab"}


@pytest.mark.parametrize(
    "method",
    [
        "single",
        "single-stack",
        "slh",
        "shared-private",
        "A",
        "B",
        "D",
        "hard",
        "taan",
        "cross-stitch",
        "mmoe",
    ],
)
def test_it_learns(domains, method):
    """C and E have tests of their own below, and the HTAN methods in `models/test_conflict.py`."""
    assert min(generated(method, two(domains), 200).accuracies) > 0.9


def test_c_learns_from_the_start(domains):
    """As printed, it is still near chance after so few steps."""
    assert np.mean(generated("C", domains, 100).accuracies) > 0.9


def test_c_learns_regression_and_pairs_from_the_start(tmp_path):
    """As printed, the pairs are at chance and the correlations under 0.3."""
    random, tasks = np.random.default_rng(0), {}

    def text(domain, cue):
        words = [*(f"{domain}{n}" for n in random.integers(10, size=5)), f"{cue}{random.integers(10)}"]
        return " ".join(random.permutation(words))

    for name in "ab":
        rows = [(text(name, "x"), text(name, label), label) for label in random.choice(["good", "bad"], 1000)]
        task = write(tmp_path / f"{name}.tsv", ("first", "second", "label"), rows)
        tasks[name] = TaskConfig(path=task.path, text=("first", "second"), label="label")
    for name in "cd":
        rows = [
            (text(name, f"s{'abcde'[n]}"), f"{n + random.random():.2f}")
            for n in random.integers(5, size=1000)
        ]
        tasks[name] = write(tmp_path / f"{name}.tsv", ("text", "label"), rows)
    trained = generated("C", tasks, 100, **{"data.split_version": 1})
    assert min(trained.accuracy(name) for name in "ab") > 0.8
    for batch, output in (trained.on_dev[name] for name in "cd"):
        assert np.corrcoef(output.outputs, batch.labels)[0, 1] > 0.7


@pytest.mark.parametrize("schedule", ["sampled", "all"])
def test_e_hides_the_task_from_a_fresh_probe(domains, schedule):
    """Without it the probe is always right."""
    trained = generated("E", two(domains), 300, train__schedule=schedule)
    pooled = [
        mean_max_pool(out.activations["shared"][-1], batch.mask) for batch, out in trained.on_dev.values()
    ]
    features, tasks = np.concatenate(pooled), np.repeat([0, 1], [len(own) for own in pooled])
    probe = make_pipeline(StandardScaler(), LogisticRegression()).fit(features[::2], tasks[::2])
    assert probe.score(features[1::2], tasks[1::2]) < 0.7
    assert min(trained.accuracies) > 0.9
