"""Turns predictions into the dicts that `mtl-jax predict` prints."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mtl_jax.data.examples import Examples
from mtl_jax.data.tokens.spans import in_characters
from mtl_jax.evaluation.calibration import confidences
from mtl_jax.inference.inputs import Input
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions, named
from mtl_jax.tasks import Task

Answer = dict[str, Any]


def answers(
    task: Task,
    inputs: Sequence[Input],
    examples: Examples,
    predictions: Predictions,
    top_k: int | None,
    confidence: bool,
) -> Iterator[Answer]:
    """Yields one task's answer to each input, one at a time, since a dict of 10,000 classes takes a megabyte.

    `examples` and `predictions` are those of the `inputs`. `top_k` and `confidence` are as in
    `Model.predict`.
    """
    kind = kind_of(task)
    if top_k and predictions.probabilities is not None:
        predictions = predictions._replace(listed=_most_probable(predictions.probabilities, top_k))
    confidence_of = confidences(task, examples, predictions) if confidence else None
    ranked = kind.calibrated(task, predictions) if confidence and top_k and not task.word_level else None
    for at, (item, answer) in enumerate(zip(inputs, kind.answers(task, examples, predictions), strict=True)):
        if isinstance(item, str) and (spans := kind.spans(task, answer)) is not None:
            located = in_characters(item, spans)
            answer["spans"] = [span._asdict() | {"text": item[span.start : span.end]} for span in located]
        if top_k and isinstance(listed := answer.get("probabilities"), dict) and len(listed) > top_k:
            # A user's kind need not heed `listed`.
            answer["probabilities"] = dict(collections.Counter(listed).most_common(top_k))
        if confidence:
            answer["confidence"] = None if confidence_of is None else float(f"{confidence_of[at]:.6g}")
        if ranked is not None and predictions.listed is not None:
            answer["confidences"] = named(task, ranked[at], predictions.listed[at], digits=6)
        yield answer


def _most_probable(probabilities: np.ndarray, count: int) -> np.ndarray:
    """Returns the `count` likeliest classes [N, count], from probabilities [N, classes].

    In a tie the first class wins, as it does for the answer itself.
    """
    if count == 1:
        return probabilities.argmax(1)[:, None]
    return np.argsort(-probabilities, kind="stable")[:, :count].copy()
