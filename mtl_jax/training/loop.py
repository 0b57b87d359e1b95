"""The loop that trains one stage: steps, evaluations and checkpoints."""

import contextlib
import dataclasses
import logging
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from mtl_jax.errors import Interrupted, UserError
from mtl_jax.models.stacking import StackedParams
from mtl_jax.runs.checkpoints import KEPT, Checkpoints
from mtl_jax.runs.logs import Line
from mtl_jax.system import hosts
from mtl_jax.system.devices import Devices, to_host
from mtl_jax.system.heartbeat import doing
from mtl_jax.system.signals import StopRequest
from mtl_jax.training.callbacks import Callback
from mtl_jax.training.compiling import compiled_steps
from mtl_jax.training.data_loader import DataLoader, StepData
from mtl_jax.training.progress import Progress, not_finite
from mtl_jax.training.saving import from_checkpoint, to_checkpoint
from mtl_jax.training.speed import SpeedMeter, weights_per_token
from mtl_jax.training.step import StepMetrics, Trainer

logger = logging.getLogger(__name__)

DevScores = dict[str, dict[str, float]]  # By task and metric.

_STEPS_AHEAD = 2  # The host sends steps this far ahead of the devices.


@dataclasses.dataclass
class Loop:
    """Trains one stage from its latest checkpoint to its end. Callbacks get this object."""

    name: str
    trainer: Trainer
    loader: DataLoader
    devices: Devices
    checkpoints: Checkpoints
    initial_params: Callable[[], StackedParams]  # Those that do not start at random.
    score_dev: Callable[[StackedParams, int], DevScores]  # Of the parameters at a step.
    callbacks: Sequence[Callback]
    stop: StopRequest
    dev_programs: Callable[[StackedParams], Iterable[Any]] | None = None  # Those of `score_dev`, lowered.
    _ahead: Any = None  # The iterator over the coming steps' inputs.
    _pause: int | None = None  # The step after which this call ends.

    @property
    def step(self) -> int:
        """The number of steps that are done."""
        return self.progress.step

    @property
    def total_steps(self) -> int:
        """The step at which training ends, unless it stops early."""
        return self.loader.steps

    @property
    def finished(self) -> bool:
        """Whether the last step is done, or the dev score has stopped rising."""
        patience = self.loader.config.train.patience
        return self.step >= self.total_steps or (patience is not None and self.progress.stale >= patience)

    def reschedule(self, total_steps: int) -> None:
        """Moves the end of training, towards which the learning rate then falls. One more step is taken."""
        total_steps = max(total_steps, self.step + 1)
        if total_steps != self.total_steps:
            self.loader = dataclasses.replace(self.loader, steps=total_steps)
            self._stop_reading()

    def pause(self) -> None:
        """Ends the stage after one more step, which is scored. The next command goes on from there."""
        self._pause = self._pause or self.step + 1

    def interrupt(self) -> None:
        """Saves a checkpoint and stops, as SIGTERM does. The same command then resumes the run."""
        self.stop.signal_number = signal.SIGTERM

    def run(self) -> Progress:
        """Trains to the end, and returns the record of all steps, those before `resumed_from` included."""
        self._restore()
        try:
            self._notify("on_start")
            with doing("training"):
                self._train()
            self.checkpoints.close()
        except BaseException:
            with contextlib.suppress(UserError):  # The first error is the one that explains.
                self._notify("on_end")
            raise
        finally:
            self._stop_reading()
            vars(self).pop("state", None)  # Frees the devices' memory for the next stage.
            self.checkpoints.close()
        self._notify("on_end")
        hosts.barrier()  # Process 0 has written all that the others read next.
        return self.progress

    def _restore(self) -> None:
        """Puts the latest checkpoint on the devices, or else the initial state."""
        saved = self.checkpoints.latest()
        self.progress = Progress.from_json(saved[0]) if saved else Progress()
        self.resumed_from = self.step
        if not hosts.all_agree(self.step):  # Also, no host is still reading when process 0 clears up.
            raise UserError(
                f"The hosts see different checkpoints in {self.checkpoints.store}. All must share it."
            )
        hosts.on_process_zero(lambda: self.checkpoints.discard_after(self.step))
        if self.finished:
            return
        self._began = time.perf_counter() - self.progress.seconds
        self._steps = compiled_steps(self.trainer, self.devices)
        if saved:
            logger.info(f"{self.name}: resuming from step {self.step}.")
            self.state = self._steps.place(
                from_checkpoint(self.trainer, *saved[1:], self.loader.layout.names)
            )
        else:
            self.state = self._steps.start(self.loader.seed, self.initial_params())

    def _train(self) -> None:
        train = self.loader.config.train
        self._pending: list[tuple[int, list[str], StepMetrics]] = []  # Still on the devices.
        if not self.finished:
            self._meter = SpeedMeter(
                self.progress, weights_per_token(self.trainer.stack, self.state.params), self.devices
            )
            self._compile_ahead()
        self._clock = time.perf_counter()
        while not (self.finished or self.step == self._pause):
            self._take_step()
            self._notify("on_step")
            evaluating = self.step % self.loader.eval_every == 0 or self.step in (
                self.total_steps,
                self._pause,
            )
            logs = evaluating or self.step % train.log_every == 0
            saving = evaluating or self.step % train.checkpoint_every == 0 or self._keeps_step
            # Hosts can agree to stop only where they meet anyway.
            if not (logs or saving or (self.stop.signal_number and not self.devices.several_hosts)):
                continue
            self._collect_metrics()
            if logs:
                self._log(evaluating)
            signal_number = hosts.any_host(self.stop.signal_number)
            if saving or signal_number:
                self._save()
            if signal_number:
                hosts.on_process_zero(self.checkpoints.close)
                raise Interrupted(
                    f"Saved step {self.step}. Run the same command again to resume.", signal_number
                )
            self._clock = time.perf_counter()

    @property
    def _keeps_step(self) -> bool:
        every = self.loader.config.train.keep_every
        return every is not None and self.step % every == 0

    def _compile_ahead(self) -> None:
        """Compiles the shapes of the rest of this epoch and, on cores that would be idle, those of dev."""
        steps = map(self.loader.__getitem__, self.loader.first_of_each_shape(self.step))
        of_dev = (
            self.dev_programs(self.state.params) if self.dev_programs and self._steps.compilers > 1 else ()
        )
        self._steps.compile(
            self.state, steps, of_dev, lambda: self.stop.signal_number and not self.devices.several_hosts
        )

    def _next_inputs(self) -> StepData:
        if self._ahead is None:
            self._ahead = self.loader.from_step(self.step)
        return next(self._ahead)

    def _stop_reading(self) -> None:
        ahead, self._ahead = self._ahead, None
        if ahead is not None:
            ahead.close()

    def _take_step(self) -> None:
        """Sends the next step to the devices, after compiling it if its shape is new."""
        inputs = self._next_inputs()
        if inputs.new_stage:
            self.state = self.trainer.begin_stage(self.state)
        if not self._steps.ready_for(inputs):
            self._read_clock()
            self._steps.compile(self.state, [inputs])
            self._clock = time.perf_counter()
        self.state, metrics = self._steps(self.state, inputs)  # This runs `Trainer.step`.
        self.progress.step += 1
        self.progress.tokens += inputs.tokens
        self._pending.append((self.step, inputs.tasks, metrics))
        if len(self._pending) > _STEPS_AHEAD:
            jax.block_until_ready(self._pending[-1 - _STEPS_AHEAD][2])

    def _read_clock(self) -> None:
        """Waits for the devices, and adds the time since the last reading to the steps' total."""
        jax.block_until_ready(self.state)
        now = time.perf_counter()
        self.progress.step_seconds += now - self._clock
        self.progress.seconds, self._clock = now - self._began, now

    def _collect_metrics(self) -> None:
        """Fetches the metrics of the steps since the last call, and adds them to `progress`."""
        self._read_clock()
        balanced = self.trainer.balancer_name != "fixed"
        on_host = to_host([metrics for _, _, metrics in self._pending])
        for (step, tasks, _), metrics in zip(self._pending, on_host, strict=True):
            self.progress.add(self.loader.layout, step, tasks, metrics, balanced)
        self._last_tasks, self._pending = self._pending[-1][1], []

    def _log(self, evaluating: bool) -> None:
        line = self.progress.close_window(epoch=self.step / self.loader.schedule.steps_per_epoch)
        if not self.trainer.has_own_rates:
            line["learning_rate"] = float(f"{self.loader.rates[self.step - 1]:.6g}")
        line |= self._meter.read(self.progress)
        if evaluating:
            line |= self._evaluate()
            self.progress.record_score(line["dev"])
            self._notify("on_eval", line)
        self._notify("on_log", line)

    def _evaluate(self) -> Line:
        """Returns each task's dev scores, and under `dev` the mean of the main tasks' deciding ones."""
        layout, scores = self.loader.layout, self.score_dev(self.state.params, self.step)
        deciding = [scores[name][layout.tasks[name].metric] for name in layout.main if name in scores]
        by_task = {f"dev/{name}/{metric}": score for name in scores for metric, score in scores[name].items()}
        return {"dev": sum(deciding) / len(deciding), **by_task}

    def _save(self) -> None:
        (state, shards), numbers = self._steps.on_host(self.state), self.devices.local_numbers
        if shards:
            hosts.on_each(lambda: self.checkpoints.save_shards(self.step, numbers, shards))

        def save() -> None:
            # A step's loss comes before its update, so it does not vouch for the result.
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.params)):
                raise not_finite("update", self._last_tasks, self.step)
            self.progress.seconds = time.perf_counter() - self._began
            params, rest = to_checkpoint(self.trainer, state, self.loader.layout.names)
            progress = self.progress.to_json() | {KEPT: self._keeps_step}
            self.checkpoints.save(self.step, params, rest, progress, len(self.devices) if shards else 0)

        hosts.on_process_zero(save)
        self._notify("on_checkpoint")

    def _notify(self, event: str, *arguments: Line) -> None:
        for callback in self.callbacks:
            getattr(callback, event)(self, *arguments)
