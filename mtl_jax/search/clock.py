"""The time that `auto` has, and how a network's training is fitted into it."""

import dataclasses
import time

from mtl_jax.runs.folder import SEARCH
from mtl_jax.runs.storage import Store
from mtl_jax.training.data_loader import Feed
from mtl_jax.training.progress import Progress

_SECONDS_BETWEEN_SAVES = 20
_STEPS_TO_MEASURE = 20  # The first are slow, so they alone end no training.
_TOLERANCE = 0.03  # Of the steps. Each new plan costs a little compiling.


class Clock:
    """It goes on from the time that earlier commands spent on the folder."""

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
        if at_once or time.monotonic() - self._saved > _SECONDS_BETWEEN_SAVES:
            self._store.write_json(SEARCH, {"seconds": self.spent, "trials": self.by_trial})
            self._saved = time.monotonic()


@dataclasses.dataclass(frozen=True)
class Pace:
    """Says how many steps fit, from the speed so far. So the learning rate reaches its end in time."""

    clock: Clock
    dev_tokens: float
    test_tokens: float
    forward_share: float  # Of a training step's time.
    overhead: float  # Seconds that scoring takes besides reading the tokens.
    slowest_token: float  # Seconds. Small batches spend most of a step on the update, which scoring has not.

    def __call__(self, progress: Progress, feed: Feed) -> int:
        self.clock.save(at_once=False)
        train, per_epoch = feed.config.train, feed.schedule.steps_per_epoch
        a_token = min(self.forward_share * progress.step_seconds / progress.tokens, self.slowest_token)
        a_step = progress.step_seconds / progress.step
        a_step += a_token * self.dev_tokens / (train.eval_every or per_epoch)
        left = self.clock.left - self.overhead - a_token * (self.dev_tokens + self.test_tokens)
        wanted = min(train.epochs * per_epoch, train.max_steps or 2**31)
        steps = min(progress.step + int(left / a_step), wanted)
        if progress.step < _STEPS_TO_MEASURE and self.clock.left > 0:
            steps = max(steps, min(_STEPS_TO_MEASURE + 1, wanted))
        return steps if abs(steps - feed.steps) > _TOLERANCE * feed.steps else feed.steps
