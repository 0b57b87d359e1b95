"""Which trial serves each task. Nothing here reads a test score."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.evaluation.statistics import Difference, Sample, difference, resample
from mtl_jax.tasks import Task

_RESAMPLES = 300
# In standard errors: the lead on dev that outweighs a cross-validated score, and the one that shows that
# sharing hurts a task.
_TO_OVERTAKE, _TO_LEAVE = 1.0, 1.645


@dataclasses.dataclass(frozen=True)
class Trial:
    """One that has finished."""

    name: str
    tasks: dict[str, Task]
    dev: dict[str, Outcome]
    folds: dict[str, Outcome]  # On train and dev, if it was cross-validated.

    def tells_apart(self, task: str) -> bool:
        """Whether it has the task, and more than one answer on dev."""
        return task in self.tasks and bool((self.dev[task].predicted != self.dev[task].predicted[0]).any())

    def scores(self, split: str) -> dict[str, float]:
        own: dict[str, Outcome] = getattr(self, split)
        return {name: own[name].scores(task)[task.metric] for name, task in self.tasks.items() if name in own}


def choose(trials: Sequence[Trial], tasks: Sequence[str]) -> tuple[dict[str, Trial], list[str]]:
    """Each task's trial, and the reasons. Trials come in the order of their cost, and a tie saves time."""
    trials = sorted(trials, key=lambda trial: not trial.folds)
    best, *others = whole = [trial for trial in trials if set(tasks) <= set(trial.tasks)]
    doubts: list[str] = []
    for trial in others:
        found, _ = lead(trial, best, tasks)
        if found.value > _TO_OVERTAKE * found.error * (bool(best.folds) and not trial.folds):
            best, doubts = trial, []
        elif found.value > 0:
            doubts.append(
                f"{trial.name} is {found.value:.4f} ahead on dev, which is within the noise of so few rows "
                f"(standard error {found.error:.4f}), and {best.name} has learnt from dev too."
            )
    split = "folds" if best.folds else "dev"
    scores = best.scores(split)
    mean = f"{sum(scores.values()) / len(scores):.4f}"
    reasons = [f"Only {best.name} ran on all tasks. Its mean {_WHERE[split]} is {mean}."]
    if len(whole) > 1:
        reasons = [f"{best.name} has the best mean {_WHERE[split]}, {mean}.", *doubts]
    chosen = dict.fromkeys(tasks, best)
    for task in tasks if len(tasks) > 1 else ():
        rivals = [(trial, *lead(trial, best, [task])) for trial in trials if trial.tells_apart(task)]
        if better := [own for own in rivals if own[1].value > _TO_LEAVE * own[1].error]:
            chosen[task], found, split = max(better, key=lambda own: own[1].value)
            reasons.append(
                f"{task} gets {chosen[task].name}, which is {found.value:.4f} better for it {_WHERE[split]} "
                f"(standard error {found.error:.4f})."
            )
    if len(tasks) > 1 and all(trial is best for trial in chosen.values()):
        reasons.append("No task does clearly better under another trial, so it serves them all.")
    return chosen, reasons


_WHERE = {"dev": "on dev", "folds": "in cross-validation"}


def lead(trial: Trial, other: Trial, tasks: Sequence[str]) -> tuple[Difference, str]:
    """Of the mean over tasks, on the most rows that both were scored on, and the name of those rows."""
    split = "folds" if trial.folds and other.folds else "dev"

    def scorers(scored: Trial) -> dict[str, list[Any]]:
        return {name: [getattr(scored, split)[name].scorer(scored.tasks[name])] for name in tasks}

    keys = {name: getattr(trial, split)[name].text_keys for name in tasks}
    samples = resample({"first": scorers(trial), "second": scorers(other)}, keys, _RESAMPLES)
    return difference(*(Sample.mean_of(list(own.values())) for own in samples.values())), split
