"""Trains `group`'s runs on an executor, as many as its time allows, and keeps their record."""

import logging
import statistics
import time
from collections.abc import Iterable, Sequence
from typing import Any

from mtl_jax.config import Config, override
from mtl_jax.errors import RunError, UserError
from mtl_jax.grouping.designs import Planned, Subset
from mtl_jax.runs.files import CHECKPOINTS, GROUPING
from mtl_jax.runs.storage import Store
from mtl_jax.study.dispatch import Dispatcher
from mtl_jax.study.executors.base import Executor, Failure, Job
from mtl_jax.study.folder import Run

logger = logging.getLogger(__name__)

RUNS = "runs"


class Runs:
    """The runs of one folder, and `group.json`, which lists them with the time that all commands have spent.

    `together` is the config of a run on several tasks, and `alone` that of a run on one. The tasks in
    `helpers`, such as masked words, join every run.
    """

    def __init__(
        self, store: Store, executor: Executor, together: Config, alone: Config, helpers: Subset, began: float
    ) -> None:
        self._store, self._executor, self._helpers = store, executor, helpers
        self._together, self._alone = together, alone
        saved: Any = store.read_json(GROUPING) if store.exists(GROUPING) else {"seconds": 0, "runs": []}
        self._began = began - saved["seconds"]
        self._planned = [Planned(tuple(tasks), *rest) for tasks, *rest in saved["runs"]]
        self.finished = {plan: run for plan in self._planned if (run := self._run(plan)).finished}
        self._save()

    @property
    def spent(self) -> float:
        return time.monotonic() - self._began

    def by_subset(self) -> dict[Subset, list[Run]]:
        """Returns the finished runs on each subset of the tasks."""
        runs: dict[Subset, list[Run]] = {}
        for plan in filter(self.finished.__contains__, self._planned):
            runs.setdefault(plan.tasks, []).append(self.finished[plan])
        return runs

    def serving(self, group: Subset) -> Planned | None:
        """Returns the finished run that can serve a group, if there is one."""
        return next((plan for plan in self.finished if plan.tasks == group and plan.may_serve), None)

    def seconds_for(self, sizes: Iterable[int]) -> float:
        """Estimates the time for runs on so many tasks each, from the pace so far."""
        finished = [(len(plan.tasks), run.results.train["seconds"]) for plan, run in self.finished.items()]
        most = max(size for size, _ in finished)
        one, every = (statistics.mean(time for size, time in finished if size == end) for end in (1, most))

        def cost(sizes: Iterable[int]) -> float:
            return sum(one + (every - one) * (size - 1) / (most - 1) for size in sizes)

        return self.spent * cost(sizes) / cost(size for size, _ in finished)

    def train_until(self, plans: Iterable[Planned], seconds: float) -> None:
        """Trains the first of the runs, as many as will have ended when so many seconds have been spent."""
        waiting = [plan for plan in plans if plan not in self.finished]
        while True:
            sizes, left = [len(plan.tasks) for plan in waiting], seconds - self.spent
            fitting = 0
            while fitting < len(sizes) and self.seconds_for(sizes[: fitting + 1]) <= left:
                fitting += 1
            if not fitting:
                return
            # Half of them at a time, so that the estimate is corrected on the way.
            count = (
                fitting if fitting == len(waiting) else min(max(fitting // 2, self._executor.slots), fitting)
            )
            self.train(waiting[:count])
            waiting = waiting[count:]

    def train(self, plans: Sequence[Planned]) -> None:
        """Trains those of the runs that have not finished, however long that takes."""
        jobs = {self._run(plan).store.absolute: plan for plan in plans if plan not in self.finished}
        self._planned += [plan for plan in jobs.values() if plan not in self._planned]
        self._save()
        failures: list[Failure] = []

        def on_end(job: Job, failure: Failure | None) -> None:
            plan = jobs[job.location]
            if not failure:
                self.finished[plan] = self._run(plan)
            elif plan.may_serve or failure.cause != "model":  # The others' measures stand without it.
                failures.append(failure._replace(message=f"{job.title}: {failure.message}"))
            if not (failure or plan.may_serve):
                self._run(plan).store.delete(CHECKPOINTS)
            self._save()

        dispatcher = Dispatcher(self._executor, len(self.finished), len(self.finished) + len(jobs))
        try:
            dispatcher.train([self._job(plan, location) for location, plan in jobs.items()], on_end)
        finally:
            self._save()
        if failures:
            error = UserError if failures[0].status not in (None, RunError.status) else RunError
            raise error(f"{failures[0].message}\n{failures[0].traceback}".strip())

    def _job(self, plan: Planned, location: str) -> Job:
        config = self._together if len(plan.tasks) > 1 else self._alone
        config = override(config, {"seed": config.seed + plan.seed})
        title, tasks = f"{', '.join(plan.tasks)}, seed {config.seed}", (*plan.tasks, *self._helpers)
        return Job(config, location, title, self._store.root.name, not plan.may_serve, tasks)

    def _run(self, plan: Planned) -> Run:
        return Run(self._store / RUNS / plan.folder)

    def _save(self) -> None:
        self._store.write_json(GROUPING, {"seconds": self.spent, "runs": self._planned})
