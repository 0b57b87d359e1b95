"""How `auto` shares its time, against trials whose speeds and learning curves are given."""

import math
import types

import pytest

from mtl_jax.search.candidates import Candidate
from mtl_jax.search.race import Race
from mtl_jax.tasks import Task
from tests.search.test_choosing import trial


class Simulation:
    """Stands in for both `Candidates` and `Trials`. A network's errors are a function of its seconds."""

    linear_tasks, few_rows = (), False

    def __init__(self, curves, pairs="", needs=None):
        self.curves, self.needs, self.tasks = curves, needs or {}, tuple(curves["bilstm"](0))
        self.encoders = {name.removeprefix("fine-tuned"): name for name in curves if name != "bilstm"}
        speeds = {f"frozen{ending}": [1e-6, 0] for ending in self.encoders}
        self.clock = types.SimpleNamespace(
            seconds=1000, left=1000, speeds=speeds, by_trial={}, unfinished=set()
        )
        tasks = {name: Task(name, "regression", pair=name in pairs) for name in self.tasks}
        self.corpus, self.scored = types.SimpleNamespace(tasks=tasks, rows=lambda role: 100), {}

    have_all_tasks = property(lambda self: bool(self.scored))

    def tfidf(self):
        return ()

    def bilstm(self):
        return Candidate("bilstm", "", self.tasks)

    def fine_tuned(self, ending, hurried, alone=None):
        return Candidate(f"alone-{alone}" if alone else f"fine-tuned{ending}", "", self.tasks)

    def load(self, candidate):
        return False

    def scoring_seconds(self, names):
        return 0

    def run(self, candidate, seconds, pause_after=math.inf):
        name, clock = candidate.name, self.clock
        if name not in self.curves:
            return
        before, needed = clock.by_trial.get(name, 0), self.needs.get(name, math.inf)
        clock.by_trial[name] = spent = min(before + max(min(seconds, pause_after), 0), needed)
        clock.left -= spent - before
        clock.unfinished = clock.unfinished | {name} if spent < needed else clock.unfinished - {name}
        self.scored[name] = trial(
            name, {task: range(round(n)) for task, n in self.curves[name](spent).items()}
        )

    def race(self):
        Race(self, self).run()
        return self.clock.by_trial


def test_the_worse_half_is_dropped_and_the_winner_gets_the_rest():
    curves = {
        "bilstm": lambda seconds: {"a": 20},
        "fine-tuned": lambda seconds: {"a": 30 - seconds / 10 if seconds < 200 else 10},  # It overtakes late.
        "fine-tuned-b": lambda seconds: {"a": 40},
        "fine-tuned-c": lambda seconds: {"a": 50},
    }
    wanted = {"bilstm": 180, "fine-tuned": 700, "fine-tuned-b": 60, "fine-tuned-c": 60}
    assert Simulation(curves).race() == pytest.approx(wanted)


def test_each_kind_keeps_its_leader_and_more_errors_get_more_time():
    curves = {"bilstm": lambda _: {"a": 30, "b": 40}, "fine-tuned": lambda _: {"a": 50, "b": 10}}
    spent = Simulation(curves, pairs="b").race()
    assert spent == pytest.approx({"bilstm": 60 + 660, "fine-tuned": 60 + 220}, abs=2)


def test_time_that_the_winner_leaves_goes_to_the_next():
    curves = {"bilstm": lambda _: {"a": 20}, "fine-tuned": lambda _: {"a": 30}}
    assert Simulation(curves, needs={"bilstm": 100}).race() == pytest.approx(
        {"bilstm": 100, "fine-tuned": 900}
    )
