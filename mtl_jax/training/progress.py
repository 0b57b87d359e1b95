"""Keeps the record of training on the host: steps, scores and logged lines. Each checkpoint holds it."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

from mtl_jax.data.batches.groups import Layout
from mtl_jax.errors import ModelError
from mtl_jax.runs.logs import Line
from mtl_jax.training.objective import LABELLED, OBJECTIVE, TASK_LOSS
from mtl_jax.training.step import StepMetrics


@dataclasses.dataclass
class Progress:
    """The record of one stage's training so far."""

    step: int = 0  # Steps done.
    best_step: int | None = None
    best_score: float | None = None
    stale: int = 0  # Evaluations since the best.
    tokens: int = 0
    step_seconds: float = 0.0  # Without compilation and evaluation.
    seconds: float = 0.0
    # Sums and counts since the last line.
    window: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    lines: list[Line] = dataclasses.field(default_factory=list)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Progress":
        return cls(**{field.name: saved[field.name] for field in dataclasses.fields(cls)})

    def to_json(self) -> dict[str, Any]:
        """Returns a copy that later steps leave alone. It shares the lines, which never change."""
        return vars(self) | {"window": copy.deepcopy(self.window), "lines": list(self.lines)}

    def add(self, layout: Layout, step: int, tasks: list[str], logged: StepMetrics, balanced: bool) -> None:
        """Adds one step's metrics, which must be on the host. Raises `ModelError` if one is not finite."""
        metrics = list(_metrics(layout, tasks, logged, balanced))
        for name, value in metrics:
            if not math.isfinite(value):
                raise _blame(step, tasks, metrics)
            total = self.window.setdefault(name, [0.0, 0])
            total[0] += value
            total[1] += 1

    def close_window(self, epoch: float) -> Line:
        """Adds and returns a line with the mean of each metric since the line before."""
        means = {name: float(f"{total / count:.6g}") for name, (total, count) in sorted(self.window.items())}
        self.lines.append({"step": self.step, "epoch": round(epoch, 4), **means})
        self.window = {}
        return self.lines[-1]

    def record_score(self, score: float) -> None:
        """Notes the current step's dev score, for early stopping and the choice of the best checkpoint."""
        if self.best_score is None or score > self.best_score:
            self.best_step, self.best_score, self.stale = self.step, score, 0
        else:
            self.stale += 1

    def still_rising(self, key: str) -> bool:
        """Returns whether the last score of this name is clearly the best, and more than the second."""
        scores = [line[key] for line in self.lines if key in line]
        return len(scores) > 2 and scores[-1] > max(scores[:-1]) + 0.005


def _metrics(
    layout: Layout, tasks: list[str], logged: StepMetrics, balanced: bool
) -> Iterator[tuple[str, float]]:
    """Yields a step's metrics, each with the name under which it is logged."""
    yield "loss", sum(float(values[OBJECTIVE].sum()) for values in logged.values.values())
    for group, values in logged.values.items():
        # A meta step may hold a task several times, and its values end in empty slots.
        names = [name for name in tasks if layout.group_of[name] == group]
        labelled = values.get(LABELLED, [1] * len(names))
        for term, array in values.items():
            for name, value in itertools.compress(zip(names, array.tolist(), strict=False), labelled):
                if term == TASK_LOSS:
                    yield f"loss/{name}", value
                elif isinstance(value, list):
                    for task, number in zip(layout.main, value, strict=True):
                        if task != name:
                            yield f"{term}/{name}/{task}", number
                elif term not in (OBJECTIVE, LABELLED):
                    yield term, value
    yield from ((name, float(value)) for name, value in logged.metrics.items())
    if balanced:
        for name, weight in zip(layout.main, logged.weights, strict=True):
            yield f"weight/{name}", float(weight)


def _blame(step: int, tasks: list[str], metrics: list[tuple[str, float]]) -> ModelError:
    """Returns the error for a step with a metric that is not finite.

    The first metric is the sum of the losses, so any other says more.
    """
    names = [name for name, value in [*metrics[1:], metrics[0]] if not math.isfinite(value)]
    blamed = [task for task in tasks if f"loss/{task}" in names]
    return not_finite("loss" if blamed else names[0], blamed or tasks, step)


def not_finite(what: str, tasks: list[str], step: int) -> ModelError:
    """Returns the error that says that the tasks' `what`, such as their loss, is NaN or infinite."""
    return ModelError(
        f"The {what} of task {', '.join(dict.fromkeys(tasks))} is not finite at step {step}. The checkpoints "
        f"from before that step are kept. Train in a new --workdir with a lower train.learning_rate or task "
        f"weight."
    )
