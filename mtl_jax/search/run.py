"""`auto`: from a config to a run folder whose models lie in `trials/`."""

import dataclasses
import gc
import logging
import math
import numbers
import os
import time
from typing import Any

import jax

from mtl_jax.config import Config, override
from mtl_jax.config.overrides import given_keys
from mtl_jax.data.corpus import Corpus
from mtl_jax.encoders import describe_pretrained
from mtl_jax.errors import ModelError, RunError, UserError, require
from mtl_jax.evaluation.outcomes import read_outcomes
from mtl_jax.evaluation.results import Results
from mtl_jax.evaluation.scored import Scored
from mtl_jax.experiment.checks import check_config
from mtl_jax.experiment.fitter import Options
from mtl_jax.experiment.hardware import find_devices
from mtl_jax.experiment.resolve import Resolved, resolve
from mtl_jax.experiment.resume import config_differences, data_differences
from mtl_jax.experiment.run import run
from mtl_jax.runs.faults import StorageError
from mtl_jax.runs.files import CHECKPOINTS, FOLDS, MODEL, RESULTS, SEARCH
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.storage import Store
from mtl_jax.search.candidates import Candidate, Planner
from mtl_jax.search.choosing import Trial, choose
from mtl_jax.search.clock import Clock
from mtl_jax.system.devices import Devices
from mtl_jax.system.heap import HEAP
from mtl_jax.training.compiling import compiled_steps

logger = logging.getLogger(__name__)

TRIALS = "trials"


def auto(
    config: Config,
    workdir: str | os.PathLike[str] | Store,
    minutes: float = 10,
    *,
    devices: int | None = None,
) -> dict[str, Any]:
    """Finds the best model that it can in the time, by training several and choosing on dev.

    The time counts over all calls on one `workdir`. So a call resumes, one with more minutes goes on, and
    each call retries the trials that failed or whose encoder could not be had.

    Args:
        config: The tasks, and any settings for the BiLSTM.
        workdir: The run folder.
        minutes: The time that it may take.
        devices: How many of the local devices to use. By default all.

    Returns:
        The contents of `results.json`, whose entry `auto` says what was tried.

    Example:
        results = mtl_jax.auto(mtl_jax.load_config("quickstart"), "runs/best", minutes=2)
        print(results["auto"]["reasons"])
    """
    began = time.monotonic()
    _check(config, minutes, devices)
    folder, placement = Folder(workdir), find_devices(config, devices)
    folder.refuse_unless_free_for("run", "--workdir")
    if folder.store.exists(MODEL) and not folder.store.exists(SEARCH):
        raise UserError(f"{folder.store} is the work of `mtl-jax train`. Choose another --workdir.")
    stored = folder.config() if _begun_trials(folder) else None
    resolved = resolve(config, folder, on_cpu=placement.on_cpu, stored=stored, download=False)
    if untested := [name for name, data in resolved.corpus.data.items() if "test" not in data.splits]:
        raise UserError(f"auto needs a test split, and {untested[0]} has none. Raise data.test_fraction.")
    with folder.store.lock():
        _refuse_other_work(folder, resolved)
        before = Results.read(folder.store) if folder.store.exists(RESULTS) else Results()
        # The trials of an earlier search that had at least as much time.
        settled = before.auto["trials"] if before.auto and before.auto["minutes"] >= minutes else []
        if settled and not any(row["retry"] for row in settled):
            return before.to_json()
        folder.write_config(resolved.config)
        clock = Clock(folder.store, minutes, began)
        clock.save()
        planner = Planner(resolved, given_keys(config), placement, clock)
        search = _Search(folder, resolved.corpus, placement, clock, planner)
        try:
            search.run()
        finally:
            clock.save()
        if waiting := [name for name, candidate in search.tried.items() if candidate.retry]:
            logger.warning(f"Could not run {', '.join(waiting)}. The same command tries again.")
        if settled and search.trials.keys() == {row["name"] for row in settled if row["dev"]}:
            return before.to_json()
        return search.conclude(minutes).to_json()


def _check(config: Config, minutes: float, devices: int | None) -> None:
    require(config, Config, "auto takes an mtl_jax.Config, such as load_config gives")
    require(minutes, numbers.Real, "minutes takes a number")
    require(devices, numbers.Integral | None, "devices takes a number")
    if not 0 < minutes < math.inf:
        raise UserError(f"--minutes takes a positive number, not {minutes}.")
    if (devices is not None and devices < 1) or jax.process_count() > 1:
        raise UserError("auto runs in one process, and --devices takes a positive number.")
    check_config(config)
    chosen = {
        "method": config.method != Config().method,
        "init_from": config.init_from,
        "teacher": config.teacher,
        "model.freeze": config.model.freeze != "none",
        "train.fine_tune_epochs": config.train.fine_tune_epochs,
    }
    if key := next(filter(chosen.get, chosen), None):
        cure = "Set method=hard" if key == "method" else f"Leave {key} out"
        raise UserError(f"auto chooses how to train by itself. {cure}, or use `mtl-jax train`.")
    if config.model.pretrained:
        describe_pretrained(config.model.pretrained)


def _begun_trials(folder: Folder) -> list[Folder]:
    trials = (_trial_folder(folder, name) for name in (folder.store / TRIALS).names())
    return [trial for trial in trials if trial.store.exists(MODEL)]


def _refuse_other_work(folder: Folder, resolved: Resolved) -> None:
    """Refuses a folder whose trials began with another config or other data."""
    config, corpus, begun = resolved.config, resolved.corpus, _begun_trials(folder)
    differences = config_differences(folder.config(), config) if begun else []
    for trial in begun:
        before = trial.fingerprints()
        differences += data_differences(before, {name: corpus.fingerprints.get(name, {}) for name in before})
    if differences:
        listed = "".join(f"\n  {difference}" for difference in list(dict.fromkeys(differences))[:12])
        raise UserError(
            f"{folder.store} holds a search whose config or data differed:{listed}\n"
            f"Undo the change, or choose another --workdir. Only --minutes may change."
        )


def _trial_folder(folder: Folder, name: str) -> Folder:
    return Folder(folder.store / TRIALS / name)


@dataclasses.dataclass
class _Search:
    """One call's search: trains the planner's candidates in turn, and then chooses among them."""

    folder: Folder
    corpus: Corpus
    devices: Devices
    clock: Clock
    planner: Planner
    trials: dict[str, Trial] = dataclasses.field(default_factory=dict)  # Those that have finished.
    tried: dict[str, Candidate] = dataclasses.field(default_factory=dict)  # Each with what became of it.

    def run(self) -> None:
        for candidate in self.planner.candidates(self.trials):
            self.tried[candidate.name] = self._try(candidate)
        if not self.trials:
            notes = "".join(f"\n  {name}: {candidate.note}" for name, candidate in self.tried.items())
            raise RunError(f"No trial gave a model:{notes}")

    def _try(self, candidate: Candidate) -> Candidate:
        """Trains a candidate unless that is done or ruled out, and returns it with a note for the table."""
        name, folder = candidate.name, _trial_folder(self.folder, candidate.name)
        if not folder.store.exists(RESULTS):
            begun = (folder.store / CHECKPOINTS).names()
            config = folder.config() if begun else None if candidate.note else candidate.config
            if config is None:
                logger.info(f"{name}: {candidate.note}.")
                return candidate
            logger.info(f"Trying {name}: {candidate.description}. {max(self.clock.left, 0):,.0f} s are left.")
            try:
                self._train(name, config, self.corpus.only(candidate.tasks))
            except UserError as error:
                hopeless = isinstance(error, ModelError)
                if isinstance(error, RunError | StorageError) and not hopeless:
                    raise  # A full disk says nothing about the trial, which goes on with the next command.
                logger.warning(f"{name} failed: {error}")
                note = f"failed: {str(error).partition('. ')[0]}"
                return dataclasses.replace(candidate, note=note, retry=not hopeless)
        folds = read_outcomes(folder.store, FOLDS)["folds"] if folder.store.exists(FOLDS) else {}
        self.trials[name] = Trial(name, folder.tasks(), read_outcomes(folder.store)["dev"], folds)
        steps = Results.read(folder.store).train["steps"]
        encoder = folder.config().model.pretrained  # An earlier command may have begun it with another.
        note = f"{steps:,} steps" if steps else ""
        return dataclasses.replace(candidate, note=note, retry=False, encoder=encoder)

    def _train(self, name: str, config: Config, corpus: Corpus) -> None:
        folder, began = _trial_folder(self.folder, name), time.monotonic()
        try:
            resolved = resolve(config, folder, on_cpu=self.devices.on_cpu, corpus=corpus)
            options = Options(self.devices, [self.planner.time_budget(resolved.config, corpus)])
            if steps := run(resolved, folder, options).train["steps"]:
                # So that the folder's config describes what was done.
                folder.write_config(override(folder.config(), {"train.max_steps": steps}))
        finally:
            self.clock.by_trial[name] = self.clock.by_trial.get(name, 0) + time.monotonic() - began
            self.clock.save()
            _release_memory()

    def conclude(self, minutes: float) -> Results:
        """Chooses each task's trial, and makes the folder a run that those trials serve."""
        chosen, reasons = choose(list(self.trials.values()), list(self.corpus.tasks))
        serving = {trial.name: trial for trial in chosen.values()}
        read = {
            name: Scored.read(_trial_folder(self.folder, name).store, trial.tasks)
            for name, trial in serving.items()
        }
        scored = Scored()
        for task, trial in chosen.items():
            scored.copy_task(task, read[trial.name])
        training = [trial.results.train for trial in read.values()]
        sizes = ("steps", "parameters", "embedding_parameters")
        scored.results.train = training[0] | {key: sum(entry[key] for entry in training) for key in sizes}
        scored.results.train["seconds"] = self.clock.spent
        scored.results.train["best_step"] = {
            task: read[trial.name].results.train["best_step"][task] for task, trial in chosen.items()
        }
        scored.results.auto = {
            "trials": [self._row(candidate, chosen) for candidate in self.tried.values()],
            "reasons": reasons,
            "minutes": minutes,
            "seconds": self.clock.spent,
        }
        self.folder.store.delete(RESULTS)
        parts = {task: f"{TRIALS}/{trial.name}" for task, trial in chosen.items()}
        self.folder.write_parts(scored.tasks, parts, self.corpus.fingerprints)
        scored.write(self.folder.store)
        return scored.results

    def _row(self, candidate: Candidate, chosen: dict[str, Trial]) -> dict[str, Any]:
        trial = self.trials.get(candidate.name)
        return {
            "name": candidate.name,
            "description": candidate.description,
            "seconds": self.clock.by_trial.get(candidate.name),
            "dev": trial.scores("dev") if trial else None,
            "cross_validated": trial.scores("folds") if trial and trial.folds else None,
            "serves": [task for task, serving in chosen.items() if serving is trial],
            "note": candidate.note,
            "retry": candidate.retry,
        }


def _release_memory() -> None:
    """Frees what was compiled, since the next trial has other shapes."""
    compiled_steps.cache_clear()
    jax.clear_caches()
    gc.collect()
    HEAP.trim()
