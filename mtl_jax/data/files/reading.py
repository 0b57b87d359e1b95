"""A file as read: its texts, and each of its label columns."""

import array
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mtl_jax.data.examples import Examples
from mtl_jax.data.files.notes import Notes, listing
from mtl_jax.data.identity import text_keys
from mtl_jax.data.spilled import take
from mtl_jax.kinds import KINDS

if TYPE_CHECKING:
    import numpy as np

WORD_KINDS = ("tagging", "parsing")
# Those whose labels the readers know.
READ_KINDS = ("classification", "regression", "multilabel", "span", "ranking", *WORD_KINDS)


def read_as(kind: str) -> str | None:
    """Returns the built-in kind whose labels `kind` reads, or None if it parses cells itself."""
    return kind if kind in READ_KINDS else KINDS[kind]().reads_as


def relabel(labels: Sequence[Any], kind: str, new: Mapping[str, str]) -> list[Any]:
    """Returns the labels, with each class that is a key of `new` replaced."""

    def replaced(label: Any) -> Any:
        if isinstance(label, str):
            return new.get(label, label)
        renamed = [new.get(name, name) for name in label]
        return tuple(sorted(set(renamed))) if read_as(kind) == "multilabel" else renamed

    return [None if label is None else replaced(label) for label in labels]


@dataclasses.dataclass
class Target:
    """One label column of a file, which gives one task."""

    column: str
    kind: str
    labels: Sequence[Any]  # One per row, and None where the row has none.
    position: int = 0  # Among the columns that were asked for or expected, of which a file may lack some.
    metrics: tuple[str, ...] = ()  # A public set's official ones.
    names: Sequence[str] = ()  # The classes by the numbers that the file has for them, if it names them.


@dataclasses.dataclass
class Reading:
    """A file's texts and label columns, with one entry for each row in every sequence."""

    notes: Notes
    text_columns: tuple[str, ...]
    texts: Sequence[Any]
    targets: list[Target]
    seconds: Sequence[str] | None = None
    heads: Sequence[Sequence[int]] | None = None
    words: Sequence[Sequence[str]] | None = None  # For the tagging columns, where `texts` are strings.
    splits: Sequence[str] | None = None  # Each row's, where a column names it.
    lines: Sequence[int] | None = None  # Where each row begins, in `notes.unit`. A public set has none.

    @functools.cached_property
    def keys(self) -> "np.ndarray":
        return text_keys(Examples(self.texts, seconds=self.seconds))

    def examples(self, target: Target | None, rows: Iterable[int] | None = None) -> Examples:
        """Returns the examples among `rows`, by default all, that have a label in `target`."""
        labels = target.labels if target else None
        tagged = target and self.words is not None and read_as(target.kind) in WORD_KINDS
        whole = Examples(self.words or () if tagged else self.texts, labels, self.seconds, self.heads)
        if labels is not None and None in labels:
            every = range(len(whole)) if rows is None else rows
            rows = array.array("q", (row for row in every if labels[row] is not None))
        return whole if rows is None else whole.take(rows)

    def take(self, rows: Sequence[int]) -> "Reading":
        """Returns the reading of only these rows."""

        def part(column: Any) -> Any:
            return None if column is None else take(column, rows)

        targets = [dataclasses.replace(target, labels=part(target.labels)) for target in self.targets]
        others = map(part, (self.seconds, self.heads, self.words, self.splits, self.lines))
        return Reading(self.notes, self.text_columns, part(self.texts), targets, *others)

    def summary(self) -> str:
        """Returns what was decided about the file, in one line."""
        decided = self.notes.decisions
        form = [decided.get("format"), decided.get("encoding")]
        if "sheet" in decided:
            form.append(f"sheet {decided['sheet']!r}")
        if decided.get("rows_path", "@") != "@":
            form.append(f"rows under {decided['rows_path']!r}")
        if decided.get("separator") not in (None, "\t", ","):
            form.append(f"separator {decided['separator']!r}")
        for key, yes, no in (("quoting", "quoted", "quotes are text"), ("header", "header", "no header")):
            if key in decided:
                form.append(yes if decided[key] else no)
        if "label_separator" in decided:
            form.append(f"labels joined by {decided['label_separator']!r}")
        if decided.get("decimal") == "comma":
            form.append("decimal commas")
        parts = [
            f"{len(self.texts):,} rows ({', '.join(filter(None, form))})",
            f"text {listing(self.text_columns)}",
        ]
        parts += [f"label {target.column!r} ({target.kind})" for target in self.targets] or ["no labels"]
        if "split" in decided:
            parts.append(f"splits from {decided['split']!r}")
        if "unused_columns" in decided:
            parts.append(f"not used as labels: {listing(decided['unused_columns'])}")
        return f"{self.notes.path}: {'; '.join(parts)}"
