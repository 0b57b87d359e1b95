"""What a trained model knows of each task."""

import dataclasses
from typing import Literal

Kind = Literal["classification", "regression", "tagging", "parsing"]
WORD_KINDS = ("tagging", "parsing")


@dataclasses.dataclass(frozen=True)
class Task:
    name: str
    kind: Kind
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

    @property
    def metric(self) -> str:
        return self.metrics[0]

    @property
    def word_level(self) -> bool:
        return self.kind in WORD_KINDS

    @property
    def auxiliary(self) -> bool:
        return self.level > 0
