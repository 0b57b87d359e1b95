"""HTAN on tasks that are built to conflict on the same texts."""

import functools

import numpy as np
import pytest

import mtl_jax
from mtl_jax.config import TaskConfig, override
from mtl_jax.layers.metric import gaussian_metric, mean_distance
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.logs import read_lines
from tests.tiny import tiny_config

LENGTH = 16


def planted_tasks(folder, rules):
    """Tagging tasks on the same digits. A rule says, by position, whether a task's tags are inverted."""
    digits = np.random.default_rng(0).integers(0, 8, (400, LENGTH))
    tasks = {}
    for name, inverted in rules.items():
        path = folder / f"{name}.conll"
        sentences = (
            "".join(
                f"w{digit} {'high' if (digit > 3) != inverted(n) else 'low'}\n" for n, digit in enumerate(row)
            )
            for row in digits
        )
        path.write_text("\n".join(sentences))
        tasks[name] = TaskConfig(path=str(path))
    return tasks


@pytest.fixture(scope="module")
def run_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    kinds = {"plain": lambda n: False, "early": lambda n: n < 4, "late": lambda n: n >= LENGTH - 4}
    rules = {f"{name}_{twin}": rule for name, rule in kinds.items() for twin in (1, 2)}
    config = tiny_config(
        # With a single feature, only its activation can turn a task's tags round at some positions.
        model__hidden_size=1,
        model__causal=True,
        model__dropout=0,
        data__max_length=LENGTH,
        htan__basis=8,
        htan__generator_size=8,
        htan__spd_every=8,
        htan__learning_rate=5e-3,
        train__learning_rate=2e-2,
        train__schedule="all",
        train__epochs=60,
        train__max_steps=600,
        train__eval_every=600,
    )
    config = config.model_copy(update={"tasks": planted_tasks(folder, rules)})

    @functools.cache
    def run(method):
        mtl_jax.train(override(config, {"method": method}), folder / method, devices=1)
        return Folder(folder / method)

    return run


@pytest.fixture
def planted(run_of):
    return run_of("htan-spd").store.read_json("relations.json")


@pytest.mark.long
@pytest.mark.parametrize("method", ["htan", "htan-gauss", "htan-spd"])
def test_htan_beats_hard_sharing(run_of, method):
    def accuracy(run):
        return np.mean(
            [task["word_accuracy"] for task in run.store.read_json("results.json")["dev"].values()]
        )

    assert accuracy(run_of(method)) > accuracy(run_of("hard")) + 0.05


@pytest.mark.long
@pytest.mark.parametrize("method", ["htan-gauss", "htan-spd"])
def test_the_regulariser_pulls_the_activations_together(run_of, method):
    def distance(run):
        relations = run.store.read_json("relations.json")
        alpha, beta = (np.array(relations[name])[:, :LENGTH] for name in ("alpha", "beta"))
        return mean_distance(alpha, gaussian_metric(beta))

    assert distance(run_of(method)) < distance(run_of("htan")) / 2


@pytest.mark.long
def test_the_spdnet_turns_and_raises_its_objective(run_of):
    run = run_of("htan-spd")
    _, (state,) = run.checkpoints(run.spec().stages[0]).best("state")
    (rotation,) = (leaf for name, leaf in state.items() if name.endswith("params-rotation"))
    assert np.abs(rotation - np.eye(8)).max() > 0.1
    late = [line for line in read_lines(run.store) if "spd_objective" in line][-50:]
    assert np.mean([line["spd_objective"] - line["spd_objective_at_first"] for line in late]) > 0.1


def test_distances_count_the_positions_that_texts_reach(planted):
    np.testing.assert_allclose(planted["reach"][:LENGTH], 1 / LENGTH, atol=1e-5)
    assert not any(planted["reach"][LENGTH:])


def test_learned_distances_pair_each_task_with_its_planted_twin(planted):
    assert planted["tasks"] == ["plain_1", "plain_2", "early_1", "early_2", "late_1", "late_2"]
    distance = np.mean(planted["distance"], axis=(0, 1))
    assert distance.argsort(axis=1)[:, 1].tolist() == [1, 0, 3, 2, 5, 4]


def test_learned_distances_are_large_where_the_tasks_differ(planted):
    (distance,) = np.array(planted["distance"])
    from_early, from_late = distance[:, 0, 2], distance[:, 0, 4]
    assert from_early[:4].mean() > 5 * from_early[4:].mean()
    assert from_late[-4:].mean() > 5 * from_late[:-4].mean()


def test_alpha_still_differs_by_task_and_position_at_the_last_position(planted):
    (alpha,) = np.array(planted["alpha"])
    assert alpha[-1].std(0).max() > 1e-2
    assert np.abs(alpha[-1] - alpha[-2]).max() > 1e-4
