"""The time that `auto` has, and how a network's training is fitted into it."""

import dataclasses
import time

from mtl_jax.runs.files import SEARCH
from mtl_jax.runs.logs import Line
from mtl_jax.runs.storage import Store
from mtl_jax.training.callbacks import Callback
from mtl_jax.training.loop import Loop

_SECONDS_BETWEEN_SAVES = 20
_STEPS_TO_MEASURE = 20  # The first are slow, so they alone end no training.
_TOLERANCE = 0.03  # Of the steps. Each new plan costs a little compiling.


class Clock:
    """Counts the time spent on a folder, that of earlier commands included."""

    def __init__(self, store: Store, minutes: float, began: float) -> None:
        self._store, self.seconds = store, 60 * minutes
        saved = store.read_json(SEARCH) if store.exists(SEARCH) else {}
        self._began, self._saved = began - saved.get("seconds", 0), began
        self.by_trial: dict[str, float] = saved.get("trials", {})

    @property
    def spent(self) -> float:
        return time.monotonic() - self._began

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    def save(self, at_once: bool = True) -> None:
        """Writes the time spent to `auto.json`. Without `at_once`, only if the last write is old enough."""
        if at_once or time.monotonic() - self._saved > _SECONDS_BETWEEN_SAVES:
            self._store.write_json(SEARCH, {"seconds": self.spent, "trials": self.by_trial})
            self._saved = time.monotonic()


@dataclasses.dataclass(frozen=True)
class TimeBudget(Callback):
    """Sets the number of steps from the speed so far, so that the learning rate reaches its end in time."""

    clock: Clock
    dev_tokens: float
    test_tokens: float
    forward_share: float  # Of a training step's time.
    overhead: float  # Seconds that scoring takes besides reading the tokens.
    slowest_token: float  # Seconds. Small batches spend most of a step on the update, which scoring has not.

    def on_log(self, loop: Loop, line: Line) -> None:
        self.clock.save(at_once=False)
        if loop.step >= loop.total_steps:
            return
        progress, train = loop.progress, loop.loader.config.train
        per_epoch = loop.loader.schedule.steps_per_epoch
        token_seconds = min(self.forward_share * progress.step_seconds / progress.tokens, self.slowest_token)
        step_seconds = progress.step_seconds / progress.step
        step_seconds += token_seconds * self.dev_tokens / (train.eval_every or per_epoch)
        left = self.clock.left - self.overhead - token_seconds * (self.dev_tokens + self.test_tokens)
        wanted = min(train.epochs * per_epoch, train.max_steps or 2**31)
        steps = min(progress.step + int(left / step_seconds), wanted)
        if progress.step < _STEPS_TO_MEASURE and self.clock.left > 0:
            steps = max(steps, min(_STEPS_TO_MEASURE + 1, wanted))
        planned = loop.total_steps
        loop.reschedule(steps if abs(steps - planned) > _TOLERANCE * planned else planned)
