"""A text with any number of candidates, of which one or more are right.

The model scores each pair of the text and a candidate. An example's second text holds all its candidates,
and its label is a tuple of the right ones' indices. C is the most candidates that any example has.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mtl_jax.errors import UserError
from mtl_jax.kinds.base import LABELS, Arrays, Kind, Picture, Predictions

if TYPE_CHECKING:
    import flax.linen as nn
    import jax

    from mtl_jax.config import TaskConfig
    from mtl_jax.data.batches import Batch
    from mtl_jax.data.examples import Examples
    from mtl_jax.data.tokens.preprocessor import Preprocessor
    from mtl_jax.data.tokens.rows import Rows
    from mtl_jax.tasks import Task

BEFORE_CANDIDATE = "\u2029"  # Unicode's separator of paragraphs. Within a candidate it reads as a line break.
MOST_CANDIDATES = 1000
_NO_CANDIDATE = -1e9  # The score that pads an example to C.


def joined_candidates(candidates: Sequence[str]) -> str:
    """Returns the candidates as one second text."""
    if not 0 < len(candidates) <= MOST_CANDIDATES:
        raise UserError(f"A text takes 1 to {MOST_CANDIDATES:,} candidates, not {len(candidates):,}.")
    return "".join(BEFORE_CANDIDATE + text.replace(BEFORE_CANDIDATE, "\n") for text in candidates)


def candidates_in(second: str) -> list[str]:
    """Undoes `joined_candidates`. Any other text is one candidate."""
    return second.split(BEFORE_CANDIDATE)[1:] if second.startswith(BEFORE_CANDIDATE) else [second]


class Ranking(Kind):
    """Predicts each candidate's rank [N, C] from 0, with its score in the place of the probabilities."""

    reads_as = "ranking"
    has_own_rows = True

    def classes(self, labels: Iterable[Any]) -> Iterable[str]:
        return ()

    def describe(self, task: "Task", labels: Sequence[Any], settings: "TaskConfig") -> "Task":
        if settings.class_weights:
            raise UserError(f"{task.name} is a ranking task. Remove tasks.{task.name}.class_weights.")
        return task

    def strata(self, labels: Sequence[Any]) -> np.ndarray:
        return np.array([-1 if label is None else 0 for label in labels])

    def guessing_loss(self, task: "Task", labels: Sequence[Any]) -> float:
        return math.log(2)

    def rows_of(self, task: "Task", preprocessor: "Preprocessor", examples: "Examples") -> "Rows":
        candidates = list(map(candidates_in, examples.seconds or ()))
        counts = np.array([len(each) for each in candidates])
        texts = [text for text, count in zip(examples.texts, counts, strict=True) for _ in range(count)]
        rows = preprocessor.read_texts(texts, [text for each in candidates for text in each])
        if examples.labels is None:
            return dataclasses.replace(rows, notes={"counts": counts})
        pairs = zip(examples.labels, counts, strict=True)
        right = np.concatenate([np.isin(np.arange(count), label) for label, count in pairs])
        rights = np.array([len(label) for label in examples.labels]).repeat(counts)
        # Each text counts the same, and its right candidates together as much as its wrong ones.
        weights = counts.mean() / 2 / np.where(right, rights, counts.repeat(counts) - rights)
        return dataclasses.replace(rows, targets={LABELS: np.stack([right, weights], 1).astype(np.float32)})

    def weights(self, task: "Task", targets: np.ndarray) -> np.ndarray | None:
        return targets[:, 1]

    def outputs(self, head: "nn.Module", features: "jax.Array", batch: "Batch") -> Any:
        return head(features)[..., 0]

    def losses(self, outputs: Any, batch: "Batch") -> "jax.Array":
        import optax

        assert batch.labels is not None
        return optax.sigmoid_binary_cross_entropy(outputs, batch.labels[:, 0])

    def predict(self, outputs: Any, batch: "Batch") -> Arrays:
        return {"score": outputs}

    def matching_outputs(self, task: "Task", purpose: str, names: Sequence[str]) -> list[int] | None:
        return [0] if purpose in ("SequenceClassification", "MultipleChoice") and len(names) == 1 else None

    def decode(self, task: "Task", arrays: Arrays) -> Predictions:
        real = np.arange(arrays["counts"].max()) < arrays["counts"][:, None]
        scores = np.full(real.shape, _NO_CANDIDATE, np.float32)
        scores[real] = arrays["score"]
        return _ranked(scores)

    def mean_of(self, task: "Task", members: Sequence[Predictions]) -> Predictions | None:
        scores: Any = [member.probabilities for member in members]
        return _ranked(np.mean(scores, axis=0))

    def answers(
        self, task: "Task", examples: "Examples", predictions: Predictions
    ) -> Iterator[dict[str, Any]]:
        assert predictions.probabilities is not None
        for scores, second in zip(predictions.probabilities, examples.seconds or (), strict=True):
            shown = [float(f"{score:.7g}") for score in scores[: len(candidates_in(second))].tolist()]
            yield {"best": int(scores.argmax()), "scores": shown}

    def confidence(self, task: "Task", predictions: Predictions) -> np.ndarray | None:
        """Returns the best candidate's share of a softmax over all."""
        assert predictions.probabilities is not None
        scores = predictions.probabilities.astype(float)
        return 1 / np.exp((scores - scores.max(1, keepdims=True)) / (task.temperature or 1)).sum(1)

    def metrics(self, labels: Sequence[str]) -> tuple[str, ...]:
        return ("accuracy", "map", "mrr")

    def gold(self, labels: Sequence[str], examples: "Examples") -> np.ndarray:
        """Returns bool [N, C], which is true at the right candidates."""
        gold = np.zeros((len(examples), max(map(len, map(candidates_in, examples.seconds or ())))), bool)
        for row, label in enumerate(examples.labels or ()):
            gold[row, list(label)] = True
        return gold

    def scored(self, task: "Task", labels: Sequence[str], predictions: Predictions) -> Predictions:
        return Predictions(predictions.predicted)

    def right(self, gold: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return (gold & (predicted == 0)).any(1)

    def majority(self, task: "Task", gold: np.ndarray) -> np.ndarray | None:
        return None

    def badness(
        self, gold: np.ndarray, predicted: np.ndarray, confidence: np.ndarray | None
    ) -> np.ndarray | None:
        return np.where(gold, predicted, gold.shape[1]).min(1)

    def shown(self, labels: Sequence[str], answer: np.ndarray) -> str | float:
        return ", ".join(map(str, np.flatnonzero(answer if answer.dtype == bool else answer == 0)))

    def picture(
        self, labels: Sequence[str], gold: np.ndarray, predicted: np.ndarray, offsets: np.ndarray | None
    ) -> Picture | None:
        return None


def _ranked(scores: np.ndarray) -> Predictions:
    return Predictions(np.argsort(np.argsort(-scores, kind="stable")), scores)
