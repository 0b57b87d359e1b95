"""Several trained models that answer some tasks together, by the mean of their predictions."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mtl_jax.data.examples import Examples
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.tasks import Task

Member = Any  # A `Predictor`, or an ONNX export's.


@dataclasses.dataclass(eq=False)
class EnsemblePredictor:
    """Answers as a `Predictor` does. Its `tasks` have the ensemble's thresholds and temperatures."""

    tasks: Mapping[str, Task]
    predictors: Sequence[Mapping[str, Member]]  # Each member's, by task.

    @property
    def tokenizer(self) -> Any:
        """The best member's."""
        return next(iter(self.predictors[0].values())).tokenizer

    def members(self, task: str) -> list[Member]:
        """Returns the predictors whose mean answers the task, the best first."""
        return [member[task] for member in self.predictors]

    def same_inputs(self, tasks: list[Task], examples: Mapping[str, Examples]) -> dict[str, Predictions]:
        by_task: dict[str, list[Predictions]] = {task.name: [] for task in tasks}
        for predictor, group in self._passes(tasks):
            for name, predictions in predictor.same_inputs(group, examples).items():
                by_task[name].append(predictions)
        means: Any = {
            name: kind_of(self.tasks[name]).mean_of(self.tasks[name], by_task[name]) for name in by_task
        }
        return means

    def predict_each(self, examples: Mapping[str, Examples]) -> dict[str, Predictions]:
        return {name: self.same_inputs([self.tasks[name]], examples)[name] for name in examples}

    def compile(self, tasks: list[Task]) -> None:
        for predictor, group in self._passes(tasks):
            predictor.compile(group)

    def _passes(self, tasks: list[Task]) -> Iterator[tuple[Member, list[Task]]]:
        """Yields each member's predictors, with the tasks that they read alike, as they describe them."""
        for member in self.predictors:
            groups: dict[tuple[Member, bool], list[Task]] = {}
            for name in (task.name for task in tasks):
                described = member[name].tasks[name]
                groups.setdefault((member[name], described.cased), []).append(described)
            yield from ((predictor, group) for (predictor, _), group in groups.items())
