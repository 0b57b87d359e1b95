"""A model's scores on dev and test, with all that is fitted on dev and the files that keep them."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import TaskData
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.evaluation.calibration import before_and_after, with_temperature
from mtl_jax.evaluation.certainty import certainty_of, coverage_curve, with_statistics
from mtl_jax.evaluation.consistency import consistent, family_of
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
        cls,
        tasks: Mapping[str, Task],
        corpus: Corpus,
        tokenizer: Tokenizer,
        predict: Callable[[Task, str], Predictions],
    ) -> "Scored":
        """Scores each task of the corpus. `predict` takes a task and the name of a split."""
        scored = cls(dict(tasks))
        present = {name: tasks[name] for name in corpus.data}
        for family in dict.fromkeys(tuple(family_of(name, present)) for name in present):
            # Dev comes first. With thousands of classes, one split's probabilities are all that fits.
            for split in sorted(corpus.data[family[0]].splits.keys() - {"train"}):
                members = [scored.tasks[name] for name in family]
                agreed = consistent(members, {task.name: predict(task, split) for task in members})
                for name in family:
                    scored.add(name, corpus.data[name], split, tokenizer, agreed.pop(name))
        return scored

    def add(
        self, name: str, data: TaskData, split: str, tokenizer: Tokenizer, predictions: Predictions
    ) -> None:
        """Scores a task on one split. Dev also sets the task's thresholds, temperature and statistics."""
        task, examples = self.tasks[name], data.splits[split]
        if split == "dev":
            task = kind_of(task).tuned(task.uncalibrated(), examples, predictions)
        outcome = Outcome.of(task, examples, predictions)
        if split == "dev":
            task = with_temperature(task, examples, predictions, outcome)
            if not kind_of(task).only_helps:
                task = with_statistics(task, tokenizer, data.splits["train"], examples, predictions, outcome)
            self.tasks[name], self.mistakes[name] = task, worst_mistakes(task, examples, predictions, outcome)
        if task.temperature:
            errors = self.results.calibration.setdefault(name, {"temperature": task.temperature})
            errors[split] = before_and_after(task, examples, predictions, outcome)
            if split == "test" and task.statistics:
                certainty = certainty_of(task, tokenizer, examples, predictions)
                errors["abstaining"] = coverage_curve(task, certainty, outcome)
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
