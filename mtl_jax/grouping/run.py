"""`group`: from a config to a folder that says who helps whom, and serves the best grouping."""

import logging
import math
import numbers
import os
import time
from collections.abc import Sequence
from typing import Any

from mtl_jax.config import Config, StudyConfig
from mtl_jax.data.corpus import Corpus
from mtl_jax.errors import UserError, require
from mtl_jax.experiment.resolve import with_defaults
from mtl_jax.experiment.resume import config_differences, data_differences
from mtl_jax.grouping.conclusion import conclude
from mtl_jax.grouping.designs import Planned, Subset, extremes, measurements, units_of
from mtl_jax.grouping.partitions import proposals
from mtl_jax.grouping.runs import RUNS, Runs
from mtl_jax.grouping.transfer import Transfer
from mtl_jax.methods import method_of
from mtl_jax.report.reporting import report
from mtl_jax.runs.files import MODEL
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.storage import Store
from mtl_jax.study.analysis.recommendation import dev_samples
from mtl_jax.study.executors import executor_for
from mtl_jax.study.plan import plan_arms

logger = logging.getLogger(__name__)

_FRESH_SEED = 1000  # No measurement has it, so the luck that proposed a group does not also choose it.


def group(
    config: Config,
    workdir: str | os.PathLike[str] | Store,
    minutes: float = 30,
    *,
    seeds: int = 3,
    devices: int | None = None,
    jobs: int | None = None,
    executor: str | None = None,
    sbatch: Sequence[str] = (),
) -> dict[str, Any]:
    """Measures which tasks help which, and trains a model for each group of the grouping that is best on dev.

    All tasks together and each alone are trained whatever that takes. The time counts over all calls on one
    `workdir`, so a call resumes, and one with more minutes goes on.

    Args:
        config: The tasks, and the method and settings of every run.
        workdir: The folder, which then serves like a run.
        minutes: The time that it may take.
        seeds: The most rounds of measuring. A round trains every pair, or two random subsets for each task.
        devices: How many devices a run may use.
        jobs: How many runs train at a time.
        executor: Where the runs train: `local`, `slurm` or `ray`.
        sbatch: Further flags for Slurm's `sbatch`.

    Returns:
        The contents of `transfer.json`.

    Example:
        print(mtl_jax.group(mtl_jax.load_config("quickstart"), "runs/groups", minutes=5)["groups"])
    """
    began = time.monotonic()
    _check(config, minutes, {"seeds": seeds, "devices": devices, "jobs": jobs})
    folder = Folder(workdir)
    folder.refuse_unless_made_by("group")
    engine = executor_for(executor, folder.store, jobs, devices, sbatch)
    alone, together = _configs(config)
    corpus = Corpus.load(together)
    helpers = tuple(name for name, task in corpus.tasks.items() if task.kind == "mlm")
    tasks = tuple(name for name in corpus.tasks if name not in helpers)
    if len(tasks) < 2:
        raise UserError("group needs two tasks or more. Add another with --task NAME=PATH.")
    if untested := [name for name in tasks if "test" not in corpus.data[name].splits]:
        raise UserError(f"group needs a test split, and {untested[0]} has none. Raise data.test_fraction.")
    with folder.store.lock():
        _open(folder, together, corpus)
        runs = Runs(folder.store, engine, together, alone, helpers, began)
        units = units_of(corpus.only(tasks).tasks)
        runs.train(extremes(tasks, units))
        if runs.spent > 60 * minutes:
            logger.warning("The time is spent, so only all tasks together and each alone are compared.")
        # Two proposals are still to be trained, each of about two groups.
        reserve = runs.seconds_for([math.ceil(len(tasks) / 2)] * 4) if len(units) > 2 else 0
        runs.train_until(measurements(tasks, units, seeds, together.seed), 60 * minutes - reserve)

        groupings = list(dict.fromkeys([(tasks,), tuple(units)]))
        for proposal in proposals(tasks, units, _measured(runs, corpus, tasks).expected):
            missing = [Planned(group, _FRESH_SEED, True) for group in proposal if not runs.serving(group)]
            runs.train_until(missing, 60 * minutes + reserve / 2)
            groupings += [proposal] if all(map(runs.serving, proposal)) else []
        tree = conclude(folder, corpus, runs, _measured(runs, corpus, tasks), groupings)
    report(folder.store, modules=config.modules)
    return tree


def _measured(runs: Runs, corpus: Corpus, tasks: Subset) -> Transfer:
    by_subset = runs.by_subset()
    return Transfer(tasks, dev_samples({name: by_subset[tasks][0].tasks[name] for name in tasks}, by_subset))


def _check(config: Config, minutes: float, counts: dict[str, int | None]) -> None:
    require(config, Config, "group takes an mtl_jax.Config, such as load_config gives")
    require(minutes, numbers.Real, "minutes takes a number")
    if not 0 < minutes < math.inf:
        raise UserError(f"--minutes takes a positive number, not {minutes}.")
    for name, count in counts.items():
        require(count, numbers.Integral | None, f"{name} takes a number")
        if count is not None and count < 1:
            raise UserError(f"--{name} takes a positive number.")
    unsupported = {
        "init_from": config.init_from,
        "teacher": config.teacher,
        "data.train_rows": config.data.train_rows,
        "train.source_tasks": config.train.source_tasks,
        "train.fine_tune_epochs": config.train.fine_tune_epochs,
    }
    if key := next(filter(unsupported.get, unsupported), None):
        raise UserError(f"group trains plain runs on some of the tasks. Leave {key} out.")


def _configs(config: Config) -> tuple[Config, Config]:
    """Returns the checked configs for one task and for several: a study's baseline, and its method."""
    arms = list(plan_arms(config.model_copy(update={"study": StudyConfig()}), None, 1, {}).values())
    if not method_of(config).learns_shared_layers:
        raise UserError(f"The method {config.method} has no shared layers to learn. Set method=hard.")
    return arms[0].config, arms[-1].config


def _open(folder: Folder, config: Config, corpus: Corpus) -> None:
    """Writes the config, unless the folder's runs began with another, or with other data."""
    begun = [Folder(folder.store / RUNS / name) for name in (folder.store / RUNS).names()]
    begun = [run for run in begun if run.store.exists(MODEL)]
    differences = config_differences(folder.config(), with_defaults(config)) if begun else []
    for run in begun:
        before = {name: splits for name, splits in run.fingerprints().items() if name in corpus.tasks}
        differences += data_differences(before, {name: corpus.fingerprints[name] for name in before})
    if differences:
        listed = "".join(f"\n  {difference}" for difference in list(dict.fromkeys(differences))[:12])
        raise UserError(
            f"{folder.store} holds runs whose config or data differed:{listed}\n"
            f"Undo the change, or choose another --workdir. Only --minutes and --seeds may change."
        )
    folder.write_config(with_defaults(config))
