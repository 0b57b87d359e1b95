import dataclasses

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


def test_among_equal_trials_a_task_seldom_changes_its_model():
    random, tasks = np.random.default_rng(0), "abcd"

    def changes():
        trials = [
            trial(str(n), {task: np.flatnonzero(random.random(100) < 0.2) for task in tasks})
            for n in range(4)
        ]
        return len(set(served(*trials).values())) > 1

    assert sum(changes() for _ in range(60)) <= 4


def test_a_kind_moves_on_the_evidence_of_all_its_tasks():
    def of_two_kinds(name, dev):
        plain = trial(name, dev)
        pairs = {task: dataclasses.replace(plain.tasks[task], pair=True) for task in "cdef"}
        return dataclasses.replace(plain, tasks=plain.tasks | pairs)

    network = of_two_kinds("network", dict.fromkeys("ab", range(5)) | dict.fromkeys("cdef", range(10)))
    linear = of_two_kinds("linear", dict.fromkeys("ab", range(50)) | dict.fromkeys("cdef", range(7)))
    assert served(linear, network) == dict.fromkeys("ab", "network") | dict.fromkeys("cdef", "linear")
    assert served(of_two_kinds("linear", linear_errors()), network) == dict.fromkeys("abcdef", "network")


def linear_errors():
    """Only one task of the kind is a little better."""
    return dict.fromkeys("ab", range(50)) | {"c": range(7)} | dict.fromkeys("def", range(10))


def test_a_fine_tuned_encoder_replaces_the_frozen_one_unless_it_is_clearly_worse():
    frozen = trial("frozen", {"a": range(10)}, {"a": range(100)})

    def after(wrong):
        return served(frozen, dataclasses.replace(trial("tuned", {"a": wrong}), parent="frozen"))["a"]

    assert [after(range(5, 16)), after(range(20))] == ["tuned", "frozen"]
