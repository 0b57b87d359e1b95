"""Estimates what each task gains from each other one, from the dev scores of runs on subsets of them."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mtl_jax.evaluation.statistics import Sample, regression
from mtl_jax.grouping.designs import MOST_FOR_PAIRS, Subset

_RIDGE = 0.5  # Draws a partner's effect towards 0 where few runs show it.


@dataclasses.dataclass(frozen=True)
class Transfer:
    """The dev scores of all finished runs, and what follows from them."""

    tasks: Subset
    samples: Mapping[Subset, Mapping[str, Sample]]  # By the tasks that trained together, and by task.

    @property
    def design(self) -> str:
        return "pairs" if len(self.tasks) <= MOST_FOR_PAIRS else "subsets"

    def to_json(self) -> dict[str, Any]:
        """Returns the `gain`, `interval` and `verdict` by target and source, where it is measured."""
        tables: dict[str, Any] = {
            key: {task: {} for task in self.tasks} for key in ("gain", "interval", "verdict")
        }
        comparisons = len(self.tasks) * (len(self.tasks) - 1)
        subsets = [subset for subset in self.samples if len(subset) <= 2 or self.design == "subsets"]
        for target in self.tasks:
            effects, confirmed = regression(*self._runs_with(target, subsets))
            for source, effect in zip(self.tasks, effects, strict=True):
                if effect and source != target:
                    tables["gain"][target][source] = effect.value
                    tables["interval"][target][source] = list(effect.interval(comparisons))
                    tables["verdict"][target][source] = effect.verdict(comparisons, confirmed)
        return tables | {"design": self.design}

    def expected(self, group: Subset) -> float:
        """Returns the sum of a group's dev scores: as measured if it was trained, and else as predicted."""
        if group in self.samples:
            return sum(sample.mean for sample in self.samples[group].values())
        members = np.isin(self.tasks, group)
        return float(self._effects[members][:, members].sum())

    @functools.cached_property
    def _effects(self) -> np.ndarray:
        """[target, source]: a ridge regression on all runs. The diagonal has the intercepts."""
        rows = []
        for target in self.tasks:
            design, runs = self._runs_with(target, list(self.samples))
            penalty = _RIDGE * np.diag(np.array(self.tasks) != target)
            rows.append(np.linalg.solve(design.T @ design + penalty, design.T @ runs.scores))
        return np.array(rows)

    def _runs_with(self, target: str, subsets: Sequence[Subset]) -> tuple[np.ndarray, Sample]:
        """Returns which tasks each run with the target had, [S, T], and the target's scores in those runs."""
        samples = {subset: self.samples[subset][target] for subset in subsets if target in subset}
        design = [np.isin(self.tasks, subset) for subset, sample in samples.items() for _ in sample.scores]
        scores = np.concatenate([sample.scores for sample in samples.values()])
        shifts = np.concatenate([sample.shifts for sample in samples.values()])
        return np.array(design, float), Sample(scores, shifts, samples[target,].examples)
