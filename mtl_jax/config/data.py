"""Where each task's rows come from, and how they are cut."""

from typing import Literal

from pydantic import Field, PositiveFloat

from mtl_jax.config.section import Section


class TaskConfig(Section):
    path: str | None = None
    """One file, or a folder of train, dev and test files."""
    dataset: str | None = None
    """A public set such as `amazon/books`, `glue/cola` or `tfds:NAME`, or `synthetic/NAME`."""
    text: str | tuple[str, ...] | None = None
    """The text column, or the two of a pair."""
    label: str | tuple[str, ...] | None = None
    """The label column. Several give one task each."""
    kind: Literal["classification", "regression", "tagging"] | None = None
    """Worked out from the labels if not given."""
    metric: str | None = None
    """The metric that picks the best checkpoint."""
    positive: str | None = None
    """The class that binary F1 is about. By default the last in sorted order."""
    weight: float = Field(1.0, ge=0)
    """Multiplies the task's loss."""
    class_weights: Literal["balanced"] | dict[str, PositiveFloat] | None = None
    """A weight per label, or `balanced` for the inverse of each label's frequency."""


class DataConfig(Section):
    max_length: int = Field(256, ge=4)
    """Tokens kept per text, from its head and tail. Tagging cuts longer texts into windows instead."""
    split_seed: int = Field(0, ge=0)
    """Decides the splits that are carved out of the training rows."""
    buckets: int = Field(6, ge=1, le=32)
    """The most padded lengths per task kind. Each is compiled once."""
