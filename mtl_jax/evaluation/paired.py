"""Whether one model is better than another, from their answers to the same rows."""

import dataclasses
import math
from typing import Any

from mtl_jax.errors import UserError
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.evaluation.statistics import difference, resample, widest_gain
from mtl_jax.kinds import kind_of
from mtl_jax.tasks import Task


def common_metric(first: Task, second: Task) -> Task:
    """Returns the second model's task with only its first metric that the first model has too."""
    forms = [(kind_of(task).reads_as, task.word_level, task.pair) for task in (first, second)]
    shared = [name for name in second.metrics if name in first.metrics]
    if first.labels != second.labels:
        shared = [name for name in shared if name != "f1"]  # It is about one class, which may differ.
    if forms[0] != forms[1] or not shared:
        raise UserError(
            f"{first.name} is {first.kind} in one run and {second.kind} in the other, so their scores cannot "
            f"be compared. Name the other tasks with --task."
        )
    return dataclasses.replace(second, metrics=(shared[0],))


def paired_comparison(task: Task, first: Outcome, second: Outcome, comparisons: int) -> dict[str, Any]:
    """Returns both scores, the second's gain, its interval by a paired bootstrap of the rows, and a verdict.

    The intervals of so many `comparisons` hold together 95% of the time.
    """
    scorers = {"first": {task.name: [first.scorer(task)]}, "second": {task.name: [second.scorer(task)]}}
    samples = resample(scorers, {task.name: first.text_keys})
    before, after = samples["first"][task.name], samples["second"][task.name]
    rows, gain = len(first.text_keys), difference(after, before)
    # A bootstrap sees no doubt where a few rows all agree, so the error is at least about one row's worth.
    gain = dataclasses.replace(gain, error=max(gain.error, math.sqrt(2) / rows), freedom=max(rows - 1, 1))
    widest = widest_gain([task.metric])
    return {
        "metric": task.metric,
        "rows": rows,
        "scores": [before.mean, after.mean],
        "gain": gain.value,
        "gain_interval": [min(max(end, -widest), widest) for end in gain.interval(comparisons)],
        "verdict": gain.verdict(comparisons),
    }
