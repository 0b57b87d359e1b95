"""Predictions beside the right answers, and the file that keeps them for studies and reports."""

import dataclasses

import numpy as np

from mtl_jax import metrics
from mtl_jax.data.describe import unseen_labels
from mtl_jax.data.examples import Examples
from mtl_jax.data.identity import text_keys
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.runs.files import DEV_PREDICTIONS, PREDICTIONS
from mtl_jax.runs.storage import Store, read_arrays, write_arrays
from mtl_jax.tasks import Task


@dataclasses.dataclass(frozen=True)
class Outcome:
    """One task on one split, without its texts. The arrays are those that `metrics.score` takes."""

    gold: np.ndarray
    predicted: np.ndarray
    labels: np.ndarray  # The task's own, then those that training never saw.
    text_keys: np.ndarray  # [N]: equal for the same text. Formats 1 and 2 have 32-bit checksums.
    offsets: np.ndarray | None = None  # [N + 1], for word-level tasks.
    confidence: np.ndarray | None = None  # [N]: the probability of the predicted class.

    @classmethod
    def of(cls, task: Task, examples: Examples, predictions: Predictions) -> "Outcome":
        """Returns the predictions for the examples, beside their right answers."""
        labels = [*task.labels, *unseen_labels(task, examples)]
        kind = kind_of(task)
        gold, predictions = kind.compared(task, labels, examples, predictions)
        offsets = np.cumsum([0, *map(len, examples.texts)]) if task.word_level else None
        confidence = None if predictions.probabilities is None else predictions.probabilities.max(1)
        keys = text_keys(examples)
        return cls(gold, predictions.predicted, np.array(labels, str), keys, offsets, confidence)

    def scores(self, task: Task) -> dict[str, float]:
        """Returns each of the task's metrics."""
        return metrics.score(task, self.gold, self.predicted, self.offsets, self.labels.tolist())

    def scorer(self, task: Task) -> metrics.Scorer:
        """Returns the task's deciding metric as a function of how often each example counts."""
        labels = self.labels.tolist()
        return metrics.weighted_scorer(task, task.metric, self.gold, self.predicted, self.offsets, labels)


Outcomes = dict[str, dict[str, Outcome]]  # By split and task.


def write_outcomes(store: Store, outcomes: Outcomes, file: str = PREDICTIONS) -> None:
    """Writes the outcomes as one `.npz`, whose arrays are numbered by split and task."""
    pairs = [(split, task) for split, tasks in outcomes.items() for task in tasks]
    arrays = {"index": np.array(pairs, str)}
    for number, (split, task) in enumerate(pairs):
        fields = vars(outcomes[split][task]).items()
        arrays |= {f"{number}_{field}": array for field, array in fields if array is not None}
    write_arrays(store, file, arrays)


def read_outcomes(store: Store, file: str = PREDICTIONS) -> Outcomes:
    arrays, outcomes = read_arrays(store, file), Outcomes()
    for number, (split, task) in enumerate(arrays["index"].tolist()):
        keys = {field.name: f"{number}_{field.name}" for field in dataclasses.fields(Outcome)}
        fields = {field: arrays[key] for field, key in keys.items() if key in arrays}
        outcomes.setdefault(split, {})[task] = Outcome(**fields)
    return outcomes


def write_dev_predictions(store: Store, predictions: dict[str, Predictions]) -> None:
    """Writes each task's whole predictions on dev, probabilities included."""
    arrays = {"index": np.array(list(predictions), str)}
    for number, of_task in enumerate(predictions.values()):
        arrays |= {
            f"{number}_{field}": array for field, array in of_task._asdict().items() if array is not None
        }
    write_arrays(store, DEV_PREDICTIONS, arrays)


def read_dev_predictions(store: Store) -> dict[str, Predictions]:
    arrays = read_arrays(store, DEV_PREDICTIONS)
    return {
        task: Predictions._make(arrays.get(f"{number}_{field}") for field in Predictions._fields)
        for number, task in enumerate(arrays["index"].tolist())
    }
