"""A kept study as a table, with a row for each method at the settings that dev chose."""

import collections
import dataclasses
import statistics
from typing import Any

from benchmarks.archive import unpacked
from benchmarks.keep import kept_samples
from benchmarks.studies import PLANS, command, trials, tuning_flags
from mtl_jax.config import Config
from mtl_jax.evaluation.statistics import Sample, difference
from mtl_jax.study.folder import SUMMARY, Study


@dataclasses.dataclass(frozen=True)
class Row:
    arm: str
    config: Config
    baseline: str  # A method.
    tried: int  # How many settings it was chosen from.
    minutes: float  # The median over all of the method's runs.
    sample: Sample
    summary: dict[str, Any]  # The arm's entry in `summary.json`.
    learnt: set[str]  # Of the tasks that `sample` is the mean of.


Table = dict[str, Row]  # By method.


def _table(name: str, study: Study) -> Table:
    summary, tried = study.store.read_json(SUMMARY), trials(study)
    tasks = PLANS[name].tasks or [*summary["tasks"]]
    samples = kept_samples(study, tasks)

    def row(method: str, arm: str) -> Row:
        runs = [run for each in tried[method] for run in study.finished[each].values()]
        minutes = statistics.median(run.results.train["seconds"] for run in runs) / 60
        plan, own = study.arms[arm], summary["methods"][arm]
        learnt = {task for task in tasks if own["tasks"][task]["learnt"]}
        baseline = plan.baseline.partition(",")[0]
        count = len(study.tuning[arm].trials if arm in study.tuning else tried[method])
        return Row(arm, study.config_of(plan, 0), baseline, count, minutes, samples[arm], own, learnt)

    return {
        method: row(method, max(tried[method], key=tried[method].__getitem__))
        for method in PLANS[name].seeds
        if method in tried
    }


def gains(table: Table, over: str | None = None) -> dict[str, tuple[float, float, float]]:
    """Each method's gain over `over`, or else over its baseline. The intervals hold together."""
    sharing = {method: row for method, row in table.items() if method != (over or row.baseline)}
    found = {m: difference(row.sample, table[over or row.baseline].sample) for m, row in sharing.items()}
    return {method: (gain.value, *gain.interval(len(found))) for method, gain in found.items()}


def kept_tables() -> dict[str, Table]:
    """By study. One that has not been run has no rows."""
    return {name: _table(name, study) if (study := Study.find(unpacked(name))) else {} for name in PLANS}


def commands(name: str, table: Table) -> list[str]:
    """Those that train the table's rows."""
    study = Study.find(unpacked(name))
    tuning = tuning_flags(name) if study and study.tuning else []
    alike = collections.defaultdict(list)
    for method, row in table.items():
        alike[-len(row.sample.scores), tuple(row.arm.split(",")[1:])].append(method)
    return [
        " ".join(["mtl-jax", *command(name, f"runs/{name}", methods, -seeds, grid), *tuning])
        for (seeds, grid), methods in sorted(alike.items())
    ]
