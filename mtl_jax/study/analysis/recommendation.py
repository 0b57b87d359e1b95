"""Chooses among models on dev: the best, or a smaller one that is within the noise of it."""

from collections.abc import Mapping, Sequence

import numpy as np

from mtl_jax.evaluation.statistics import Name, Sample, difference, resample
from mtl_jax.study.folder import Run
from mtl_jax.tasks import Task

_RESAMPLES = 400


def dev_samples(
    tasks: Mapping[str, Task], runs: Mapping[Name, Sequence[Run]]
) -> dict[Name, dict[str, Sample]]:
    """Returns each model's dev scores by task, at each task's `Run.peak`, under the same resamples."""
    scorers, keys = {}, dict[str, np.ndarray]()
    for name, seeds in runs.items():
        outcomes = {
            task: [run.outcomes["dev"][task] for run in seeds] for task in tasks if task in seeds[0].main
        }
        scorers[name] = {task: [each.scorer(tasks[task]) for each in outcomes[task]] for task in outcomes}
        keys |= {task: outcomes[task][0].text_keys for task in outcomes}
    return {
        name: {
            task: Sample(np.array([run.peak(task) for run in runs[name]]), sample.shifts, sample.examples)
            for task, sample in by_task.items()
        }
        for name, by_task in resample(scorers, keys, _RESAMPLES).items()
    }


def smallest_near_the_best(samples: Mapping[Name, Sample], sizes: Mapping[Name, int]) -> tuple[Name, Name]:
    """Returns the smallest model within one standard error of the best, and then the best."""
    best = max(samples, key=lambda name: round(samples[name].mean, 12))
    gaps = {name: difference(samples[best], sample) for name, sample in samples.items()}
    near = [name for name, gap in gaps.items() if gap.value <= gap.error]
    return min(near, key=lambda name: (sizes[name], gaps[name].value)), best
