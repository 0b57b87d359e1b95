"""Works out a study's `summary.json` from the predictions that its runs saved."""

import dataclasses
import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from mtl_jax.errors import UserError
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.evaluation.results import Results
from mtl_jax.evaluation.statistics import Sample, difference, resample, widest_gain
from mtl_jax.methods import LINEAR_BASELINES
from mtl_jax.metrics import Scorer
from mtl_jax.runs.files import CONFIG
from mtl_jax.runs.storage import Store
from mtl_jax.study.analysis.conclusion import conclude
from mtl_jax.study.analysis.curves import curves_of
from mtl_jax.study.analysis.recommendation import dev_samples, smallest_near_the_best
from mtl_jax.study.analysis.usefulness import learnt, standings_of, study_warnings
from mtl_jax.study.folder import Run, Scores, Study
from mtl_jax.tasks import Task

Summary = dict[str, Any]
Samples = Mapping[str, Sample]  # By task.
FORMAT_VERSION = 1  # Of `summary.json`.


def summarise(workdir: str | os.PathLike[str] | Store) -> Summary:
    """Works out a study's summary anew from the runs that have finished, and writes nothing.

    Args:
        workdir: The study's folder.

    Returns:
        What `compare` would write to `summary.json`.

    Example:
        print(summarise("study")["recommended"])
    """
    study = Study.find(workdir)
    if study is None:
        raise UserError(f"{workdir} is not a study. Name the --workdir of `mtl-jax compare`.")
    return summary_of(study)


def samples_of(study: Study) -> dict[str, dict[str, Sample]]:
    """Returns the test scores of each method and linear model, by task, all under the same resamples."""
    tasks, keys = _main_tasks(study)
    return resample({name: _scorers(tasks, keys, seeds) for name, seeds in _scored(study).items()}, keys)


def summary_of(study: Study) -> Summary:
    """Returns the contents of the study's `summary.json`."""
    tasks, keys = _main_tasks(study)
    runs, everyone, samples = study.finished, _scored(study), samples_of(study)
    entries = {name: _entry(tasks, seeds, samples[name]) for name, seeds in everyone.items()}
    standings = standings_of(tasks, everyone)
    for name, entry in entries.items():
        for task, seeds in standings[name].items():
            entry["tasks"][task]["learnt"] = learnt(seeds)
        if name not in runs:
            entry["servable"] = everyone[name][0].store.exists(CONFIG)
            entry["folder"] = everyone[name][0].store.root.name
    # The tasks on which a gain over each unshared baseline says nothing about sharing.
    void = {
        name: [task for task, result in entries[name]["tasks"].items() if not result["learnt"]]
        for name in runs
        if study.arms[name].baseline == name
    }

    # Planned, not finished, so that an interval does not widen as the other runs come in.
    comparisons = max(sum(arm.baseline != name for name, arm in study.arms.items()), 1)
    # Another seed, or another sample of the rows, would move these by an unknown amount.
    rows = _rows_of(study)
    lone = {name for name, seeds in everyone.items() if len(seeds) == 1 and (name in runs or rows[name])}

    def gain(name: str, other: str, over: Collection[str], comparisons: int) -> dict[str, Any]:
        pair = _Pair(samples[name], samples.get(other), lone.isdisjoint([name, other]))
        return pair.judged_gain([tasks[task] for task in over], comparisons, void.get(other, []))

    for name in runs:
        entry, baseline = entries[name], study.arms[name].baseline
        entry |= {"baseline": baseline, "seeds": list(runs[name])} | gain(name, baseline, tasks, comparisons)
        for task in tasks:
            entry["tasks"][task] |= gain(name, baseline, [task], comparisons * len(tasks))
        if auxiliary := _auxiliary_scores(list(runs[name].values())):
            entry["auxiliary"] = auxiliary
    for name in everyone:  # A linear model is set against the first baseline with its rows.
        over = next((baseline for baseline in void if rows[baseline] == rows[name]), None)
        if name not in runs and over:
            entries[name] |= {"over": over} | gain(name, over, samples[name], comparisons)

    # On a learning curve, only the models with the most rows are of use.
    most = max((rows[name] for name in runs), key=lambda count: count or math.inf)
    on_dev = dev_samples(tasks, {name: list(runs[name].values()) for name in runs if rows[name] == most})
    means = {name: Sample.mean_of(list(by_task.values())) for name, by_task in on_dev.items()}
    best, leader = smallest_near_the_best(means, {name: entries[name]["parameters"] for name in means})
    rivals = [name for name in everyone if name != best and rows[name] == most]
    leads = {name: gain(best, name, samples[name], len(rivals)) for name in rivals}
    complete = [name for name in rivals if name not in runs and len(samples[name]) == len(tasks)]
    first = next(iter(standings.values()))
    warnings = list(study_warnings(tasks, everyone, standings))
    summary = {
        "format_version": FORMAT_VERSION,
        "tasks": {
            name: {"metric": task.metric, "test_examples": len(keys[name])} for name, task in tasks.items()
        },
        "methods": {name: entries[name] for name in runs},
        "linear": {name: entries[name] for name in everyone if name not in runs},
        "comparisons": comparisons,
        "best": max([best, *complete], key=lambda name: round(entries[name]["dev"], 12)),
        "recommended": best,
        "leader": leader,
        "recommended_over": leads,
        "curves": curves_of(study, entries),
        "majority": {task: seeds[0].majority for task, seeds in first.items() if seeds[0].majority},
        "diagnostics": [dataclasses.asdict(warning) for warning in warnings],
        "warnings": list(map(str, warnings)),
        "unfinished": [
            {
                "method": name,
                "seed": seed,
                "error": (study.failure(arm, seed) or "").partition("\n")[0] or None,
            }
            for name, arm in study.arms.items()
            for seed in arm.seeds
            if seed not in study.finished.get(name, {})
        ],
        "tuning": {
            name: {"trials": len(log.trials), "chosen": log.best and log.best.values, "edges": log.edges}
            for name, log in study.tuning.items()
        },
        "synthetic": study.config.synthetic,
    }
    return summary | {"conclusion": conclude(summary)}


def _main_tasks(study: Study) -> tuple[dict[str, Task], dict[str, np.ndarray]]:
    """Returns the study's main tasks, and for each the keys of its test texts."""
    first = next((run for by_seed in study.finished.values() for run in by_seed.values()), None)
    if first is None:
        raise UserError(f"No run of {study.store} has finished. Run `mtl-jax compare` again to resume it.")
    tasks = {name: first.tasks[name] for name in first.main if name in first.outcomes["test"]}
    return tasks, {name: first.outcomes["test"][name].text_keys for name in tasks}


def _scored(study: Study) -> dict[str, Sequence[Scores]]:
    """Returns each method's finished runs, and then each linear model's fits."""
    scored: dict[str, Sequence[Scores]] = {name: [*runs.values()] for name, runs in study.finished.items()}
    for method in LINEAR_BASELINES:
        for name, (_, by_seed) in study.linear_fits(method).items():
            if fits := [fit for fit in by_seed.values() if fit.finished]:
                scored[name] = fits
    return scored


def _rows_of(study: Study) -> dict[str, int | None]:
    """Returns the sampled rows of each arm and linear model, or None where it has all."""
    fits = {name: fit for method in LINEAR_BASELINES for name, fit in study.linear_fits(method).items()}
    return {name: arm.rows for name, arm in study.arms.items()} | {name: fits[name][0] for name in fits}


def _auxiliary_scores(runs: Sequence[Run]) -> dict[str, dict[str, Any]]:
    """Returns the metric and the mean dev score of each auxiliary task."""
    scores = [run.results.scores["dev"] for run in runs]
    return {
        name: {"metric": task.metric, "dev": float(np.mean([dev[name][task.metric] for dev in scores]))}
        for name, task in runs[0].tasks.items()
        if task.auxiliary and name in scores[0]
    }


def _scorers(
    tasks: Mapping[str, Task], keys: Mapping[str, np.ndarray], seeds: Sequence[Scores]
) -> dict[str, list[Scorer]]:
    """Returns each seed's test scorer by task. Refuses a run that was tested on other examples."""

    def scorer(task: Task, scores: Scores) -> Scorer:
        outcome: Outcome = scores.outcomes["test"][task.name]
        ours, theirs = outcome.text_keys, keys[task.name]
        comparable = ours.dtype == theirs.dtype  # Earlier formats have other checksums.
        if len(ours) != len(theirs) or (comparable and not np.array_equal(ours, theirs)):
            raise UserError(
                f"{scores.store} was tested on other examples of {task.name} than the rest of the study. "
                f"Move it away, and run `mtl-jax compare` again."
            )
        return outcome.scorer(task)

    covered = [task for name, task in tasks.items() if name in seeds[0].outcomes["test"]]
    return {task.name: [scorer(task, scores) for scores in seeds] for task in covered}


def _entry(tasks: Mapping[str, Task], seeds: Sequence[Scores], samples: Samples) -> dict[str, Any]:
    """Returns one method's scores and costs, averaged over its seeds."""

    def over_seeds(value: Callable[[Results], float]) -> float:
        return sum(value(scores.results) for scores in seeds) / len(seeds)

    def score(split: str, task: str, metric: str) -> float:
        return over_seeds(lambda results: results.scores[split][task][metric])

    def spread(sample: Sample) -> dict[str, Any]:
        return {"mean": sample.mean, "std": sample.std, "scores": sample.scores.tolist()}

    by_task = {name: spread(sample) for name, sample in samples.items()}
    for name, entry in by_task.items():
        entry["dev"] = score("dev", name, tasks[name].metric)
        entry["metrics"] = {metric: score("test", name, metric) for metric in tasks[name].metrics}
    return spread(Sample.mean_of(list(samples.values()))) | {
        "dev": sum(task["dev"] for task in by_task.values()) / len(by_task),
        "parameters": round(over_seeds(lambda results: results.train["parameters"])),
        "seconds": over_seeds(lambda results: results.train["seconds"]),
        "tasks": by_task,
    }


@dataclasses.dataclass(frozen=True)
class _Pair:
    """The test scores of a method and of its rival, which may have no finished run."""

    method: Samples
    rival: Samples | None
    confirmed: bool  # Whether the spread over seeds is known for both.

    def judged_gain(
        self, tasks: Sequence[Task], comparisons: int, unlearnt: Collection[str]
    ) -> dict[str, Any]:
        """Returns `gain`, with the verdict `void` if it rests on tasks that the rival did not learn."""
        gain = self.gain(tasks, comparisons)
        rest = [task for task in tasks if task.name not in unlearnt]
        if self.method is self.rival or len(rest) == len(tasks):
            return gain
        if not rest:
            return gain | {"verdict": "void"}
        where_learnt = self.gain(rest, comparisons)
        stands = gain["gain_interval"][0] <= 0 or where_learnt["gain_interval"][0] > 0
        return gain | {"verdict": gain["verdict"] if stands else "void", "where_learnt": where_learnt}

    def gain(self, tasks: Sequence[Task], comparisons: int) -> dict[str, Any]:
        """Returns the gain in the mean score over `tasks`, with its interval, p-value and verdict."""
        if self.rival is None:
            return dict.fromkeys(("gain", "gain_interval", "p_value", "verdict"))
        if self.method is self.rival:
            return {"gain": 0.0, "gain_interval": [0.0, 0.0], "p_value": None, "verdict": "baseline"}
        means = (Sample.mean_of([side[task.name] for task in tasks]) for side in (self.method, self.rival))
        gain, widest = difference(*means), widest_gain(task.metric for task in tasks)
        return {
            "gain": gain.value,
            "gain_interval": np.clip(gain.interval(comparisons), -widest, widest).tolist(),
            "p_value": gain.p_value,
            "verdict": gain.verdict(comparisons, self.confirmed),
        }
