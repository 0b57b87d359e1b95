"""Chooses the trial that serves each task. Nothing here reads a test score."""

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
_WHERE = {"dev": "on dev", "folds": "in cross-validation"}


@dataclasses.dataclass(frozen=True)
class Trial:
    """A candidate that has finished training, with its predictions by task."""

    name: str
    tasks: dict[str, Task]
    dev: dict[str, Outcome]
    folds: dict[str, Outcome]  # On train and dev, if it was cross-validated.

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


def choose(trials: Sequence[Trial], tasks: Sequence[str]) -> tuple[dict[str, Trial], list[str]]:
    """Returns each task's trial, and the reasons in words.

    `trials` come from the cheapest up, and a tie goes to the cheaper.
    """
    trials = sorted(trials, key=lambda trial: not trial.folds)
    best, *others = whole = [trial for trial in trials if set(tasks) <= set(trial.tasks)]
    doubts: list[str] = []
    for trial in others:
        gain, _ = lead(trial, best, tasks)
        margin = _TO_OVERTAKE * gain.error if best.folds and not trial.folds else 0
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
    reasons = [f"Only {best.name} ran on all tasks. Its mean {_WHERE[split]} is {mean}."]
    if len(whole) > 1:
        reasons = [f"{best.name} has the best mean {_WHERE[split]}, {mean}.", *doubts]
    chosen = dict.fromkeys(tasks, best)
    for task in tasks if len(tasks) > 1 else ():
        rivals = [(trial, *lead(trial, best, [task])) for trial in trials if trial.tells_apart(task)]
        if better := [(trial, gain, on) for trial, gain, on in rivals if gain.value > _TO_LEAVE * gain.error]:
            chosen[task], gain, split = max(better, key=lambda rival: rival[1].value)
            reasons.append(
                f"{task} gets {chosen[task].name}, which is {gain.value:.4f} better for it {_WHERE[split]} "
                f"(standard error {gain.error:.4f})."
            )
    if len(tasks) > 1 and all(trial is best for trial in chosen.values()):
        reasons.append("No task does clearly better under another trial, so it serves them all.")
    return chosen, reasons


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
