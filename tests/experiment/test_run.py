"""What `train` does around the steps: callbacks, stored settings, and a run without a test split."""

import dataclasses
import json

import pytest

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.config.overrides import flatten, with_values
from mtl_jax.errors import Interrupted, UserError
from mtl_jax.study import report
from tests.runs.helpers import AfterStep, assert_identical, interrupt, lines, trained, usual, without_speed


@dataclasses.dataclass
class Recorder(mtl_jax.Callback):
    events: list = dataclasses.field(default_factory=list)
    lines: list = dataclasses.field(default_factory=list)

    def on_start(self, loop):
        self.events.append(("start", loop.step, loop.total_steps))

    def on_eval(self, loop, line):
        self.events.append(("eval", loop.step))

    def on_log(self, loop, line):
        self.lines.append(line)

    def on_end(self, loop):
        self.events.append(("end", loop.step))


def test_callbacks_see_every_line_and_change_nothing(tmp_path):
    recorder = Recorder()
    with pytest.raises(Interrupted):
        mtl_jax.train(usual(), tmp_path, callbacks=[recorder, AfterStep(13)])
    mtl_jax.train(usual(), tmp_path, callbacks=[recorder])
    assert recorder.events == [
        *[("start", 0, 30), ("eval", 10), ("end", 13)],
        *[("start", 13, 30), ("eval", 20), ("eval", 30), ("end", 30)],
    ]
    assert without_speed(recorder.lines) == lines(tmp_path)
    assert_identical(tmp_path, trained(usual()))


def test_a_class_in_place_of_a_callback_is_refused(tmp_path):
    with pytest.raises(UserError, match="instances"):
        mtl_jax.train(usual(), tmp_path, callbacks=[Recorder])


def test_a_key_that_is_left_out_keeps_the_runs_value_and_one_that_is_given_must_match(tmp_path):
    """To the run, its batch size of 16 is like a default that has changed since."""
    interrupt(usual(), tmp_path, 5)
    given = flatten(usual(), given_only=True)
    del given["train.batch_size"]
    later = with_values(Config(tasks=usual().tasks), given)
    assert later.train.batch_size == 32
    with pytest.raises(UserError, match="batch_size was 16 and is now 32"):
        mtl_jax.train(override(later, {"train.batch_size": 32}), tmp_path)
    assert mtl_jax.train(later, tmp_path)["train"]["resumed_from"] == 5
    assert_identical(tmp_path, trained(usual()))


def test_a_run_without_a_test_split_is_scored_and_reported_on_dev(tmp_path, capsys):
    rows = [(f"item {number} is {['fine', 'poor'][number % 2]}", number % 2) for number in range(200)]
    config = Config(tasks={"a": TaskConfig(train=rows)}, method="tfidf")
    results = mtl_jax.train(override(config, {"data.test_fraction": 0}), tmp_path)
    assert ("test" not in results, results["dev"]["a"]["accuracy"]) == (True, 1)
    assert main(["evaluate", str(tmp_path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"dev": results["dev"]}
    assert report(tmp_path).endswith("report.html")
