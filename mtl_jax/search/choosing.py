"""Chooses the trial that serves each task. Nothing here reads a test score."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from scipy import special

from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.evaluation.statistics import RISK, Difference, Sample, difference, resample
from mtl_jax.tasks import Task

_RESAMPLES = 300
# In standard errors. A trial that is so far behind cannot be ahead by luck, and so counts as no comparison
# (Hansen 2005).
_HOPELESS = -2.0
_WHERE = {"dev": "on dev", "folds": "in cross-validation"}


@dataclasses.dataclass(frozen=True)
class Trial:
    """A candidate that has a model, with its predictions by task."""

    name: str
    tasks: dict[str, Task]
    dev: dict[str, Outcome]
    folds: dict[str, Outcome]  # On train and dev, if it was cross-validated.
    parent: str | None = None  # The trial that it went on from.

    def tells_apart(self, task: str) -> bool:
        """Returns whether the trial has the task, and gives more than one answer on dev."""
        return task in self.tasks and bool((self.dev[task].predicted != self.dev[task].predicted[0]).any())

    def scores(self, split: str) -> dict[str, float]:
        """Returns each task's deciding metric on `dev` or `folds`."""
        outcomes: dict[str, Outcome] = getattr(self, split)
        return {
            name: outcomes[name].scores(task)[task.metric]
            for name, task in self.tasks.items()
            if name in outcomes
        }


def by_kind(tasks: Mapping[str, Task]) -> list[tuple[str, ...]]:
    """Returns the tasks' names in groups of one kind, which the same sort of model tends to suit."""
    groups: dict[tuple[str, bool], list[str]] = {}
    for name, task in tasks.items():
        groups.setdefault((task.kind, task.pair), []).append(name)
    return list(map(tuple, groups.values()))


def choose(trials: Sequence[Trial], tasks: Sequence[str]) -> tuple[dict[str, Trial], list[str]]:
    """Returns each task's trial, and the reasons in words.

    `trials` come from the cheapest up, and a tie goes to the cheaper.
    """
    trials = sorted(_with_parents_folds(trials), key=lambda trial: not trial.folds)
    best, reasons = _best_for_all([trial for trial in trials if set(tasks) <= set(trial.tasks)], tasks)
    chosen = dict.fromkeys(tasks, best)
    if len(tasks) == 1:
        return chosen, reasons
    kinds = [
        group for group in by_kind({name: best.tasks[name] for name in tasks}) if 1 < len(group) < len(tasks)
    ]
    rivals = {
        group: [
            (trial, *lead(trial, best, group))
            for trial in trials
            if trial is not best and all(map(trial.tells_apart, group))
        ]
        for group in [*kinds, *((task,) for task in tasks)]
    }
    comparisons = sum(gain.value > _HOPELESS * gain.error for each in rivals.values() for _, gain, _ in each)
    errors = _standard_errors(comparisons)
    for group, compared in rivals.items():
        if better := [(trial, gain, on) for trial, gain, on in compared if gain.value > errors * gain.error]:
            trial, gain, split = max(better, key=lambda rival: rival[1].value)
            if any(chosen[task] is not trial for task in group):
                chosen |= dict.fromkeys(group, trial)
                subject = f"{group[0]} gets" if len(group) == 1 else f"{', '.join(group)} get"
                reasons.append(
                    f"{subject} {trial.name}, which is {gain.value:.4f} better {_WHERE[split]} "
                    f"(standard error {gain.error:.4f})."
                )
    if all(trial is best for trial in chosen.values()):
        reasons.append("No task does clearly better under another trial, so it serves them all.")
    return chosen, reasons


def _standard_errors(comparisons: int) -> float:
    """Returns the lead that luck gives to one of so many rivals only one time in twenty (Bonferroni)."""
    return float(special.ndtri(1 - RISK / max(comparisons, 1)))


def _with_parents_folds(trials: Sequence[Trial]) -> list[Trial]:
    """Lets a fine-tuned encoder stand on the cross-validation of the frozen one, which it cannot have itself.

    The frozen one must then be clearly better on dev to be chosen.
    """
    folds = {trial.name: trial.folds for trial in trials}
    parents = {trial.parent for trial in trials}
    return [
        dataclasses.replace(
            trial, folds={} if trial.name in parents else folds.get(trial.parent or "", trial.folds)
        )
        for trial in trials
    ]


def _best_for_all(whole: list[Trial], tasks: Sequence[str]) -> tuple[Trial, list[str]]:
    """Returns the trial with the best mean, of those that have all tasks, and the reasons."""
    best, *others = whole
    to_overtake = _standard_errors(sum(not trial.folds for trial in others))
    doubts: list[str] = []
    for trial in others:
        gain, _ = lead(trial, best, tasks)
        margin = to_overtake * gain.error if best.folds and not trial.folds else 0
        if gain.value > margin:
            best, doubts = trial, []
        elif gain.value > 0:
            doubts.append(
                f"{trial.name} is {gain.value:.4f} ahead on dev, which is within the noise of so few rows "
                f"(standard error {gain.error:.4f}), and {best.name} has learnt from dev too."
            )
    split = "folds" if best.folds else "dev"
    scores = best.scores(split)
    mean = f"{sum(scores.values()) / len(scores):.4f}"
    if len(whole) == 1:
        return best, [f"Only {best.name} ran on all tasks. Its mean {_WHERE[split]} is {mean}."]
    if best.parent and best.folds:
        kept = f"{best.name} goes on from it, and no trial is clearly better on dev."
        return best, [f"{best.parent} has the best mean {_WHERE[split]}, {mean}. {kept}", *doubts]
    return best, [f"{best.name} has the best mean {_WHERE[split]}, {mean}.", *doubts]


def lead(trial: Trial, rival: Trial, tasks: Sequence[str]) -> tuple[Difference, str]:
    """Returns how far `trial` is ahead of `rival` in the mean over `tasks`, and the split that shows it.

    That is `folds` if both were cross-validated, and otherwise `dev`.
    """
    split = "folds" if trial.folds and rival.folds else "dev"

    def scorers(scored: Trial) -> dict[str, list[Any]]:
        return {name: [getattr(scored, split)[name].scorer(scored.tasks[name])] for name in tasks}

    keys = {name: getattr(trial, split)[name].text_keys for name in tasks}
    samples = resample({"first": scorers(trial), "second": scorers(rival)}, keys, _RESAMPLES)
    return difference(*(Sample.mean_of(list(by_task.values())) for by_task in samples.values())), split
