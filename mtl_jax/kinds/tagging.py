"""One tag for each word, by a softmax at its first token."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mtl_jax.kinds.base import Arrays, Kind, Picture, Predictions, Tally
from mtl_jax.kinds.tags import WordSpan, marks_spans, split_tag, word_spans
from mtl_jax.kinds.temperature import yes_or_no

if TYPE_CHECKING:
    from mtl_jax.data.batches import Batch
    from mtl_jax.data.examples import Examples
    from mtl_jax.tasks import Task

NO_SPAN = "(no span)"  # In a confusion matrix.


class Tagging(Kind):
    """Gives each word a tag."""

    word_level = True
    reads_as = "tagging"
    pads = True

    def classes(self, labels: Iterable[Any]) -> Iterable[str]:
        return itertools.chain.from_iterable(labels)

    def strata(self, labels: Sequence[Any]) -> np.ndarray:
        return np.array([-1 if tags is None else 0 for tags in labels])

    def predict(self, outputs: Any, batch: "Batch") -> Arrays:
        import jax

        return {"tags": outputs.argmax(-1), "confidence": jax.nn.softmax(outputs).max(-1)}

    def in_units(self, task: "Task", arrays: Arrays) -> Arrays:
        return {name: array for name, array in arrays.items() if name != "confidence"}

    def decode(self, task: "Task", arrays: Arrays) -> Predictions:
        return Predictions(arrays["tags"], confidence=arrays.get("confidence"))

    def confidence(self, task: "Task", predictions: Predictions) -> np.ndarray | None:
        return None if predictions.confidence is None else yes_or_no(predictions.confidence, task.temperature)

    def answers(
        self, task: "Task", examples: "Examples", predictions: Predictions
    ) -> Iterator[dict[str, Any]]:
        remaining = iter(predictions.predicted.tolist())
        for words in examples.texts:
            yield {"words": words, **self.of_sentence(task, list(itertools.islice(remaining, len(words))))}

    def of_sentence(self, task: "Task", predicted: list[Any]) -> dict[str, Any]:
        """Returns one sentence's entries in its answer."""
        return {"tags": [task.labels[tag] for tag in predicted]}

    def value(self, answer: dict[str, Any]) -> Any:
        """Returns the spans of a raw text, or the tags of the words that were given."""
        return answer.get("spans", answer.get("tags", super().value(answer)))

    def spans(self, task: "Task", answer: dict[str, Any]) -> list[WordSpan] | None:
        """Returns the spans that the tags mark. Tags without `B-` and `O` give a span for each word."""
        if marks_spans(task.labels) or "O" in task.labels:
            return word_spans(answer["tags"])
        return [(at, at + 1, tag) for at, tag in enumerate(answer["tags"])]

    def span_probabilities(self, task: "Task", spans: list[WordSpan], confidence: np.ndarray) -> np.ndarray:
        """Counts the word after a span too, whose tag says that the span ends."""
        beyond = marks_spans(task.labels) or "O" in task.labels
        return np.array([confidence[first : after + beyond].prod() for first, after, _ in spans])

    def judged_parts(
        self,
        task: "Task",
        labels: Sequence[str],
        gold: np.ndarray,
        predictions: Predictions,
        offsets: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray] | None:
        if predictions.confidence is None or offsets is None:
            return None
        names, probabilities, right = np.array(labels), [np.zeros(0)], list[bool]()
        for words in itertools.starmap(slice, itertools.pairwise(offsets)):
            true, said = (
                self.spans(task, {"tags": names[tags[words]].tolist()}) or []
                for tags in (gold, predictions.predicted)
            )
            probabilities.append(self.span_probabilities(task, said, predictions.confidence[words]))
            right += map(set(true).__contains__, said)
        return np.concatenate(probabilities), np.array(right, bool)

    def metrics(self, labels: Sequence[str]) -> tuple[str, ...]:
        return ("span_f1", "word_accuracy") if marks_spans(labels) else ("word_accuracy",)

    def tally(
        self, labels: Sequence[str], gold: np.ndarray, predicted: np.ndarray, offsets: np.ndarray | None
    ) -> Tally | None:
        if offsets is None or not marks_spans(labels):
            return None
        true, said = (set(_entities(labels, tags, offsets).items()) for tags in (gold, predicted))
        types = _entity_types(labels)
        counts = (Counter(label for _, label in spans) for spans in (true, said, true & said))
        return Tally("entity", types, *(np.array([count[name] for name in types]) for count in counts))

    def picture(
        self, labels: Sequence[str], gold: np.ndarray, predicted: np.ndarray, offsets: np.ndarray | None
    ) -> Picture | None:
        """Pairs the spans that cover the same words. Any other span is paired with none."""
        if offsets is None or not marks_spans(labels):
            return super().picture(labels, gold, predicted, offsets)
        sides, types = [_entities(labels, tags, offsets) for tags in (gold, predicted)], _entity_types(labels)
        numbers, places = {name: number for number, name in enumerate(types)}, sides[0] | sides[1]
        true, said = (
            np.array([numbers[side[place]] if place in side else len(types) for place in places], int)
            for side in sides
        )
        return Picture(true, said, [*types, NO_SPAN])

    def linear_model(self, strength: float) -> Any:
        from mtl_jax.kinds.linear_models import Softmax

        return Softmax(strength)

    def linear_predictions(self, task: "Task", scores: np.ndarray, examples: "Examples") -> Predictions:
        tags, probabilities, *_ = super().linear_predictions(task, scores, examples)
        assert probabilities is not None
        return Predictions(tags, confidence=probabilities.max(1))


def _entities(labels: Sequence[str], tags: np.ndarray, offsets: np.ndarray) -> dict[tuple[int, ...], str]:
    """Returns the type of each span, by its sentence, its first word and the word after its last."""
    sentences = enumerate(np.split(np.array(labels)[tags], offsets[1:-1]))
    return {(row, *span[:2]): span[2] for row, part in sentences for span in word_spans(part.tolist())}


def _entity_types(labels: Sequence[str]) -> list[str]:
    return sorted({label for letter, label in map(split_tag, labels) if letter != "O"})
