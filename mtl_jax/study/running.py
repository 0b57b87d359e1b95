"""`compare`: plans a study, tunes and trains what it lacks, and reports."""

import dataclasses
import logging
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

from mtl_jax.config import Config
from mtl_jax.errors import RunError, UserError, require
from mtl_jax.report.reporting import report_study
from mtl_jax.runs.storage import Store, open_store
from mtl_jax.study.analysis.summary import Summary
from mtl_jax.study.dispatch import Dispatcher
from mtl_jax.study.executors import executor_for
from mtl_jax.study.executors.base import Executor, Failure, Job
from mtl_jax.study.folder import Study
from mtl_jax.study.linear import fit_baselines
from mtl_jax.study.opening import open_study
from mtl_jax.study.outline import Outline, PlannedRun, with_study_keys
from mtl_jax.study.tuning import Tuner
from mtl_jax.system.devices import Devices
from mtl_jax.tracking.records import tracked

logger = logging.getLogger(__name__)


def compare(
    config: Config,
    workdir: str | os.PathLike[str] | Store,
    methods: Sequence[str] | None = None,
    seeds: int | None = None,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    tune: Mapping[str, Sequence[Any] | str] | None = None,
    trials: int | None = None,
    rows: Sequence[int | str] | None = None,
    shard: tuple[int, int] = (0, 1),
    devices: int | None = None,
    gradients: bool = True,
    baselines: bool = True,
    jobs: int | None = None,
    executor: str | None = None,
    sbatch: Sequence[str] = (),
) -> Summary:
    """Trains several methods with several seeds, compares each with its unshared baseline, and reports.

    It trains only what `workdir` lacks. A run that fails is listed under `unfinished`, and the others go on.
    `methods`, `seeds`, `tune`, `trials` and `rows` replace the config's `study` keys of those names.

    Args:
        config: The tasks, and the settings that all methods have in common.
        workdir: The study's folder.
        methods: Names of methods, or of the config's variants. By default the config's method.
        seeds: How many seeds of each to train. By default 3.
        grid: Values to compare on test, by config key.
        tune: Values to choose among on dev, by config key: a list, or a range such as `"1e-4:1e-2"`.
        trials: How many settings each method tries.
        rows: For learning curves, the numbers of training rows that each task gets, such as `[50, "all"]`.
        shard: `(i, n)` trains only the i-th of n parts of the study, counted from 0.
        devices: How many devices a run may use. By default all that its process has, or 1 on a cluster.
        gradients: Whether the report measures the cosines of the tasks' gradients.
        baselines: Whether to fit the linear models too.
        jobs: How many runs train at a time, in a process each. By default 1, or as many as `executor` fits.
        executor: Where the runs train: `local`, `slurm` or `ray`.
        sbatch: Further flags for Slurm's `sbatch`, such as `--gpus=1`.

    Returns:
        The contents of `summary.json`.

    Example:
        summary = compare(mtl_jax.load_config("quickstart"), "study", methods=["hard"], seeds=2)
        print(summary["methods"]["hard"]["gain_interval"])
    """
    require(config, Config, "compare takes an mtl_jax.Config, such as load_config gives")
    require(devices, numbers.Integral | None, "devices takes a number")
    require(jobs, numbers.Integral | None, "jobs takes how many runs to train at a time")
    if devices is not None and devices < 1:
        raise UserError("--devices takes a positive number.")
    if jobs is not None and jobs < 1:
        raise UserError("--jobs takes a positive number.")
    if shard != (0, 1) and executor in ("slurm", "ray"):
        raise UserError(f"--executor {executor} spreads the runs by itself. Leave --shard out.")
    store = open_store(workdir)
    engine = executor_for(executor, store, jobs, devices, sbatch)  # First, since it may leave a TPU alone.
    config = with_study_keys(config, methods, seeds, tune, trials, rows)
    outline = Outline.of(config, grid, Study.find(store))
    runs = outline.share(*shard)
    logger.info(outline.description)
    study, corpus, complete = open_study(store, outline, engine.devices)
    if shard[0] == 0 and baselines:
        fit_baselines(study, corpus, outline.config, Devices.local(devices))
    tuner = Tuner(study, outline.spaces, complete if outline.spaces else None)
    del corpus, complete  # Only tuning needs the data here.
    failures = _train_all(tuner, runs, engine)

    study = dataclasses.replace(study)  # Forgets which runs were finished at the start.
    if not study.finished:
        if failures[0].status:
            raise (RunError if failures[0].status == RunError.status else UserError)(failures[0].message)
        raise RunError(f"Every run failed. The errors are in {study.store}/failures.")
    summary = report_study(study, gradients and shard[1] == 1, config.modules)
    with tracked(outline.config, store, study.name) as records:
        records.summarise({key: summary[key] for key in ("methods", "linear")})
    return summary


def _train_all(tuner: Tuner, runs: list[PlannedRun], executor: Executor) -> list[Failure]:
    """Tunes the arms of the unfinished `runs`, and then trains those runs. Returns their failures."""
    study, failures = tuner.study, list[Failure]()
    waiting = [(name, seed) for name, seed in runs if seed not in study.finished.get(name, {})]
    tuned = [name for name in dict(runs) if name in tuner.spaces]
    seeds = {name: len(study.arms[name].seeds) for name in tuned}
    tried = sum(trial.ended * seeds[name] for name in tuned for trial in tuner.log_of(name).trials)
    total = len(runs) + sum(tuner.spaces[name].trials * seeds[name] for name in tuned)
    seconds = [[*done.values()][-1].results.train["seconds"] for done in study.finished.values()]
    dispatcher = Dispatcher(executor, len(runs) - len(waiting) + tried, total, seconds)
    untuned = tuner.run(tuned, dispatcher)
    study = dataclasses.replace(study)  # Reads the choices.

    def record(name: str, seed: int, failure: Failure | None) -> None:
        text = failure and f"{' '.join(failure.message.split())}\n{failure.traceback}".strip()
        study.record_failure(study.arms[name], seed, text)
        failures.extend([failure] if failure else [])

    jobs, planned = [], {}
    for name, seed in waiting:
        record(name, seed, untuned.get(name))
        if name not in untuned:
            arm = study.arms[name]
            location = study.run(arm, seed).store.absolute
            jobs.append(Job(study.config_of(arm, seed), location, f"{name}, seed {seed}", study.name))
            planned[location] = name, seed
    dispatcher.train(jobs, lambda job, failure: record(*planned[job.location], failure))
    return failures
