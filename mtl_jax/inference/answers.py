"""Turns predictions into the dicts that `mtl-jax predict` prints."""

import collections
import dataclasses
import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mtl_jax.data.examples import Examples
from mtl_jax.data.tokens.spans import in_characters
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.errors import UserError
from mtl_jax.evaluation.abstaining import DEFAULT_PRECISION
from mtl_jax.evaluation.certainty import Certainty, abstentions, certainty_of
from mtl_jax.evaluation.dev_statistics import rounded, unpacked
from mtl_jax.evaluation.parts import scaled_parts
from mtl_jax.inference.inputs import Checked
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions, named
from mtl_jax.tasks import Task

Answer = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Details:
    """What an answer is to show besides the prediction. See `Answerer.predict`."""

    top_k: int | None = None
    confidence: bool = False
    abstain: bool | float = False

    def __post_init__(self) -> None:
        if self.top_k is not None and not (isinstance(self.top_k, numbers.Integral) and self.top_k > 0):
            raise UserError(f"top_k takes a whole number from 1 up, not {self.top_k!r}.")
        if not isinstance(self.abstain, bool) and not (
            isinstance(self.abstain, float) and 0 < self.abstain < 1
        ):
            raise UserError(f"A precision lies between 0 and 1, such as 0.95, and not at {self.abstain!r}.")

    @property
    def precision(self) -> float:
        return DEFAULT_PRECISION if self.abstain is True else self.abstain


def answers(
    task: Task,
    tokenizer: Tokenizer,
    inputs: Sequence[Checked],
    examples: Examples,
    predictions: Predictions,
    details: Details,
) -> Iterator[Answer]:
    """Yields one task's answer to each input, one at a time, since a dict of 10,000 classes takes a megabyte.

    `examples` and `predictions` are those of the `inputs`.
    """
    kind, top_k = kind_of(task), details.top_k
    if top_k and predictions.probabilities is not None:
        predictions = predictions._replace(listed=_most_probable(predictions.probabilities, top_k))
    judged = details.confidence or details.abstain
    certainty = certainty_of(task, tokenizer, examples, predictions) if judged else None
    doubts = _Doubts(task, examples, predictions, certainty) if certainty and details.confidence else None
    abstains = abstentions(task, certainty, details.precision) if certainty and details.abstain else None
    for at, (item, answer) in enumerate(zip(inputs, kind.answers(task, examples, predictions), strict=True)):
        if isinstance(item, str) and (spans := kind.spans(task, answer)) is not None:
            located = in_characters(item, spans)
            answer["spans"] = [span._asdict() | {"text": item[span.start : span.end]} for span in located]
        if top_k and isinstance(listed := answer.get("probabilities"), dict) and len(listed) > top_k:
            # A user's kind need not heed `listed`.
            answer["probabilities"] = dict(collections.Counter(listed).most_common(top_k))
        if doubts:
            doubts.add_to(answer, at)
        yield answer if abstains is None else answer | {"abstain": bool(abstains[at])}


class _Doubts:
    """Adds to each answer its familiarity, its confidence, and the confidences of its spans or labels."""

    def __init__(
        self, task: Task, examples: Examples, predictions: Predictions, certainty: Certainty
    ) -> None:
        self._task, self._kind, self._predictions, self._certainty = (
            task,
            kind_of(task),
            predictions,
            certainty,
        )
        self._scale = unpacked(task.statistics).part_scale if task.statistics else np.array([1.0, 0.0])
        self._offsets = np.cumsum([0, *map(len, examples.texts)]) if task.word_level else None
        self._of_labels = self._kind.label_probabilities(predictions)
        ranks_classes = predictions.listed is not None and self._of_labels is None and not task.word_level
        self._of_classes = self._kind.calibrated(task, predictions) if ranks_classes else None

    def add_to(self, answer: Answer, at: int) -> None:
        confidence, readability, _, familiarity = self._certainty
        answer["confidence"] = None if confidence is None else float(confidence[at])
        answer["familiarity"] = None if familiarity is None else round(float(familiarity[at]), 4)
        predicted, _, of_words, listed = self._predictions
        if self._of_labels is not None:
            shown = np.flatnonzero(predicted[at]) if listed is None else listed[at]
            row = scaled_parts(self._of_labels[at], self._scale) * readability[at]
            answer["confidences"] = named(self._task, row, shown[np.argsort(-row[shown], kind="stable")], 6)
        elif self._of_classes is not None and listed is not None:
            answer["confidences"] = named(self._task, self._of_classes[at] * readability[at], listed[at], 6)
        elif self._offsets is not None and of_words is not None:
            self._add_to_spans(answer, of_words[self._offsets[at] : self._offsets[at + 1]], readability[at])

    def _add_to_spans(self, answer: Answer, of_words: np.ndarray, readability: float) -> None:
        """For a list of words, which has no `spans`, each word gets the confidence of its span."""
        if (spans := self._kind.spans(self._task, answer)) is None:
            return
        probabilities = self._kind.span_probabilities(self._task, spans, of_words)
        of_spans = rounded(scaled_parts(probabilities, self._scale) * readability).tolist()
        if "spans" in answer:
            for span, confidence in zip(answer["spans"], of_spans, strict=True):
                span["confidence"] = confidence
            return
        answer["tag_confidences"] = [None] * len(of_words)
        for (first, after, _), confidence in zip(spans, of_spans, strict=True):
            answer["tag_confidences"][first:after] = [confidence] * (after - first)


def _most_probable(probabilities: np.ndarray, count: int) -> np.ndarray:
    """Returns the `count` likeliest classes [N, count], from probabilities [N, classes].

    In a tie the first class wins, as it does for the answer itself.
    """
    if count == 1:
        return probabilities.argmax(1)[:, None]
    return np.argsort(-probabilities, kind="stable")[:, :count].copy()
