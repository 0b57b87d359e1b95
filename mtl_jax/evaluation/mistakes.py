"""A model's wrong answers, with their texts."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from mtl_jax.data.examples import Examples
from mtl_jax.evaluation.calibration import confidences, wholly_right
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.tasks import Task

_MISTAKES_KEPT, _CHARACTERS_KEPT, _WORDS_KEPT = 10, 600, 50


def mistakes(task: Task, examples: Examples, outcome: Outcome) -> Iterator[dict[str, Any]]:
    """Yields the `texts`, `gold`, `predicted` and `confidence` of each wrong answer, the worst first.

    For a tagger, `gold` has the spans that it missed, and `predicted` those that it made up.
    """
    kind, labels = kind_of(task), outcome.labels.tolist()
    badness = kind.badness(outcome.gold, outcome.predicted, outcome.confidence)
    badness = ~wholly_right(task, outcome) * 1.0 if badness is None else badness
    for row in np.argsort(-badness, kind="stable")[: np.count_nonzero(badness)].tolist():
        text = examples.texts[row]
        if outcome.offsets is None:
            gold, predicted = (kind.shown(labels, side[row]) for side in (outcome.gold, outcome.predicted))
        else:
            words = slice(*outcome.offsets[row : row + 2])
            whole = dataclasses.replace(task, labels=tuple(labels))
            right, given = (
                shown_spans(whole, text, side[words]) for side in (outcome.gold, outcome.predicted)
            )
            if right == given:  # Other tags for the same spans.
                continue
            text, gold, predicted = " ".join(text), _difference(right, given), _difference(given, right)
        yield {
            "texts": [text, examples.seconds[row]] if examples.seconds else [text],
            "gold": gold,
            "predicted": predicted,
            "confidence": None if outcome.confidence is None else float(outcome.confidence[row]),
        }


def worst_mistakes(
    task: Task, examples: Examples, predictions: Predictions, outcome: Outcome
) -> list[dict[str, Any]]:
    """Returns the few mistakes that a report shows, with their texts shortened."""
    if task.word_level:
        return list(itertools.islice(_span_mistakes(task, examples, predictions, outcome), _MISTAKES_KEPT))
    if kind_of(task).badness(outcome.gold, outcome.predicted, outcome.confidence) is None:
        return []
    worst = itertools.islice(mistakes(task, examples, outcome), _MISTAKES_KEPT)
    return [mistake | {"texts": list(map(_shortened, mistake["texts"]))} for mistake in worst]


def _span_mistakes(
    task: Task, examples: Examples, predictions: Predictions, outcome: Outcome
) -> Iterator[dict[str, Any]]:
    """Yields the `words` around each text's first mistake, with the right and the predicted spans in them.

    The most confident come first. A span is its first word, the word after its last, and its type.
    """
    kind, confidence = kind_of(task), confidences(task, examples, predictions)
    if confidence is None or outcome.offsets is None or outcome.gold.ndim > 1:
        return
    wrong = np.flatnonzero(~wholly_right(task, outcome))
    for row in wrong[np.argsort(-confidence[wrong], kind="stable")].tolist():
        words = slice(*outcome.offsets[row : row + 2])
        right, given = (
            set(kind.spans(task, {"tags": outcome.labels[side[words]].tolist()}) or ())
            for side in (outcome.gold, outcome.predicted)
        )
        if right == given:
            continue
        begin = max(min(right ^ given)[0] - _WORDS_KEPT // 2, 0)
        end = begin + _WORDS_KEPT
        shown = (
            [
                [max(first, begin) - begin, min(after, end) - begin, name]
                for first, after, name in sorted(spans)
                if first < end and after > begin
            ]
            for spans in (right, given)
        )
        spans = dict(zip(("gold", "predicted"), shown, strict=True))
        yield {
            "words": list(map(_shortened, examples.texts[row][begin:end])),
            **spans,
            "confidence": float(confidence[row]),
        }


def _shortened(text: str) -> str:
    return text if len(text) <= _CHARACTERS_KEPT else text[:_CHARACTERS_KEPT] + "…"


def shown_spans(task: Task, words: list[str], answers: np.ndarray) -> dict[tuple[int, int, str], str]:
    """Returns each span of one sentence as it is shown. A kind without spans has one for each word."""
    kind = kind_of(task)
    spans = kind.spans(task, next(kind.answers(task, Examples([words]), Predictions(answers))))
    if spans is None:
        spans = []
        for at, word in enumerate(words):
            answer = next(kind.answers(task, Examples([[word]]), Predictions(answers[[at]])))
            spans.append((at, at + 1, str(kind.value(answer))))
    return {(start, end, label): f"{' '.join(words[start:end])} ({label})" for start, end, label in spans}


def _difference(spans: dict[Any, str], others: dict[Any, str]) -> str:
    return "; ".join(shown for span, shown in spans.items() if span not in others)
