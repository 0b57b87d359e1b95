"""Trains `auto`'s candidates, each in a run folder of its own, for the time that it is given."""

import dataclasses
import gc
import logging
import math
import time
from collections.abc import Iterable

from mtl_jax.config import Config
from mtl_jax.data.corpus import Corpus
from mtl_jax.errors import ModelError, RunError, UserError
from mtl_jax.evaluation.outcomes import read_outcomes
from mtl_jax.evaluation.results import Results
from mtl_jax.experiment.fitter import Options
from mtl_jax.experiment.resolve import resolve
from mtl_jax.experiment.run import run
from mtl_jax.runs.faults import StorageError
from mtl_jax.runs.files import CHECKPOINTS, FOLDS, RESULTS
from mtl_jax.runs.folder import Folder
from mtl_jax.search.candidates import Candidate
from mtl_jax.search.choosing import Trial
from mtl_jax.search.clock import Clock, TimeBudget, answering_seconds
from mtl_jax.system.deadline import Deadline, OutOfTime
from mtl_jax.system.devices import Devices
from mtl_jax.system.heap import HEAP

logger = logging.getLogger(__name__)

TRIALS = "trials"
_FEWEST_STEPS = 80  # For a network to be worth going on with.
_FEWEST_SECONDS = 2  # For anything to be worth beginning.


def trial_folder(search: Folder, name: str) -> Folder:
    return Folder(search.store / TRIALS / name)


@dataclasses.dataclass
class Trials:
    """The trials of one search. They are scored on dev alone."""

    folder: Folder
    corpus: Corpus
    devices: Devices
    clock: Clock
    scored: dict[str, Trial] = dataclasses.field(default_factory=dict)  # Those that have a model.
    tried: dict[str, Candidate] = dataclasses.field(default_factory=dict)  # Each with what became of it.
    changed: bool = False  # Whether this call has trained any.

    @property
    def have_all_tasks(self) -> bool:
        """Whether some trial has a model of all tasks."""
        return any(len(trial.tasks) == len(self.corpus.tasks) for trial in self.scored.values())

    def run(
        self, candidate: Candidate, seconds: float, pause_after: float = math.inf, force: bool = False
    ) -> None:
        """Trains a candidate, or goes on with it, unless it is finished.

        Args:
            candidate: The model.
            seconds: The time in which it must end. It is given up as soon as its speed shows that it cannot.
            pause_after: A network pauses after so many seconds of steps.
            force: Whether a network is kept however few steps it has time for.
        """
        name, folder = candidate.name, trial_folder(self.folder, candidate.name)
        has_model, begun = folder.store.exists(RESULTS), bool((folder.store / CHECKPOINTS).names())
        config = folder.config() if begun else candidate.config
        if has_model:
            worth_it = name in self.clock.unfinished and seconds > 2 * self.scoring_seconds([name])
        else:  # One that was interrupted is at least scored, so that its steps are not lost.
            worth_it = begun or seconds > _FEWEST_SECONDS
        if config and worth_it:
            logger.info(f"{name}: {candidate.description}. {max(self.clock.left, 0):,.0f} s are left.")
            if has_model:  # It may be serving, and the search's results would no longer be its own.
                self.folder.store.delete(RESULTS)
            deadline = Deadline(time.monotonic() + seconds)
            candidate = self._train(candidate, config, deadline, pause_after, force)
        elif config and not has_model:
            candidate = dataclasses.replace(candidate, note="skipped: no time was left")
        self.tried[name] = self._read(candidate) if folder.store.exists(RESULTS) else candidate
        if name not in self.scored:
            logger.info(f"{name}: {candidate.note}.")

    def load(self, candidate: Candidate) -> bool:
        """Takes up a candidate that an earlier command has scored, and returns whether there was one."""
        if scored := trial_folder(self.folder, candidate.name).store.exists(RESULTS):
            self.tried[candidate.name] = self._read(candidate)
        return scored

    def scoring_seconds(self, names: Iterable[str]) -> float:
        """Returns how long these trials would take to answer the test rows, by their measured speeds."""
        texts = self.corpus.rows("test")
        return sum(answering_seconds(texts, *self.clock.speeds.get(name, (0, 0))) for name in names)

    def _train(
        self, candidate: Candidate, config: Config, deadline: Deadline, pause_after: float, force: bool
    ) -> Candidate:
        """Returns the candidate, with a note if it gave no model."""
        name, corpus, clock = candidate.name, self.corpus.only(candidate.tasks), self.clock
        folder, began = trial_folder(self.folder, name), time.monotonic()
        deadline.text_seconds, deadline.compile_seconds = clock.speeds.get(name, (0, 0))
        texts = (corpus.rows("dev"), corpus.rows("test"))
        budget = TimeBudget(clock, deadline, pause_after, *texts, 0 if force else _FEWEST_STEPS)
        try:
            with deadline.in_force():
                resolved = resolve(config, folder, on_cpu=self.devices.on_cpu, corpus=corpus)
                steps = run(resolved, folder, Options(self.devices, [budget], trial=True)).train["steps"]
            clock.unfinished.discard(name)
            if steps and not budget.finished:
                clock.unfinished.add(name)
            self.changed = True
        except OutOfTime as error:
            return dataclasses.replace(candidate, note=f"skipped: {error}")
        except UserError as error:
            hopeless = isinstance(error, ModelError)
            if isinstance(error, RunError | StorageError) and not hopeless:
                raise  # A full disk says nothing about the trial, which goes on with the next command.
            logger.warning(f"{name} failed: {error}")
            self.scored.pop(name, None)
            note = f"failed: {str(error).partition('. ')[0]}"
            return dataclasses.replace(candidate, note=note, retry=not hopeless)
        finally:
            clock.by_trial[name] = clock.by_trial.get(name, 0) + time.monotonic() - began
            clock.speeds[name] = [deadline.text_seconds, deadline.compile_seconds]
            clock.save()
            gc.collect()
            HEAP.trim()
        return candidate

    def _read(self, candidate: Candidate) -> Candidate:
        """Adds a trial's predictions to `scored`, and returns it with its note for the table."""
        name, folder = candidate.name, trial_folder(self.folder, candidate.name)
        folds = read_outcomes(folder.store, FOLDS)["folds"] if folder.store.exists(FOLDS) else {}
        self.scored[name] = Trial(
            name, folder.tasks(), read_outcomes(folder.store)["dev"], folds, candidate.parent
        )
        steps = Results.read(folder.store).train["steps"]
        note = f"{steps:,} steps" if steps else ""
        if name in self.clock.unfinished:
            note = f"stopped after {note}"
        encoder = folder.config().model.pretrained  # An earlier command may have begun it with another.
        return dataclasses.replace(candidate, note=note, retry=False, encoder=encoder)
