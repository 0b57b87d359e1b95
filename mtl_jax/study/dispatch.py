"""Hands jobs to an executor, logs their progress, and gives it again those whose workers were lost."""

import logging
import statistics
import threading
import time
from collections.abc import Callable, Sequence

from tqdm import tqdm

from mtl_jax.study.executors.base import Executor, Failure, Job

logger = logging.getLogger(__name__)

_ATTEMPTS = 3  # A run that kills its worker, as by using up the memory, must not go round for ever.

OnEnd = Callable[[Job, Failure | None], None]


class Dispatcher:
    """Counts the jobs of one command, of which `done` of `total` had finished before it began.

    `seconds` are the times of any earlier runs, from which the time left is first estimated.
    """

    def __init__(self, executor: Executor, done: int, total: int, seconds: Sequence[float] = ()) -> None:
        self._executor, self._number, self._total = executor, done, total
        self._numbers: dict[str, int] = {}  # These two are by the job's location.
        self._starts: dict[str, float] = {}
        self._seconds = list(seconds)
        self._lock = threading.Lock()

    def train(self, jobs: Sequence[Job], on_end: OnEnd) -> None:
        """Trains the jobs, and calls `on_end` once for each, when it has finished or failed for good."""
        self._on_end, self._attempt, self._lost = on_end, 0, list(jobs)
        while self._lost:
            waiting, self._lost, self._attempt = self._lost, [], self._attempt + 1
            self._executor.train(waiting, self)

    def began(self, job: Job) -> None:
        with self._lock:
            if job.location not in self._numbers:
                self._number = self._numbers[job.location] = self._number + 1
            self._starts[job.location] = time.perf_counter()
            logger.info(
                f"Run {self._numbers[job.location]} of {self._total}: {job.title}.{self._time_left()}"
            )

    def ended(self, job: Job, failure: Failure | None) -> None:
        with self._lock:
            seconds = time.perf_counter() - self._starts.pop(job.location)
            if failure and failure.cause == "lost" and self._attempt < _ATTEMPTS:
                logger.warning(f"{job.title} will go on from its checkpoint. {failure.message}")
                self._lost.append(job)
                return
            if failure:
                logger.warning(f"{job.title} failed: {' '.join(failure.message.split())}")
            else:
                self._seconds.append(seconds)
                if self._executor.slots > 1:
                    logger.info(f"{job.title} has finished.")
            self._on_end(job, failure)

    def _time_left(self) -> str:
        if not self._seconds:
            return ""
        runs = self._total - self._number + len(self._starts)
        rounds = max(runs / max(len(self._starts), 1), 1)
        return f" About {tqdm.format_interval(statistics.mean(self._seconds) * rounds)} left."
