"""`compare --tune`: tries settings for each arm on all of its seeds, and chooses the best on dev."""

import dataclasses
import logging
import statistics
from collections.abc import Callable, Mapping, Sequence

from mtl_jax.config import Config, StudyConfig, override
from mtl_jax.errors import UserError
from mtl_jax.experiment.checks import check_config
from mtl_jax.experiment.resolve import with_defaults
from mtl_jax.runs.files import CHECKPOINTS
from mtl_jax.study.dispatch import Dispatcher
from mtl_jax.study.executors.base import Failure, Job
from mtl_jax.study.folder import Run, Study
from mtl_jax.study.plan import Arm, bears_on
from mtl_jax.study.spaces import Space, Values
from mtl_jax.study.trials import Trial, TrialLog, listed

logger = logging.getLogger(__name__)


def spaces_of(arms: Mapping[str, Arm], settings: StudyConfig) -> dict[str, Space]:
    """Returns the space of each arm on which any tuned key bears. Refuses a value that an arm cannot take."""
    spaces = {}
    for name, arm in arms.items():
        config = with_defaults(arm.config)
        if not (tune := {key: space for key, space in settings.tune.items() if bears_on(key, config)}):
            continue
        try:
            spaces[name] = Space.of(config, tune, settings.trials)
            for key, dimension in spaces[name].keys.items():
                for value in dimension.samples:
                    check_config(override(arm.config, {key: value}))
        except UserError as error:
            raise UserError(f"--tune, for {name}: {error}") from None
    if unused := [key for key in settings.tune if not any(key in space.keys for space in spaces.values())]:
        logger.warning(f"{unused[0]} bears on none of these methods, so it is not tuned.")
    return spaces


@dataclasses.dataclass
class Tuner:
    """Runs the trials that a study's arms still lack, in rounds, and records each arm's choice."""

    study: Study
    spaces: Mapping[str, Space]  # By arm.
    complete: Callable[[str, Values], Config] | None  # Returns an arm's whole config under some values.

    def log_of(self, name: str) -> TrialLog:
        return TrialLog.open(self.study.store, self.study.arms[name].stem)

    def run(self, names: Sequence[str], dispatcher: Dispatcher) -> dict[str, Failure]:
        """Tunes the named arms. Returns why each one that is left without a choice has none."""
        logs = {name: self.log_of(name) for name in names if name in self.spaces}
        failures: dict[str, Failure] = {}
        owners: dict[str, tuple[str, Trial]] = {}  # By the job's location.

        def on_end(job: Job, failure: Failure | None) -> None:
            name, trial = owners[job.location]
            if failure and failure.cause != "model":  # It says nothing of the settings, so it is tried again.
                failures[name] = failure
            elif not trial.ended:
                self._record(name, logs[name], trial, failure)

        while unchosen := [name for name, log in logs.items() if not log.config and name not in failures]:
            jobs = []
            for name in unchosen:
                for trial in self._next_trials(name, logs[name]):
                    for seed in self.study.arms[name].seeds:
                        jobs.append(job := self._job(name, logs[name], trial, seed))
                        owners[job.location] = name, trial
                if all(trial.ended for trial in logs[name].trials) and (
                    failure := self._choose(name, logs[name])
                ):
                    failures[name] = failure
            dispatcher.train(jobs, on_end)
        return failures

    def _next_trials(self, name: str, log: TrialLog) -> list[Trial]:
        """Returns the trials that have not ended, after proposing a new round if all have."""
        arm, space = self.study.arms[name], self.spaces[name]
        if all(trial.ended for trial in log.trials) and len(log.trials) < space.trials:
            tried = [(trial.values, trial.dev) for trial in log.trials]
            log.trials += map(Trial, space.propose(tried, arm.config, arm.seeds[0]))
            log.write()
        return [trial for trial in log.trials if not trial.ended]

    def _job(self, name: str, log: TrialLog, trial: Trial, seed: int) -> Job:
        assert self.complete
        config = override(self.complete(name, trial.values), {"seed": seed})
        title = f"{name}, seed {seed}, trying {listed(trial.values)}"
        return Job(config, log.folder_of(trial, seed).absolute, title, self.study.name, trial=True)

    def _record(self, name: str, log: TrialLog, trial: Trial, failure: Failure | None) -> None:
        """Ends a trial if one of its runs has failed, or all have finished."""
        runs = [Run(log.folder_of(trial, seed)) for seed in self.study.arms[name].seeds]
        if failure:
            trial.error = " ".join(failure.message.split())
        elif all(run.finished for run in runs):
            trial.dev = statistics.mean(
                run.results.scores["dev"][task][run.tasks[task].metric] for run in runs for task in run.main
            )
        else:
            return
        log.write()
        for run in runs:  # No trial is served, and together they would fill the disk.
            if run.finished:
                run.store.delete(CHECKPOINTS)

    def _choose(self, name: str, log: TrialLog) -> Failure | None:
        if not (best := log.best):
            return Failure(f"Every trial failed. {log.trials[0].error}", 1)
        assert self.complete
        log.config, log.edges = self.complete(name, best.values), self.spaces[name].edges(best.values)
        log.write()
        logger.info(f"{name}: chose {listed(best.values)}, with a dev score of {best.dev:.4f}.")
        return None
