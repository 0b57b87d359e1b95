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
from mtl_jax.config.forms import with_forms
from mtl_jax.data.corpus import Corpus
from mtl_jax.encoders import describe_pretrained
from mtl_jax.errors import RunError, UserError, require
from mtl_jax.evaluation.outcomes import read_outcomes
from mtl_jax.evaluation.scored import Scored
from mtl_jax.experiment.checks import check_config, with_defaults
from mtl_jax.experiment.hardware import find_devices
from mtl_jax.experiment.linear import FOLDS
from mtl_jax.experiment.resume import config_differences, data_differences
from mtl_jax.experiment.run import train_on
from mtl_jax.runs.folder import CHECKPOINTS, MODEL, RESULTS, SEARCH, Folder
from mtl_jax.runs.storage import Store
from mtl_jax.search.candidates import Candidate, Planner
from mtl_jax.search.choosing import Trial, choose
from mtl_jax.search.clock import Clock
from mtl_jax.system.devices import Devices
from mtl_jax.system.heap import HEAP
from mtl_jax.training.compiling import steps_of

logger = logging.getLogger(__name__)

TRIALS = "trials"


def auto(
    config: Config,
    workdir: str | os.PathLike[str] | Store,
    minutes: float = 10,
    *,
    devices: int | None = None,
) -> dict[str, Any]:
    """Finds the best model that it can in so many minutes, and returns the contents of `results.json`.

    The time counts over all calls on one `workdir`. So a call resumes, and one with more minutes goes on.
    """
    began = time.monotonic()
    _check(config, minutes, devices)
    folder, placement = Folder(workdir), find_devices(config, devices)
    folder.refuse_unless_free_for("run", "--workdir")
    if folder.store.exists(MODEL) and not folder.store.exists(SEARCH):
        raise UserError(f"{folder.store} is the work of `mtl-jax train`. Choose another --workdir.")
    config = with_forms(config, folder.config() if _begun_trials(folder) else None)
    corpus = Corpus.load(with_defaults(config))
    with folder.store.lock():
        _refuse_other_work(folder, with_defaults(config), corpus)
        results = folder.store.read_json(RESULTS) if folder.store.exists(RESULTS) else None
        if results and results["auto"]["minutes"] >= minutes:
            return results
        folder.write_config(with_defaults(config))
        clock = Clock(folder.store, minutes, began)
        clock.save()
        search = _Search(folder, corpus, placement, clock, Planner(config, corpus, placement, clock))
        try:
            search.run()
        finally:
            clock.save()
        return search.conclude(minutes)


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
    for key in filter(chosen.get, chosen):
        cure = "Set method=hard" if key == "method" else f"Leave {key} out"
        raise UserError(f"auto chooses how to train by itself. {cure}, or use `mtl-jax train`.")
    if config.model.pretrained:
        describe_pretrained(config.model.pretrained)


def _begun_trials(folder: Folder) -> list[Folder]:
    trials = (_trial_folder(folder, name) for name in (folder.store / TRIALS).names())
    return [trial for trial in trials if trial.store.exists(MODEL)]


def _refuse_other_work(folder: Folder, config: Config, corpus: Corpus) -> None:
    begun = _begun_trials(folder)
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
    folder: Folder
    corpus: Corpus
    devices: Devices
    clock: Clock
    planner: Planner
    trials: dict[str, Trial] = dataclasses.field(default_factory=dict)
    table: dict[str, tuple[str, str]] = dataclasses.field(default_factory=dict)  # Descriptions and notes.

    def run(self) -> None:
        for candidate in self.planner.candidates(self.trials):
            note = self._try(candidate)
            if candidate.name in self.trials:  # An earlier command may have begun it with another encoder.
                config = _trial_folder(self.folder, candidate.name).config()
                candidate = dataclasses.replace(candidate, encoder=config.model.pretrained)
            self.table[candidate.name] = candidate.description, note
        if not self.trials:
            notes = "".join(f"\n  {name}: {note}" for name, (_, note) in self.table.items())
            raise RunError(f"No trial gave a model:{notes}")

    def _try(self, candidate: Candidate) -> str:
        """Gives the table's note."""
        name, folder = candidate.name, _trial_folder(self.folder, candidate.name)
        if not folder.store.exists(RESULTS):
            begun = (folder.store / CHECKPOINTS).names()
            config = folder.config() if begun else None if candidate.obstacle else candidate.config
            if config is None:
                logger.info(f"{name}: {candidate.obstacle}.")
                return candidate.obstacle
            logger.info(f"Trying {name}: {candidate.description}. {max(self.clock.left, 0):,.0f} s are left.")
            began = time.monotonic()
            try:
                self._train(config, self.corpus.only(candidate.tasks), folder)
            except UserError as error:
                logger.warning(f"{name} failed: {error}")
                return f"failed: {str(error).partition('. ')[0]}"
            finally:
                self.clock.by_trial[name] = self.clock.by_trial.get(name, 0) + time.monotonic() - began
                self.clock.save()
                _release_memory()
        folds = read_outcomes(folder.store, FOLDS)["folds"] if folder.store.exists(FOLDS) else {}
        self.trials[name] = Trial(name, folder.tasks(), read_outcomes(folder.store)["dev"], folds)
        steps = folder.store.read_json(RESULTS)["train"]["steps"]
        return f"{steps:,} steps" if steps else ""

    def _train(self, config: Config, corpus: Corpus, folder: Folder) -> None:
        pace = None if config.sharing.linear else self.planner.pace(config, corpus)
        steps = train_on(corpus, config, folder, self.devices, pace=pace)["train"]["steps"]
        if steps:  # So that the folder's config describes what was done.
            folder.write_config(override(folder.config(), {"train.max_steps": steps}))

    def conclude(self, minutes: float) -> dict[str, Any]:
        chosen, reasons = choose(list(self.trials.values()), list(self.corpus.tasks))
        scored, read = Scored({}, {}, {}, {}), dict[str, Scored]()
        warnings = []
        for task, trial in chosen.items():
            if trial.name not in read:
                read[trial.name] = Scored.read(_trial_folder(self.folder, trial.name).store, trial.tasks)
            scored.copy_task(task, read[trial.name])
            warnings += [own for own in read[trial.name].results["warnings"] if own.startswith(f"{task}: ")]
        training = [own.results["train"] for own in read.values()]
        totals = {
            key: sum(own[key] for own in training) for key in ("steps", "parameters", "embedding_parameters")
        }
        scored.results["warnings"] = warnings
        scored.results["train"] = (
            training[0]
            | totals
            | {
                "seconds": self.clock.spent,
                "best_step": {
                    task: read[own.name].results["train"]["best_step"][task] for task, own in chosen.items()
                },
            }
        )
        scored.results["auto"] = {
            "trials": [self._row(name, chosen) for name in self.table],
            "reasons": reasons,
            "minutes": minutes,
            "seconds": self.clock.spent,
        }
        self.folder.store.delete(RESULTS)
        parts = {task: f"{TRIALS}/{trial.name}" for task, trial in chosen.items()}
        self.folder.write_parts(scored.tasks, parts, self.corpus.fingerprints)
        scored.write(self.folder.store)
        return scored.results

    def _row(self, name: str, chosen: dict[str, Trial]) -> dict[str, Any]:
        (description, note), trial = self.table[name], self.trials.get(name)
        return {
            "name": name,
            "description": description,
            "seconds": self.clock.by_trial.get(name),
            "dev": trial.scores("dev") if trial else None,
            "cross_validated": trial.scores("folds") if trial and trial.folds else None,
            "serves": [task for task, own in chosen.items() if own is trial],
            "note": note,
        }


def _release_memory() -> None:
    """Each trial has other shapes, so nothing that was compiled for one serves the next."""
    steps_of.cache_clear()
    jax.clear_caches()
    gc.collect()
    HEAP.trim()
