"""A model's scores on dev and test, with all that is fitted on dev and the files that keep them."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples
from mtl_jax.evaluation.calibration import before_and_after, with_temperature
from mtl_jax.evaluation.mistakes import worst_mistakes
from mtl_jax.evaluation.outcomes import Outcome, Outcomes, read_outcomes, write_outcomes
from mtl_jax.evaluation.results import Results
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.runs.files import MISTAKES
from mtl_jax.runs.storage import Store
from mtl_jax.tasks import Task


@dataclasses.dataclass
class Scored:
    """All that scoring leaves in a run folder."""

    tasks: dict[str, Task] = dataclasses.field(default_factory=dict)  # With thresholds and temperatures.
    results: Results = dataclasses.field(default_factory=Results)
    outcomes: Outcomes = dataclasses.field(default_factory=dict)
    mistakes: dict[str, list[dict[str, Any]]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls, tasks: Mapping[str, Task], corpus: Corpus, predict: Callable[[Task, str], Predictions]
    ) -> "Scored":
        """Scores each task of the corpus. `predict` takes a task and the name of a split."""
        scored = cls(dict(tasks))
        for name, data in corpus.data.items():
            scored.tasks[name] = dataclasses.replace(tasks[name], temperature=None)
            # Dev comes first. With thousands of classes, one split's probabilities are all that fits.
            for split in sorted(data.splits.keys() - {"train"}):
                scored.add(name, split, data.splits[split], predict(scored.tasks[name], split))
        return scored

    def add(self, name: str, split: str, examples: Examples, predictions: Predictions) -> None:
        """Scores a task on one split. Dev also sets the task's thresholds and temperature."""
        task = self.tasks[name]
        if split == "dev":
            task = kind_of(task).tuned(task, examples, predictions)
        outcome = Outcome.of(task, examples, predictions)
        if split == "dev":
            task = self.tasks[name] = with_temperature(task, examples, predictions, outcome)
            self.mistakes[name] = worst_mistakes(task, examples, outcome)
        if task.temperature:
            errors = self.results.calibration.setdefault(name, {"temperature": task.temperature})
            errors[split] = before_and_after(task, examples, predictions, outcome)
        self.outcomes.setdefault(split, {})[name] = outcome
        self.results.scores.setdefault(split, {})[name] = outcome.scores(task)

    @classmethod
    def read(cls, store: Store, tasks: dict[str, Task]) -> "Scored":
        mistakes = store.read_json(MISTAKES) if store.exists(MISTAKES) else {}
        return cls(tasks, Results.read(store), read_outcomes(store), mistakes)

    def copy_task(self, name: str, source: "Scored") -> None:
        """Takes over all that `source` has on one task."""
        self.tasks[name] = source.tasks[name]
        self.results.copy_task(name, source.results)
        for split, outcomes in source.outcomes.items():
            if name in outcomes:
                self.outcomes.setdefault(split, {})[name] = outcomes[name]
        if name in source.mistakes:
            self.mistakes[name] = source.mistakes[name]

    def write(self, store: Store) -> None:
        write_outcomes(store, self.outcomes)
        store.write_json(MISTAKES, self.mistakes)
        self.results.write(store)  # Last, since it marks the run as finished.
