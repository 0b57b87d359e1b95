"""Chooses the texts whose labels would teach a model most: uncertain ones, with common new words."""

import heapq
from collections.abc import Sequence

import numpy as np

from mtl_jax.data.examples import Examples
from mtl_jax.evaluation.calibration import confidences
from mtl_jax.evaluation.familiarity import term_hashes
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.tasks import Task

_AGAIN = 0.2  # What is left of a term's value each time that a labelled text has it.
_FREQUENCY = 0.75  # The power to which the number of other texts with a term is raised.
_LEAST = 0.1  # The value of a text whose terms all have labels.


def uncertainty(task: Task, examples: Examples, predictions: Predictions) -> np.ndarray:
    """Returns how unsure one task is of each example [examples], from 0 to 1."""
    kind = kind_of(task)
    if (classes := kind.calibrated(task, predictions)) is not None and predictions.predicted.ndim == 1:
        # A ratio, since among many classes a model that has few rows gives all small probabilities.
        second, first = np.partition(classes, -2, axis=1)[:, -2:].T
        return second / first
    if (confidence := confidences(task, examples, predictions)) is None:
        return np.full(len(examples), 0.5)
    mistakes = -np.log(np.maximum(confidence, 1e-30))  # About the number to be expected.
    return mistakes / (mistakes + 2)


def covering(
    texts: Sequence[Sequence[str]], doubts: np.ndarray, labelled: Sequence[np.ndarray], count: int
) -> list[int]:
    """Returns the indices of `count` texts, each time the one whose doubt times its terms' value is largest.

    Doubt alone picks odd texts, which teach a tagger less than random ones. So a term, which is a word or two
    in a row, is worth more the more other texts have it, and less once it has labels.

    Args:
        texts: The candidates' words.
        doubts: Their `uncertainty` [texts].
        labelled: Each task's `DevStatistics.terms`, which count the terms of its training texts.
        count: How many to choose.
    """
    by_text = [sorted(term_hashes(words)) for words in texts]
    hashes, numbers, counts = np.unique(np.concatenate(by_text), return_inverse=True, return_counts=True)
    terms = np.split(numbers, np.cumsum(list(map(len, by_text)))[:-1])
    known = np.mean([table[hashes.astype(np.int64) % len(table)] for table in labelled], 0) if labelled else 0
    values = (counts - 1) ** _FREQUENCY * _AGAIN**known

    def worth(index: int) -> float:
        return (doubts[index] + 1e-9) * (values[terms[index]].sum() + _LEAST)

    # A text's worth only falls, so one that is still first after its update is the best.
    queue, chosen = sorted((-worth(index), index) for index in range(len(texts))), list[int]()
    while queue and len(chosen) < count:
        index = heapq.heappop(queue)[1]
        if queue and worth(index) < -queue[0][0]:
            heapq.heappush(queue, (-worth(index), index))
        else:
            chosen.append(index)
            values[terms[index]] *= _AGAIN
    return chosen
