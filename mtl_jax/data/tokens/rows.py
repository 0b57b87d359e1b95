"""Holds examples as rows of token ids, end to end."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

MAX_STEP_TOKENS = 8192  # Of one text in a training step. Each step takes other windows of a longer one.


class SoftTargets(NamedTuple):
    """A teacher's answers for N rows, with the weights of the two losses."""

    targets: np.ndarray  # [N, K]: see `Kind.teacher_targets`. Columns that the task lacks are 0.
    weights: np.ndarray  # [N]: of the loss against the teacher.
    label_weights: np.ndarray  # [N]: of the loss against the labels.
    temperature: float


@dataclasses.dataclass(frozen=True)
class Rows:
    """N rows of tokens, end to end. A row is an example, or a part of a long tagged sentence.

    A row has one window, or several if its text is long. A window has S sequences: two for a pair whose
    texts are read apart, and otherwise one.
    """

    tokens: np.ndarray  # [tokens]
    marks: np.ndarray  # [tokens]
    lengths: np.ndarray  # [windows, S]
    too_long: int = 0  # How many examples were cut or split.
    targets: dict[str, np.ndarray] | None = None  # See `Kind.row_targets`.
    starts: np.ndarray | None = None  # [tokens], for word-level tasks: whether the token begins a word.
    rows_per_example: np.ndarray | None = None  # [examples], for word-level tasks.
    soft_targets: SoftTargets | None = None
    window_length: int | None = None  # What a window is padded to, if a batch may hold several in a row.
    windows_per_row: np.ndarray | None = None  # [N]. None stands for one each.
    notes: dict[str, np.ndarray] | None = None  # See `Kind.rows_of`.

    def __len__(self) -> int:
        return len(self.window_counts)

    @functools.cached_property
    def window_counts(self) -> np.ndarray:
        """The number of windows in each row, [N]."""
        return np.ones(len(self.lengths), np.int64) if self.windows_per_row is None else self.windows_per_row

    @functools.cached_property
    def first_windows(self) -> np.ndarray:
        """The index of each row's first window, [N]."""
        return np.cumsum(self.window_counts) - self.window_counts

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        """The index of each sequence's first token, [windows, S]."""
        return np.cumsum(self.lengths).reshape(self.lengths.shape) - self.lengths

    @functools.cached_property
    def token_counts(self) -> np.ndarray:
        """The number of tokens in each row, [N]."""
        return np.add.reduceat(self.lengths.sum(1), self.first_windows).astype(np.int32)

    @functools.cached_property
    def longest(self) -> np.ndarray:
        """The padded length that each row needs in training, [N].

        A row of several windows gets room for 4, 16, 64 and so on, since each length is compiled.
        """
        lengths = self.lengths[self.first_windows].max(1)
        if not self.window_length:
            return lengths
        room = 4 ** np.ceil(np.log2(self.window_counts) / 2).astype(np.int64)
        room = np.minimum(room, max(2, MAX_STEP_TOKENS // self.window_length))
        return np.where(self.window_counts > 1, room * self.window_length, lengths).astype(np.int32)

    def at_starts(self, values: np.ndarray) -> np.ndarray:
        """Returns values [words, ...] as [tokens, ...]: each at its word's first token, and 0 elsewhere."""
        spread = np.zeros((len(self.tokens), *values.shape[1:]), values.dtype)
        spread[self.starts] = values
        return spread
