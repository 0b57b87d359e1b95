"""The loop that trains one model: steps, logs, evaluations and checkpoints."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from mtl_jax.errors import Interrupted, RunError, UserError
from mtl_jax.models.stacking import Units
from mtl_jax.runs.checkpoints import Checkpoints
from mtl_jax.runs.logs import Line
from mtl_jax.system import hosts
from mtl_jax.system.devices import Devices, to_host
from mtl_jax.system.signals import StopRequest
from mtl_jax.training.compiling import steps_of
from mtl_jax.training.data_loader import Feed
from mtl_jax.training.display import Display
from mtl_jax.training.profiling import Profiler
from mtl_jax.training.progress import Progress, not_finite
from mtl_jax.training.saving import from_checkpoint, to_checkpoint
from mtl_jax.training.step import Report, State, Trainer

logger = logging.getLogger(__name__)

Scores = dict[str, dict[str, float]]  # By task and metric.
Pace = Callable[[Progress, Feed], int]  # Asked at each log line, it says anew how many steps to take in all.
_STEPS_AHEAD = 2  # The host prepares and transfers batches this far ahead of the devices.


@dataclasses.dataclass
class Loop:
    trainer: Trainer
    feed: Feed
    devices: Devices
    checkpoints: Checkpoints
    first_params: Callable[[], Units]  # The embedding table, and any pretrained encoder.
    begin: Callable[[], None]  # Called before the first step, if there is one to take.
    score_dev: Callable[[Units, int], Scores]
    write_logs: Callable[[list[Line], bool], None]
    stop: StopRequest
    profiler: Profiler
    title: str
    pace: Pace | None = None

    def run(self) -> tuple[Progress, int]:
        """Trains to the end, and gives the progress and the step that it resumed from."""
        saved = self.checkpoints.latest()
        self.progress = progress = Progress.from_json(saved[0]) if saved else Progress()
        resumed_from = progress.step
        if not hosts.all_agree(progress.step):  # Also, no host is still reading when the lead clears up.
            raise UserError(
                f"The hosts see different checkpoints in {self.checkpoints.store}. All must share it."
            )
        hosts.on_lead(lambda: self.checkpoints.discard_after(progress.step))
        if not self._finished():
            if saved:
                logger.info(f"{self.title}: resuming from step {progress.step}.")
            self._began = time.perf_counter() - progress.seconds
            self._steps = steps_of(self.trainer, self.devices)
            self.state = self._steps.place(self._restored(saved[1], saved[2]) if saved else self._fresh())
            del saved
            self.begin()
            self.display = Display(self.title, progress.step, self.feed.steps)
            try:
                self._train()
            except RunError:
                with contextlib.suppress(UserError):  # The lines that lead up to a failure explain it.
                    self.write_logs(progress.lines, True)
                raise
            finally:
                self.display.close()
                del self.state
                self.checkpoints.close()
                self.profiler.close()
        if progress.step < self.feed.steps:
            logger.info(
                f"{self.title}: stopped early at step {progress.step}, after {progress.stale} evaluations "
                f"without a gain. A higher train.patience continues it."
            )
        elif (
            progress.still_rising and not self.pace and not (train := self.feed.config.train).fine_tune_epochs
        ):
            capped = self.feed.steps < train.epochs * self.feed.schedule.steps_per_epoch
            logger.info(
                f"{self.title}: the dev score was still rising at the last step. A higher "
                f"train.{'max_steps' if capped else 'epochs'} continues the run."
            )
        self.write_logs(progress.lines, True)
        hosts.any_host(0)  # The lead has written all that the others read next.
        return progress, resumed_from

    def _fresh(self) -> State:
        return self._steps.init(self.feed.seed, self.first_params())

    def _restored(self, params: dict[str, Any], rest: dict[str, Any]) -> State:
        return from_checkpoint(self.trainer, params, rest, self.feed.layout.names)

    def _finished(self) -> bool:
        patience = self.feed.config.train.patience
        return self.progress.step >= self.feed.steps or (
            patience is not None and self.progress.stale >= patience
        )

    def _train(self) -> None:
        train, progress = self.feed.config.train, self.progress
        eval_every = train.eval_every or self.feed.schedule.steps_per_epoch
        self._pending: list[tuple[int, list[str], Report]] = []  # Still on the devices.
        self.feed.rates  # noqa: B018  (worked out on a device, which no step should wait for)
        self._clock = time.perf_counter()
        while not self._finished():
            self.profiler.before_step(self.state)
            self._step()
            scoring = progress.step % eval_every == 0 or progress.step == self.feed.steps
            logging_ = scoring or progress.step % train.log_every == 0
            saving = scoring or progress.step % train.checkpoint_every == 0
            # Hosts can agree to stop only where they meet anyway.
            if not (logging_ or saving or (self.stop.signal_number and not self.devices.several_hosts)):
                continue
            self._collect()
            if logging_:
                self._log(scoring)
            if self.pace and progress.step < self.feed.steps:
                self._replan(max(progress.step + 1, self.pace(progress, self.feed)))
            signal_number = hosts.any_host(self.stop.signal_number)
            if saving or signal_number:
                self._save()
            self.write_logs(progress.lines, bool(saving or signal_number))
            if signal_number:
                hosts.on_lead(self.checkpoints.close)
                message = f"Saved step {progress.step}. Run the same command again to resume."
                raise Interrupted(message, signal_number)
            self._clock = time.perf_counter()

    def _replan(self, steps: int) -> None:
        """The learning rate then falls towards the new end."""
        if steps != self.feed.steps:
            self.feed = dataclasses.replace(self.feed, steps=steps)
            self.display.set_total(steps)

    def _step(self) -> None:
        inputs, progress, steps = self.feed[self.progress.step], self.progress, self._steps
        if inputs.new_stage:
            self.state = self.trainer.begin_stage(self.state)
        if not steps.ready_for(inputs):
            self._read_clock()
            steps.compile_from(self.state, self.feed, progress.step)
            self._clock = time.perf_counter()
        self.state, report = steps(self.state, inputs)
        progress.step += 1
        progress.tokens += inputs.tokens
        self._pending.append((progress.step, inputs.tasks, report))
        if len(self._pending) > _STEPS_AHEAD:
            jax.block_until_ready(self._pending[-1 - _STEPS_AHEAD][2])
        self.display.advance()

    def _read_clock(self) -> None:
        jax.block_until_ready(self.state)
        now = time.perf_counter()
        self.progress.step_seconds += now - self._clock
        self.progress.seconds, self._clock = now - self._began, now

    def _collect(self) -> None:
        self._read_clock()
        balanced = self.trainer.balancer_name != "fixed"
        reports = to_host([report for _, _, report in self._pending])
        for (step, tasks, _), report in zip(self._pending, reports, strict=True):
            self.progress.add(self.feed.layout, step, tasks, report, balanced)
        self._last_tasks, self._pending = self._pending[-1][1], []

    def _log(self, scoring: bool) -> None:
        progress, layout = self.progress, self.feed.layout
        line = progress.close_window({"epoch": round(progress.step / self.feed.schedule.steps_per_epoch, 4)})
        seconds_left = (self.feed.steps - progress.step) * progress.step_seconds / progress.step
        self.display.show(line, progress.tokens / progress.step_seconds, seconds_left)
        if scoring:
            scores = self.score_dev(self.state.params, progress.step)
            deciding = [scores[name][layout.tasks[name].metric] for name in layout.main if name in scores]
            line["dev"] = sum(deciding) / len(deciding)
            line |= {
                f"dev/{name}/{metric}": value for name, own in scores.items() for metric, value in own.items()
            }
            progress.record_score(line["dev"])
            self.display.show_score(line, progress.best_step == progress.step)

    def _save(self) -> None:
        state = self._steps.whole(self.state)

        def save() -> None:
            # A step's loss comes before its update, so it does not vouch for the result.
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.params)):
                raise not_finite("update", self._last_tasks, self.progress.step)
            self.progress.seconds = time.perf_counter() - self._began
            progress = dataclasses.asdict(self.progress)
            params, rest = to_checkpoint(self.trainer, state, self.feed.layout.names)
            self.checkpoints.save(self.progress.step, params, rest, progress)

        hosts.on_lead(save)
