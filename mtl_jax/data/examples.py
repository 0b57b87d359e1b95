"""Labelled text as read, before tokenising."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import TYPE_CHECKING, Any

from mtl_jax.data.identity import text_keys
from mtl_jax.data.spilled import take

if TYPE_CHECKING:
    import numpy as np


@dataclasses.dataclass(frozen=True)
class Examples:
    """Parallel columns with one entry per example.

    kind             texts        labels
    classification   str          str
    multilabel       str          tuple[str, ...], which may be empty
    regression       str          float
    tagging          list[str]    list[str], one per word
    parsing          list[str]    list[str] of relations, with `heads`
    """

    texts: Sequence[Any]
    labels: Sequence[Any] | None = None  # None where the labels are hidden.
    seconds: Sequence[str] | None = None  # The second text of each pair.
    heads: Sequence[Sequence[int]] | None = None  # Each word's head, from 1; 0 is the root.

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def columns(self) -> dict[str, Sequence[Any]]:
        """The columns that are present, by field name."""
        return {name: column for name, column in vars(self).items() if column is not None}

    def take(self, indices: Iterable[int]) -> "Examples":
        """Returns the examples at these indices, in that order."""
        rows = indices if isinstance(indices, Sized) else list(indices)
        return Examples(**{name: take(column, rows) for name, column in self.columns.items()})


def concatenate(parts: Sequence[Examples]) -> Examples:
    """Returns the rows of all parts, end to end. The parts must have the same columns."""
    names = parts[0].columns
    return Examples(**{name: [cell for part in parts for cell in getattr(part, name)] for name in names})


def role_of(split: str) -> str:
    """Returns `train`, `dev` or `test` for a split such as `test_mismatched`."""
    return next((role for role in ("train", "dev") if split.startswith(role)), "test")


def all_texts(splits: Iterable[Examples]) -> Iterator[str]:
    """Yields every text: both of a pair, and a tagged sentence as one string."""
    for examples in splits:
        yield from (text if isinstance(text, str) else " ".join(text) for text in examples.texts)
        yield from examples.seconds or ()


@dataclasses.dataclass(frozen=True)
class TaskData:
    """One task's labelled splits: `train`, `dev`, `test`, and any more such as `test_mismatched`."""

    kind: str
    splits: dict[str, Examples]
    metrics: tuple[str, ...] = ()  # A public set's official metrics, the deciding one first.
    text_columns: tuple[str, ...] = ()
    label_column: str | None = None
    source: str | None = None  # Its key in `config.tasks`, where one entry gave several tasks.
    left_out: dict[str, int] = dataclasses.field(default_factory=dict)  # Rows that would leak, by split.

    @functools.cached_property
    def keys(self) -> dict[str, "np.ndarray"]:
        """The `text_keys` of each split."""
        return {split: text_keys(examples) for split, examples in self.splits.items()}

    @property
    def pair(self) -> bool:
        """Whether each example is a pair of texts."""
        return self.splits["train"].seconds is not None
