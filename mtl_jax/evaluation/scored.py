"""A model's scores on dev and test, with all that is fitted on dev and the files that keep them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples
from mtl_jax.evaluation.calibration import before_and_after, with_temperature
from mtl_jax.evaluation.outcomes import Outcome, Outcomes, read_outcomes, write_outcomes
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.runs.folder import MISTAKES, RESULTS
from mtl_jax.runs.storage import Store
from mtl_jax.tasks import Task

_MISTAKES_KEPT, _CHARACTERS_KEPT = 10, 600


@dataclasses.dataclass
class Scored:
    tasks: dict[str, Task]  # With their thresholds and temperatures.
    outcomes: Outcomes
    results: dict[str, Any]  # The scores by split, and `calibration`.
    mistakes: dict[str, list[dict[str, Any]]]

    @classmethod
    def of(
        cls, tasks: dict[str, Task], corpus: Corpus, predict: Callable[[Task, str], Predictions]
    ) -> "Scored":
        """`predict` takes a task and the name of a split."""
        outcomes: Outcomes = {split: {} for split in corpus.scored_splits}
        tasks, calibration, mistakes = dict(tasks), dict[str, Any](), {}
        for name, data in corpus.data.items():
            task = dataclasses.replace(tasks[name], temperature=None)
            # Dev comes first. With thousands of classes, one split's probabilities are all that fits.
            for split in filter(data.splits.__contains__, outcomes):
                examples, found = data.splits[split], predict(task, split)
                if split == "dev":
                    task = kind_of(task).tuned(task, examples, found)
                outcome = outcomes[split][name] = Outcome.of(task, examples, found)
                if split == "dev":
                    task = with_temperature(task, examples, found, outcome)
                    mistakes[name] = _mistakes(task, examples, outcome)
                if task.temperature:
                    errors = calibration.setdefault(name, {"temperature": task.temperature})
                    errors[split] = before_and_after(task, examples, found, outcome)
                del found
            tasks[name] = task
        scores = {
            split: {name: outcome.scores(tasks[name]) for name, outcome in own.items()}
            for split, own in outcomes.items()
        }
        return cls(tasks, outcomes, scores | {"calibration": calibration}, mistakes)

    @classmethod
    def read(cls, store: Store, tasks: dict[str, Task]) -> "Scored":
        mistakes = store.read_json(MISTAKES) if store.exists(MISTAKES) else {}
        return cls(tasks, read_outcomes(store), store.read_json(RESULTS), mistakes)

    def copy_task(self, name: str, other: "Scored") -> None:
        """Takes over all that `other` has on one task."""
        self.tasks[name] = other.tasks[name]
        for split, own in other.outcomes.items():
            if name in own and split in other.results:
                self.outcomes.setdefault(split, {})[name] = own[name]
        for key in (*other.outcomes, "calibration", "majority"):
            if name in other.results.get(key, {}):
                self.results.setdefault(key, {})[name] = other.results[key][name]
        if name in other.mistakes:
            self.mistakes[name] = other.mistakes[name]

    def write(self, store: Store) -> None:
        write_outcomes(store, self.outcomes)
        store.write_json(MISTAKES, self.mistakes)
        store.write_json(RESULTS, self.results)  # Last: it marks the run as finished.


def _mistakes(task: Task, examples: Examples, outcome: Outcome) -> list[dict[str, Any]]:
    """The most confident wrong classes, or the largest errors of a score."""
    badness = kind_of(task).badness(outcome.gold, outcome.predicted, outcome.confidence)
    if badness is None:
        return []
    mistakes = []
    for row in np.argsort(-badness, kind="stable")[: min(_MISTAKES_KEPT, np.count_nonzero(badness))]:
        texts = [examples.texts[row], *([examples.seconds[row]] if examples.seconds else [])]
        answers = [outcome.gold[row], outcome.predicted[row]]
        gold, predicted = (kind_of(task).shown(outcome.labels.tolist(), answer) for answer in answers)
        mistakes.append(
            {
                "texts": [text[:_CHARACTERS_KEPT] + "…" * (len(text) > _CHARACTERS_KEPT) for text in texts],
                "gold": gold,
                "predicted": predicted,
                "confidence": None if outcome.confidence is None else float(outcome.confidence[row]),
            }
        )
    return mistakes
