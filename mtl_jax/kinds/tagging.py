"""One tag for each word, by a softmax at its first token."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mtl_jax.kinds.base import Arrays, Kind, Predictions

if TYPE_CHECKING:
    from mtl_jax.data.batches import Batch
    from mtl_jax.data.examples import Examples
    from mtl_jax.tasks import Task

# Begin, inside, middle, end, last, single and unit: the letters of IOB1, IOB2, BIOES, BMES and BILOU.
SPAN_TAG = re.compile(r"([BIMELSU])(?:[-_](.+))?", re.IGNORECASE)


class Tagging(Kind):
    word_level = True
    reads_as = "tagging"
    pads = True

    def classes(self, labels: Iterable[Any]) -> Iterable[str]:
        return itertools.chain.from_iterable(labels)

    def strata(self, labels: Sequence[Any]) -> np.ndarray:
        return np.array([-1 if tags is None else 0 for tags in labels])

    def predict(self, outputs: Any, batch: "Batch") -> Arrays:
        return {"tags": outputs.argmax(-1)}

    def decode(self, task: "Task", arrays: Arrays) -> Predictions:
        return Predictions(arrays["tags"])

    def answers(self, task: "Task", examples: "Examples", found: Predictions) -> Iterator[dict[str, Any]]:
        remaining = iter(found.predicted.tolist())
        for words in examples.texts:
            yield {"words": words, **self.of_sentence(task, list(itertools.islice(remaining, len(words))))}

    def of_sentence(self, task: "Task", predicted: list[Any]) -> dict[str, Any]:
        return {"tags": [task.labels[tag] for tag in predicted]}

    def metrics(self, labels: Sequence[str]) -> tuple[str, ...]:
        inside = [label for label in labels if label.upper() != "O"]
        spans = all(map(SPAN_TAG.fullmatch, inside)) and any(label[0] in "BIbi" for label in inside)
        return (*["span_f1"] * spans, "word_accuracy")
