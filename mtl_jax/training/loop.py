"""The loop that trains one stage: steps, evaluations and checkpoints."""

import contextlib
import dataclasses
import logging
import signal
import time
from collections.abc import Callable, Sequence

import jax
import numpy as np

from mtl_jax.errors import Interrupted, UserError
from mtl_jax.models.stacking import StackedParams
from mtl_jax.runs.checkpoints import Checkpoints
from mtl_jax.runs.logs import Line
from mtl_jax.system import hosts
from mtl_jax.system.devices import Devices, to_host
from mtl_jax.system.signals import StopRequest
from mtl_jax.training.callbacks import Callback
from mtl_jax.training.compiling import compiled_steps
from mtl_jax.training.data_loader import DataLoader
from mtl_jax.training.progress import Progress, not_finite
from mtl_jax.training.saving import from_checkpoint, to_checkpoint
from mtl_jax.training.step import StepMetrics, Trainer

logger = logging.getLogger(__name__)

DevScores = dict[str, dict[str, float]]  # By task and metric.

_STEPS_AHEAD = 2  # The host prepares and transfers batches this far ahead of the devices.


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
            self._train()
            self.checkpoints.close()
        except BaseException:
            with contextlib.suppress(UserError):  # The first error is the one that explains.
                self._notify("on_end")
            raise
        finally:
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
            state = from_checkpoint(self.trainer, saved[1], saved[2], self.loader.layout.names)
        else:
            state = self._steps.init(self.loader.seed, self.initial_params())
        self.state = self._steps.place(state)

    def _train(self) -> None:
        train = self.loader.config.train
        self._pending: list[tuple[int, list[str], StepMetrics]] = []  # Still on the devices.
        if not self.finished:
            self.loader.rates  # noqa: B018  (worked out on a device, which no step should wait for)
        self._clock = time.perf_counter()
        while not (self.finished or self.step == self._pause):
            self._take_step()
            self._notify("on_step")
            evaluating = self.step % self.loader.eval_every == 0 or self.step in (
                self.total_steps,
                self._pause,
            )
            logs = evaluating or self.step % train.log_every == 0
            saving = evaluating or self.step % train.checkpoint_every == 0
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

    def _take_step(self) -> None:
        """Sends the next step to the devices, after compiling it if its shape is new."""
        inputs = self.loader[self.step]
        if inputs.new_stage:
            self.state = self.trainer.begin_stage(self.state)
        if not self._steps.ready_for(inputs):
            self._read_clock()
            self._steps.compile_from(self.state, self.loader, self.step)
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
        state = self._steps.whole(self.state)

        def save() -> None:
            # A step's loss comes before its update, so it does not vouch for the result.
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.params)):
                raise not_finite("update", self._last_tasks, self.step)
            self.progress.seconds = time.perf_counter() - self._began
            params, rest = to_checkpoint(self.trainer, state, self.loader.layout.names)
            self.checkpoints.save(self.step, params, rest, dataclasses.asdict(self.progress))

        hosts.on_process_zero(save)
        self._notify("on_checkpoint")

    def _notify(self, event: str, *arguments: Line) -> None:
        for callback in self.callbacks:
            getattr(callback, event)(self, *arguments)
