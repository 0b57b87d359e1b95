"""`auto`: from a config to a run folder whose models lie in `trials/`."""

import contextlib
import logging
import math
import numbers
import os
import time
from typing import Any

import jax

from mtl_jax.config import Config
from mtl_jax.config.overrides import given_keys
from mtl_jax.encoders import describe_pretrained
from mtl_jax.errors import RunError, UserError, require
from mtl_jax.evaluation.results import Results
from mtl_jax.experiment.checks import check_config
from mtl_jax.experiment.hardware import find_devices
from mtl_jax.experiment.resolve import Resolved, resolve
from mtl_jax.experiment.resume import config_differences, data_differences
from mtl_jax.runs.files import MODEL, RESULTS
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.storage import Store
from mtl_jax.search.candidates import Candidates
from mtl_jax.search.clock import Clock
from mtl_jax.search.conclusion import Conclusion
from mtl_jax.search.race import Race
from mtl_jax.search.trials import TRIALS, Trials, trial_folder
from mtl_jax.tracking.records import tracked

logger = logging.getLogger(__name__)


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
    folder.refuse_unless_made_by("auto")
    stored = folder.config() if _begun_trials(folder) else None
    resolved = resolve(
        config, folder, on_cpu=placement.on_cpu, devices=len(placement), stored=stored, download=False
    )
    if untested := [name for name, data in resolved.corpus.data.items() if "test" not in data.splits]:
        raise UserError(f"auto needs a test split, and {untested[0]} has none. Raise data.test_fraction.")
    with folder.store.lock(), contextlib.ExitStack() as stack:
        _refuse_other_work(folder, resolved)
        before = Results.read(folder.store) if folder.store.exists(RESULTS) else Results()
        # The trials of an earlier search that had at least as much time.
        settled = before.auto["trials"] if before.auto and before.auto["minutes"] >= minutes else []
        if settled and not any(row["retry"] for row in settled):
            return before.to_json()
        folder.write_config(resolved.config)
        records = stack.enter_context(tracked(resolved.config, folder.store))
        clock = Clock(folder.store, minutes, began)
        clock.save()
        trials = Trials(folder, resolved.corpus, placement, clock)
        try:
            Race(Candidates(resolved, given_keys(config), minutes), trials).run()
            if waiting := [name for name, candidate in trials.tried.items() if candidate.retry]:
                logger.warning(f"Could not run {', '.join(waiting)}. The same command tries again.")
            if not trials.have_all_tasks:
                notes = "".join(f"\n  {name}: {candidate.note}" for name, candidate in trials.tried.items())
                raise RunError(f"No trial gave a model:{notes}")
            if settled and not trials.changed and folder.store.exists(RESULTS):
                return before.to_json()
            results = Conclusion(trials).write(minutes)
            records.summarise(results.figures())
            return results.to_json()
        finally:
            clock.save()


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
    trials = (trial_folder(folder, name) for name in (folder.store / TRIALS).names())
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
