"""`compare`: trains a study's runs, one after another or several at a time."""

import dataclasses
import functools
import logging
import numbers
import os
import statistics
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tqdm import tqdm

from mtl_jax.config import Config, override
from mtl_jax.config.overrides import flatten, with_values
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.languages import resolve_vectors
from mtl_jax.errors import RunError, UserError, require
from mtl_jax.experiment.hardware import check_kernels
from mtl_jax.experiment.history import texts_seen_before
from mtl_jax.experiment.resolve import resolve
from mtl_jax.experiment.resume import with_stored_values
from mtl_jax.experiment.run import train
from mtl_jax.methods import PER_TASK, POOLED
from mtl_jax.report.reporting import report_study
from mtl_jax.runs.migrations.data import read_again, reading_like
from mtl_jax.runs.storage import Store, open_store
from mtl_jax.study.analysis.summary import Summary
from mtl_jax.study.folder import Study
from mtl_jax.study.linear import fit_baselines
from mtl_jax.study.plan import Arm, common_config, plan_arms
from mtl_jax.study.workers import Attempt, Failure, Share, in_workers, shares_of
from mtl_jax.system.devices import Devices

logger = logging.getLogger(__name__)

PlannedRun = tuple[Arm, int]  # An arm and a seed.


def compare(
    config: Config,
    workdir: str | os.PathLike[str] | Store,
    methods: Sequence[str] | None = None,
    seeds: int = 3,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    shard: tuple[int, int] = (0, 1),
    devices: int | None = None,
    gradients: bool = True,
    baselines: bool = True,
    jobs: int = 1,
) -> Summary:
    """Trains several methods with several seeds, compares each with its unshared baseline, and reports.

    It trains only what `workdir` lacks. A run that fails is listed under `unfinished`, and the others go on.

    Args:
        config: The tasks, and the settings that all methods have in common.
        workdir: The study's folder.
        methods: Names of methods, or of the config's variants. By default the config's method.
        seeds: How many seeds of each to train.
        grid: Values to try, by config key.
        shard: `(i, n)` trains only the i-th of n parts of the study, counted from 0.
        devices: How many of the local devices a run may use. By default all.
        gradients: Whether the report measures the cosines of the tasks' gradients.
        baselines: Whether to fit the linear models too.
        jobs: How many runs train at a time, in a process each.

    Returns:
        The contents of `summary.json`.

    Example:
        summary = compare(mtl_jax.load_config("quickstart"), "study", methods=["hard"], seeds=2)
        print(summary["methods"]["hard"]["gain_interval"])
    """
    require(config, Config, "compare takes an mtl_jax.Config, such as load_config gives")
    require(seeds, numbers.Integral, "seeds takes how many to train")
    require(devices, numbers.Integral | None, "devices takes a number")
    require(jobs, numbers.Integral, "jobs takes how many runs to train at a time")
    require(grid, Mapping | None, "grid takes lists of values by config key")
    index, shards = shard
    if not 0 <= index < shards:
        raise UserError(f"--shard takes I/N with I from 0 to N - 1, not {index}/{shards}.")
    if devices is not None and devices < 1:
        raise UserError("--devices takes a positive number.")
    if jobs < 1:
        raise UserError("--jobs takes a positive number.")
    shares = shares_of(Devices.local(), jobs) if jobs > 1 else []
    if before := Study.find(workdir):
        config = _continuing(config, before.config)
    placement = Devices.local(devices)
    methods = [methods] if isinstance(methods, str) else methods
    plan = functools.partial(plan_arms, config, methods, seeds, grid or {})
    arms = plan()
    # Seed by seed, so that a study cut short has something on every method.
    runs = [(name, seed) for seed in next(iter(arms.values())).seeds for name in arms]
    if shards > len(runs):
        raise UserError(f"The study has {len(runs)} runs, too few for {shards} shards.")
    study, corpus = _open(open_store(workdir), config, plan, placement)
    if index == 0 and baselines:
        fit_baselines(study.store, corpus, config, placement)
    del corpus
    share = runs[index * len(runs) // shards : (index + 1) * len(runs) // shards]
    failures = _train_all(study, [(study.arms[name], seed) for name, seed in share], devices, shares)

    study = dataclasses.replace(study)  # Forgets which runs were finished at the start.
    if not study.finished:
        if failures[0].status:
            raise (RunError if failures[0].status == RunError.status else UserError)(failures[0].message)
        raise RunError(f"Every run failed. The errors are in {study.store}/failures.")
    return report_study(study, gradients and shards == 1, config.modules)


def _continuing(config: Config, stored: Config) -> Config:
    """Returns `config` with the study's value for each key that it leaves to another default."""
    filled, usual = flatten(with_stored_values(config, stored)), flatten(common_config(config))
    given = flatten(config)
    differing = {key: value for key, value in filled.items() if value not in (usual[key], given[key])}
    return with_values(config, {key: differing[key] for key in differing.keys() - {"method", "seed"}})


def _load_data(arms: dict[str, Arm], before: Study | None) -> tuple[Corpus, Config]:
    """Returns the data that all arms have in common, and a config that reads them."""
    corpora = []
    for config in {arm.config.teacher: arm.config for arm in arms.values()}.values():
        seen = texts_seen_before(config)
        corpora.append(
            read_again(config, before.data, seen=seen) if before else (Corpus.load(config, seen), config)
        )
    corpus = corpora[0][0]
    if any(loaded.fingerprints != corpus.fingerprints for loaded, _ in corpora):
        raise UserError(
            "A teacher has seen texts that the other methods would be scored on, so no scores could be "
            "compared. Give all methods that teacher with --set, or train it on the study's own splits."
        )
    if untested := [name for name, data in corpus.data.items() if "test" not in data.splits]:
        raise UserError(f"A study needs a test split, and {untested[0]} has none. Raise data.test_fraction.")
    return corpora[0]


def _open(
    store: Store, config: Config, plan: Callable[..., dict[str, Arm]], devices: Devices
) -> tuple[Study, Corpus]:
    """Writes the study's plan, after refusing all that can be refused before the first run."""
    before = Study.find(store)
    if before is None and (names := store.names()) and not Study.find(store):  # A shard may just have begun.
        raise UserError(
            f"{store} holds other files, such as {names[0]}. Give --workdir a new or empty folder."
        )
    arms = plan()
    if taken := arms.keys() & {PER_TASK, POOLED}:
        raise UserError(f"The variant {taken.pop()} has the name of a linear baseline. Rename it.")
    corpus, reading = _load_data(arms, before)
    auto_vectors = before.auto_vectors if before else None

    def complete(name: str, config: Config) -> Config:
        nonlocal auto_vectors
        check_kernels(config, devices)
        stored = before.arms[name].config if before and name in before.arms else None
        config = reading_like(config, reading)
        config = resolve(config, on_cpu=devices.on_cpu, stored=stored, corpus=corpus, download=False).config
        if config.model.vectors == "auto" and not config.model.pretrained:
            auto_vectors = auto_vectors or resolve_vectors(config.model, corpus)
            return override(config, {"model.vectors": auto_vectors})
        return override(config, {"model.vectors": resolve_vectors(config.model, corpus)})

    arms = plan(complete)
    study = Study(store, common_config(config), corpus.fingerprints, auto_vectors, arms)
    study = before.extended(study) if before else study
    if study.finished:
        logger.info(f"{sum(map(len, study.finished.values()))} runs have finished already.")
    study.write()
    return study, corpus


def attempt(config: Config, store: Store, devices: int | None) -> Failure | None:
    """Trains one run, and returns why it failed, or None if it finished."""
    try:
        train(config, store, devices=devices)
    except UserError as error:
        return Failure(str(error), error.status)
    except Exception as error:  # `Interrupted` is no Exception, and ends the study.
        return Failure(repr(error), None, traceback.format_exc())
    return None


def _train_all(
    study: Study, runs: list[PlannedRun], devices: int | None, shares: list[Share]
) -> list[Failure]:
    """Trains the unfinished `runs`, in a worker for each share or else here. Returns their failures."""
    waiting = [(arm, seed) for arm, seed in runs if seed not in study.finished.get(arm.name, {})]
    seconds = {name: [*done.values()][-1].results.train["seconds"] for name, done in study.finished.items()}
    failures: list[Failure] = []

    def train_one(index: int, attempt: Attempt) -> None:
        (arm, seed), number = waiting[index], len(runs) - len(waiting) + index + 1
        left = _time_left(waiting[index:], dict(seconds), len(shares) or 1)
        logger.info(f"Run {number} of {len(runs)}: {arm.name}, seed {seed}.{left}")
        began = time.perf_counter()
        study.record_failure(arm, seed, None)
        if failure := attempt(override(arm.config, {"seed": seed}), study.run(arm, seed).store, devices):
            cause = " ".join(failure.message.split())
            logger.warning(f"{arm.name} failed with seed {seed}: {cause}")
            study.record_failure(arm, seed, f"{cause}\n{failure.traceback}".strip())
            failures.append(failure)
        else:
            seconds[arm.name] = time.perf_counter() - began

    if shares:
        in_workers((functools.partial(train_one, index) for index in range(len(waiting))), shares)
    else:
        for index in range(len(waiting)):
            train_one(index, attempt)
    return failures


def _time_left(runs: list[PlannedRun], seconds: dict[str, float], at_a_time: int) -> str:
    """Returns a sentence on the time left, from each arm's latest run, since its first also compiled."""
    if not seconds:
        return ""
    usual = statistics.mean(seconds.values())
    total = sum(seconds.get(arm.name, usual) for arm, _ in runs)
    return f" About {tqdm.format_interval(total / min(at_a_time, len(runs)))} left."
