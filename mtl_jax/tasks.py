"""The description of a task that a model is built from and saved with."""

import dataclasses
from typing import Any

from mtl_jax.kinds import kind_of


@dataclasses.dataclass(frozen=True)
class Task:
    """A task's name, kind and labels, with all else that training and decoding need to know of it.

    A model needs only the first four fields:

    >>> Task("slots", "tagging", labels=("O", "B", "I")).word_level
    True
    """

    name: str
    kind: str  # A name in `mtl_jax.kinds`.
    pair: bool = False
    labels: tuple[str, ...] = ()  # Classes, tags or relations of the training rows, in output order.
    metrics: tuple[str, ...] = ()  # All that are reported. The first picks the best checkpoint.
    positive: str | None = None  # The class that binary F1 is about.
    weight: float = 1.0
    class_weights: tuple[float, ...] = ()  # One per label, or none.
    # Of the training targets, for regression.
    mean: float = 0.0
    std: float = 1.0
    low: float = 0.0
    high: float = 0.0
    level: int = 0  # An auxiliary task's shared layer, from 1. Main tasks have 0.
    text_columns: tuple[str, ...] = ()  # As in the training file, to find them in files to predict.
    label_column: str | None = None
    options: tuple[tuple[str, Any], ...] = ()  # Its kind's config keys, and a tagger's `head`.
    thresholds: tuple[float, ...] = ()  # For each label of a multi-label task. Without any, all are 0.5.
    as_words: bool = False  # Whether it reads its texts as a tagger does, to share a pass with one.
    descriptions: tuple[tuple[str, str], ...] = ()  # Labels, each with the text that the user gave for it.
    usual_words: int | None = None  # A tagger reads a longer text sentence by sentence.
    rate: float | None = None  # Its share of the steps.
    shared_head: str | None = None  # The parameter that is its head, if other tasks have the same.
    # If a checkpoint's head started it: the activation of the layer before the last, or `linear` for none.
    pretrained_head: str | None = None
    # A task whose class determines this one's, and the pairs of its classes with this one's.
    follows: tuple[str, tuple[tuple[str, str], ...]] | None = None
    temperature: float | None = None  # Of its confidence, fitted on dev once training has ended.
    statistics: str | None = dataclasses.field(default=None, repr=False)  # Packed `DevStatistics`, likewise.

    @property
    def metric(self) -> str:
        """The metric that picks the best checkpoint."""
        return self.metrics[0]

    @property
    def word_level(self) -> bool:
        """Whether it labels each word, and not the whole text."""
        return kind_of(self).word_level

    @property
    def pools(self) -> bool:
        """Whether its head reads one vector for a whole text, however many windows that has."""
        return not (self.word_level or kind_of(self).reads_tokens)

    @property
    def cased(self) -> bool:
        """Whether its tokens' marks say which words are capitalised."""
        return self.word_level or self.as_words

    @property
    def auxiliary(self) -> bool:
        return self.level > 0

    def uncalibrated(self) -> "Task":
        """Returns the task without the temperature and the statistics of one trained model."""
        return dataclasses.replace(self, temperature=None, statistics=None)


def task_from_json(fields: dict[str, Any]) -> Task:
    """Returns the task whose fields JSON holds, with tuples in the place of its lists."""
    return Task(**{name: _frozen(value) for name, value in fields.items()})


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
