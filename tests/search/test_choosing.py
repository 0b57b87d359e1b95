import numpy as np

from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.search.choosing import Trial, choose
from mtl_jax.tasks import Task


def outcome(task, rows, wrong):
    gold = np.arange(rows) % 2
    keys = np.arange(rows, dtype=np.uint32) + 10_000 * ord(task)
    return Outcome(
        gold, np.where(np.isin(np.arange(rows), wrong), 1 - gold, gold), np.array(["x", "y"]), keys
    )


def trial(name, dev, folds=None):
    """By task, the rows that it gets wrong: of 100 on dev, and of 1,000 in cross-validation."""
    tasks = {task: Task(task, "classification", labels=("x", "y"), metrics=("accuracy",)) for task in dev}
    folds = {task: outcome(task, 1000, wrong) for task, wrong in (folds or {}).items()}
    return Trial(name, tasks, {task: outcome(task, 100, wrong) for task, wrong in dev.items()}, folds)


def served(*trials):
    return {task: own.name for task, own in choose(trials, list(trials[0].tasks))[0].items()}


def test_a_task_leaves_the_shared_model_only_for_a_clear_gain():
    cheap = trial("cheap", {"a": range(40), "b": range(40), "c": range(10, 18)})
    shared = trial("shared", {"a": range(10), "b": range(10), "c": range(10)})
    assert served(cheap, shared) == dict.fromkeys("abc", "shared")
    assert served(cheap, shared, trial("alone", {"b": range(2)})) == {
        "a": "shared",
        "b": "alone",
        "c": "shared",
    }


def test_cross_validation_outweighs_a_small_dev_split():
    first = trial("first", {"a": range(10)}, {"a": range(150)})
    second = trial("second", {"a": range(14)}, {"a": range(100)})
    assert served(first, second) == {"a": "second"}
    lucky = trial("lucky", {"a": range(20, 32)})
    assert served(first, second, lucky) == {"a": "second"}
    assert "within the noise" in " ".join(choose([first, second, lucky], ["a"])[1])
    assert served(first, second, trial("network", {"a": range(5)})) == {"a": "network"}


def test_a_tie_goes_to_the_cheaper():
    assert served(trial("cheap", {"a": range(10)}), trial("dear", {"a": range(10, 20)})) == {"a": "cheap"}
