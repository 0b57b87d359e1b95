"""The time that `auto` has, and how a network's training is fitted into it."""

import dataclasses
import time

from mtl_jax.runs.files import SEARCH
from mtl_jax.runs.logs import Line
from mtl_jax.runs.storage import Store
from mtl_jax.system.deadline import Deadline, OutOfTime
from mtl_jax.training.callbacks import Callback
from mtl_jax.training.loop import Loop

_SECONDS_BETWEEN_SAVES = 20
_TOLERANCE = 0.03  # Of the steps. Each new plan costs a little compiling.
_FORWARD_SHARE = 0.3  # Of a training step's time.
_PADDING = 1.4  # How much longer a predictor takes than the evenly filled batches that were timed.


class Clock:
    """Keeps `auto.json`: the time spent on a folder by all commands, and what each trial has measured."""

    def __init__(self, store: Store, minutes: float, began: float) -> None:
        self._store, self.seconds = store, 60 * minutes
        saved = store.read_json(SEARCH) if store.exists(SEARCH) else {}
        self._began, self._saved = began - saved.get("seconds", 0), began
        self.by_trial: dict[str, float] = saved.get("trials", {})
        self.speeds: dict[str, list[float]] = saved.get("speeds", {})  # Seconds for a text, and to compile.
        self.unfinished: set[str] = set(saved.get("unfinished", ()))  # The networks that could go on.

    @property
    def spent(self) -> float:
        return time.monotonic() - self._began

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    def save(self, at_once: bool = True) -> None:
        """Writes the file. Without `at_once`, only if the last write is old enough."""
        if at_once or time.monotonic() - self._saved > _SECONDS_BETWEEN_SAVES:
            measured = {"speeds": self.speeds, "unfinished": sorted(self.unfinished)}
            self._store.write_json(SEARCH, {"seconds": self.spent, "trials": self.by_trial} | measured)
            self._saved = time.monotonic()


def answering_seconds(texts: int, text_seconds: float, compile_seconds: float) -> float:
    """Returns how long a model with these measured times takes to load and to answer so many texts."""
    return 2 + compile_seconds + _PADDING * text_seconds * texts


@dataclasses.dataclass
class TimeBudget(Callback):
    """Sets a network's number of steps from its speed, so that the learning rate reaches its end in time."""

    clock: Clock
    deadline: Deadline  # By which training, and scoring dev and test, must be done.
    pause_after: float  # Seconds of steps.
    dev_texts: int
    test_texts: int
    fewest_steps: int  # A new trial is given up if it has no time for so many.
    finished: bool = False  # Whether it has done all that it would do with any time.

    def on_start(self, loop: Loop) -> None:
        self._wanted, self._step_seconds = loop.total_steps, loop.progress.step_seconds
        if loop.step and not loop.finished:
            self._plan(loop)

    def on_log(self, loop: Loop, line: Line) -> None:
        self.clock.save(at_once=False)
        if not loop.finished:
            self._plan(loop)
            if loop.progress.step_seconds - self._step_seconds >= self.pause_after:
                loop.pause()

    def on_end(self, loop: Loop) -> None:
        self.finished = loop.step >= self._wanted or (loop.finished and loop.step < loop.total_steps)

    def _plan(self, loop: Loop) -> None:
        progress, train, deadline = loop.progress, loop.loader.config.train, self.deadline
        step_seconds = progress.step_seconds / loop.step
        deadline.text_seconds = _FORWARD_SHARE * step_seconds / (train.batch_size * train.accumulate)
        if not deadline.compile_seconds:  # A predictor has no backward pass to compile, but more shapes.
            deadline.compile_seconds = (progress.seconds - progress.step_seconds) / 2
        step_seconds += _PADDING * deadline.text_seconds * self.dev_texts / loop.loader.eval_every
        scoring = answering_seconds(
            self.dev_texts + self.test_texts, deadline.text_seconds, deadline.compile_seconds
        )
        steps = min(loop.step + int((deadline.left - scoring) / step_seconds), self._wanted)
        fewest = min(self.fewest_steps, self._wanted)
        if fewest and steps < fewest and progress.best_step is None:
            raise OutOfTime(scoring + fewest * step_seconds)
        if steps == self._wanted or abs(steps - loop.total_steps) > _TOLERANCE * loop.total_steps:
            loop.reschedule(steps)
