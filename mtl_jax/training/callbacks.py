"""Hooks into the training loop, and the built-in ones that show progress, write logs and record a profile."""

import logging
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING

import jax
from tqdm import tqdm

from mtl_jax.runs.logs import Line, LogWriter
from mtl_jax.runs.storage import Store
from mtl_jax.system.heartbeat import note_output
from mtl_jax.tracking.records import Records

if TYPE_CHECKING:
    from mtl_jax.training.loop import Loop

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 5


class Callback:
    """Is told what the training loop does. Override the methods that you need.

    Each gets the `loop`, which has the stage's `name`, its `step` and its `total_steps`. A run has a stage
    for each network that it trains, and a linear method has no loop. Every host calls them.

    >>> class PrintDev(Callback):
    ...     def on_eval(self, loop, line):
    ...         print(loop.step, line["dev"])
    """

    def on_start(self, loop: "Loop") -> None:
        """Is called once a stage is ready. A resumed one is past step 0, and may be `finished`."""

    def on_step(self, loop: "Loop") -> None:
        """Is called after each step has been sent to the devices."""

    def on_eval(self, loop: "Loop", line: Line) -> None:
        """Is called after each evaluation, whose mean score is `line["dev"]`."""

    def on_log(self, loop: "Loop", line: Line) -> None:
        """Is called with each line of `metrics.jsonl`, after any evaluation that it holds."""

    def on_checkpoint(self, loop: "Loop") -> None:
        """Is called after the writing of a checkpoint has begun."""

    def on_end(self, loop: "Loop") -> None:
        """Is called when the stage ends, even through an interruption or an error."""


class ShowProgress(Callback):
    """Shows progress on standard error: a bar on a terminal, and plain lines elsewhere."""

    def on_start(self, loop: "Loop") -> None:
        shown = sys.stderr.isatty() and logger.isEnabledFor(logging.INFO) and not loop.finished
        self._last_line = -float("inf")
        self._bar = tqdm(
            desc=loop.name,
            initial=loop.step,
            total=loop.total_steps,
            disable=not shown,
            leave=False,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{postfix}",
            dynamic_ncols=True,
        )

    def on_step(self, loop: "Loop") -> None:
        self._bar.total = loop.total_steps
        self._bar.update()
        if not self._bar.disable:
            note_output()

    def on_eval(self, loop: "Loop", line: Line) -> None:
        best = " (best)" if loop.progress.best_step == loop.step else ""
        logger.info(f"{loop.name}: epoch {line['epoch']:.3g}, dev {line['dev']:.4f}{best}")

    def on_log(self, loop: "Loop", line: Line) -> None:
        seconds = loop.progress.step_seconds
        left = tqdm.format_interval((loop.total_steps - loop.step) * seconds / loop.step)
        status = f"loss {line['loss']:.3f}, {loop.progress.tokens / seconds:,.0f} tokens/s, {left} left"
        if not self._bar.disable:
            self._bar.set_postfix_str(status)
        elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            logger.info(f"{loop.name}: step {loop.step}/{loop.total_steps}, {status}")
            self._last_line = time.monotonic()

    def on_end(self, loop: "Loop") -> None:
        self._bar.close()
        if loop.finished and loop.step < loop.total_steps:
            logger.info(
                f"{loop.name}: stopped early at step {loop.step}, after {loop.progress.stale} evaluations "
                f"without a gain. A higher train.patience continues it."
            )


class WriteLogs(Callback):
    """Gives each line to the run's logs and its trackers. There, each stage's steps follow the last one's."""

    def __init__(self, writer: LogWriter, records: Records) -> None:
        self.writer, self._records = writer, records
        self._steps, self._epochs = 0, 0.0  # Of the stages before this one.
        self._given = 0  # How many of this stage's lines the writer has.

    def on_start(self, loop: "Loop") -> None:
        self.writer.add(map(self._shifted, loop.progress.lines))
        self._given = len(loop.progress.lines)

    def on_log(self, loop: "Loop", line: Line) -> None:
        self._records.log(line := self._shifted(line))
        self.writer.add([line])
        self._given += 1
        self.writer.write()

    def on_checkpoint(self, loop: "Loop") -> None:
        self.writer.write(force=True)

    def on_end(self, loop: "Loop") -> None:
        self.writer.add(
            map(self._shifted, loop.progress.lines[self._given :])
        )  # One whose evaluation failed.
        self.writer.flush(must=False)
        if loop.finished and not self._steps and loop.loader.config.train.fine_tune_epochs:
            self._epochs = loop.progress.lines[-1]["epoch"]  # Fine-tuning's epochs follow the first stage's.
        self._steps += loop.step

    def _shifted(self, line: Line) -> Line:
        return line | {"step": self._steps + line["step"], "epoch": round(self._epochs + line["epoch"], 4)}


class RecordProfile(Callback):
    """Records steps 11 to 20 of this process, or as many of them as there are, for XProf or Perfetto."""

    def __init__(self, store: Store) -> None:
        self.recorded = False
        self._store, self._steps = store, 0
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def on_step(self, loop: "Loop") -> None:
        self._steps += 1
        if self._steps == 10 and not loop.finished:
            jax.block_until_ready(loop.state)
            self._scratch = tempfile.TemporaryDirectory()
            jax.profiler.start_trace(self._scratch.name, create_perfetto_trace=True)
        elif self._steps == 20:
            jax.block_until_ready(loop.state)
            self.on_end(loop)

    def on_end(self, loop: "Loop") -> None:
        scratch, self._scratch = self._scratch, None
        if scratch:
            jax.profiler.stop_trace()
            with scratch as folder:
                for path in filter(Path.is_file, Path(folder).rglob("*")):
                    self._store.write(path.relative_to(folder).as_posix(), path.read_bytes())
            self.recorded = True
            logger.info(f"The profile is in {self._store}.")
