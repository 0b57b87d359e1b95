"""From a table's chosen columns to its texts and tasks, each of the kind that its cells show."""

import collections
import dataclasses
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import label_sets, tagged
from mtl_jax.data.files.accounting import NO_SPANS
from mtl_jax.data.files.annotators import settle, votes_cell
from mtl_jax.data.files.columns import Expected, lists_labels
from mtl_jax.data.files.labels import holds_classes, label_key, parse_labels, read_labels
from mtl_jax.data.files.lists import list_items
from mtl_jax.data.files.missing import missing_marks
from mtl_jax.data.files.names import ANNOTATORS, SCORES, name_words, wanted_columns
from mtl_jax.data.files.notes import Notes, ask, listing, option
from mtl_jax.data.files.profiles import Profile, profile
from mtl_jax.data.files.reading import READ_KINDS, WORD_KINDS, Reading, Target, relabel
from mtl_jax.data.spilled import collect_texts
from mtl_jax.errors import UserError

EMPTY_TEXT = "an empty text was kept"


def _stripped(cells: Iterable[str], column: Profile) -> Iterator[str]:
    """Yields the cells without white space at their ends. Stripping a list would make it a plain text."""
    return (cell if column.lists and cell.strip() else cell.strip() for cell in cells)


def _once(cell: str) -> str:
    """Returns the one copy of a label's text, which millions of rows may have."""
    return sys.intern(cell) if type(cell) is str else cell


@dataclasses.dataclass
class TargetReader:
    """Turns the chosen columns of a table's rows into a `Reading`."""

    rows: Sequence[Sequence[str]]
    lines: Sequence[int]
    texts: list[Profile]
    settings: TaskConfig
    expected: Expected | None
    notes: Notes
    words: list[list[str]] | None = None  # Of each row, once a column has needed them.
    from_spans: bool = False
    among_flags: bool = False  # Whether several tasks are columns of 0 and 1.

    def cells(self, column: Profile) -> Iterator[str]:
        return _stripped((row[column.index] for row in self.rows), column)

    def _label_cells(self, columns: list[Profile], name: str, kind: str | None) -> tuple[list[str], Profile]:
        """Returns each row's one label cell, and what those are like.

        Annotators' answers may be in a column each, or in a list that is named for them.
        """
        first = dataclasses.replace(columns[0], name=name)
        cells = [
            votes_cell(row[c.index] for c in columns) if columns[1:] else _once(row[first.index])
            for row in self.rows
        ]
        voters = {word.removesuffix("s") for word in name_words(name)} & (ANNOTATORS - {"annotation", "ann"})
        plain_lists = first.lists and not (first.nested or first.tags(self.texts[0]))
        if voters and plain_lists and kind != "multilabel":
            cells = [votes_cell(list_items(cell) or [cell]) for cell in cells]
            first = profile(0, name, [[cell] for cell in cells])
        scale = not first.whole or bool(set(name_words(name)) & SCORES)
        how = "items" if first.spans or (first.lists and not first.tags(self.texts[0])) else "whole"
        if not first.lists and (kind == "regression" or (kind is None and first.numeric and scale)):
            how = "mean"
        cells = list(map(_once, _stripped(settle(cells, self.lines, name, how, self.notes), first)))
        if NO_SPANS in wanted_columns(self.settings.missing, []):
            cells = ["" if cell == "[]" else cell for cell in cells]
        return cells, first

    def read(self, chosen: dict[int, list[Profile]], splits: Sequence[str] | None) -> Reading:
        """Returns the reading. `chosen` has each task's column or columns, by the task's position."""
        texts = [self._texts(column) for column in self.texts]
        self.among_flags = sum(columns[0].binary for columns in chosen.values()) > 1
        targets = []
        for position, columns in chosen.items():
            target = self._target(columns, position)
            if any(label not in (None, ()) for label in target.labels):
                targets.append(target)
            else:
                self.notes.remarks.append(f"column {target.column!r} holds no labels.")
        self._note_gaps(texts, targets)
        names = tuple(column.name for column in self.texts)
        if self.texts[0].lists and len(texts) == 1 and all(target.kind in WORD_KINDS for target in targets):
            words = self._words()
            kept = [
                at for at, sentence in enumerate(words) if sentence and all(t.labels[at] for t in targets)
            ]
            if not targets:
                for at in sorted(set(range(len(words))) - set(kept)):
                    self.notes.skip(self.lines[at], tagged.MISFIT)
            return Reading(self.notes, names, words, targets, splits=splits, lines=self.lines).take(kept)
        seconds = texts[1] if texts[1:] else None
        return Reading(self.notes, names, texts[0], targets, seconds, None, self.words, splits, self.lines)

    def _texts(self, column: Profile) -> Sequence[str]:
        if column.lists:
            return [
                " ".join(items) if (items := list_items(cell)) is not None else cell
                for cell in self.cells(column)
            ]
        cells = collect_texts(self.cells(column))
        if len(cells) > 1 and not any(cells):
            raise UserError(
                f"{self.notes.path}: column {column.name!r} is empty. Name the text with {option('text')}."
            )
        return cells

    def _words(self, spans: bool = False) -> list[list[str]]:
        if self.words is None:
            cells, self.from_spans = self.cells(self.texts[0]), spans
            if spans:
                from mtl_jax.data.tokens.words import split_words

                self.words = [split_words(row[self.texts[0].index]) for row in self.rows]
            else:
                self.words = [
                    items if (items := list_items(cell)) is not None else cell.split() for cell in cells
                ]
        if spans != self.from_spans:
            raise UserError(
                f"{self.notes.path} has both spans and tags. Choose either with {option('label')}."
            )
        return self.words

    def _note_gaps(self, texts: list[Sequence[str]], targets: list[Target]) -> None:
        if not any(None in target.labels for target in targets) and all(map(all, texts)):
            return
        reported = {line for lines in self.notes.skipped.values() for line in lines}
        for at, line in enumerate(self.lines):
            if targets and all(target.labels[at] is None for target in targets):
                if line not in reported:
                    self.notes.skip(line, "no label")
            elif not all(column[at] for column in texts):
                self.notes.keep(line, EMPTY_TEXT)

    def _target(self, columns: list[Profile], position: int) -> Target:
        expected = self.expected
        name = label_sets.JOINED_COLUMNS.join(c.name for c in columns)
        kind, known = self.settings.kind, expected.classes_of(position) if expected else ()
        if expected and position < len(expected.labels):
            kind = expected.labels[position][1]
        if columns[1:] and (kind == "multilabel" or (kind is None and lists_labels(self.rows, columns))):
            by_name = {c.name: self._label_cells([c], c.name, "classification")[0] for c in columns}
            if any(c.binary for c in columns):
                sets = label_sets.read_flags(by_name, self.lines, self.notes)
                return Target(name, "multilabel", sets, position)
            rows = [[*filter(None, row)] or None for row in zip(*by_name.values(), strict=True)]
            return Target(name, "multilabel", label_sets.as_sets(rows, name, self.notes), position)
        cells, column = self._label_cells(columns, name, kind)
        names = column.class_names if kind != "regression" and self.settings.label_names is not False else ()
        if kind and kind not in READ_KINDS:
            return Target(name, kind, parse_labels(cells, self.lines, name, kind, self.notes), position)
        if kind in WORD_KINDS or column.tags(self.texts[0]):
            kind, labels = "tagging", self._tags(cells, column, kind)
        elif column.lists:
            kind, labels = self._lists(cells, column, kind)
        else:
            kind = kind or ("classification" if names else None)
            kind, labels = self._single(cells, column, kind, known, bool(names))
        if names:
            labels = relabel(labels, kind, {str(number): name for number, name in enumerate(names)})
        return Target(column.name, kind, labels, position, names=names)

    def _tags(self, cells: list[str], column: Profile, kind: str | None) -> tagged.Tags:
        path, text = self.notes.path, self.texts[0]
        if kind == "parsing" or not (column.lists or column.sizes_match(text)):
            raise UserError(
                f"{path} is a table with one text per row. {str(kind).capitalize()} needs a CoNLL file, with "
                "a word and its tag on each line and an empty line after each sentence"
                + ("." if kind == "parsing" else ", or a column with a list of tags or of character spans.")
            )
        if kind not in (None, "tagging"):
            raise UserError(
                f"{path}: column {column.name!r} labels words, which does not fit {kind}. "
                f"Choose another with {option('label')}."
            )
        spans = column.spans or (not column.count and not text.lists)
        if len(self.texts) > 1:
            raise UserError(
                f"{path}: column {column.name!r} labels parts of one text, which is not "
                f"{listing([c.name for c in self.texts])}. Name it with {option('text')}."
            )
        words = self._words(spans and not text.lists)
        if spans:
            raw: Sequence[Any] = words if text.lists else [row[text.index] for row in self.rows]
            return tagged.read_spans(cells, raw, self.lines, column.name, self.settings.offsets, self.notes)
        return tagged.read_tags(cells, words, self.lines, column.name, self.notes)

    def _lists(self, cells: list[str], column: Profile, kind: str | None) -> tuple[str, list[Any]]:
        rows = label_sets.read_lists(cells)
        sizes = collections.Counter(min(len(row), 2) for row in rows if row is not None)
        place = f"{self.notes.path}: column {column.name!r}"
        if column.nested or (sizes[2] and kind in ("classification", "regression")):
            needs = "labels or spans" if column.nested else f"one label, as {kind} needs"
            raise UserError(
                f"{place} holds lists that are not {needs}. Choose another column with {option('label')}."
            )
        if kind == "multilabel" or sizes[2]:
            return "multilabel", label_sets.as_sets(rows, column.name, self.notes)
        if kind is None and sizes[0] and sizes[1]:
            raise ask(
                self.notes,
                f"column {column.name!r} has one label in each row, but none in {sizes[0]:,}.",
                {
                    "rows that were passed over": {"kind": "classification"},
                    "rows where none applies": {"kind": "multilabel"},
                },
            )
        cells = [row[0] if row else "" for row in rows]
        return read_labels(cells, self.lines, column.name, kind, self.settings.decimal, self.notes)

    def _single(
        self, cells: list[str], column: Profile, kind: str | None, known: Sequence[str], named: bool
    ) -> tuple[str, list[Any]]:
        """Returns the kind and the labels of a column of plain cells. `named`: it has class names."""
        settings, notes = self.settings, self.notes
        counts = collections.Counter(filter(None, cells))
        joined = kind is None and not settings.decimal and counts
        if joined and (settings.label_separator or label_sets.seems_joined(counts, column.name, notes)):
            kind = "multilabel"
        if settings.missing is not None:
            given = {label_key(mark) for mark in wanted_columns(settings.missing, [])}
            marks = {cell for cell in counts if label_key(cell) in given}
        elif named:  # Hugging Face's own mark.
            marks = {"-1"}
        elif holds_classes(counts, kind):
            marks = missing_marks(counts, column.name, known, self.among_flags, notes)
        else:  # Exports of public sets put -1 in place of every score of a test file.
            hidden = len(cells) > 1 and all(label_key(cell) == "-1" for cell in counts)
            marks = set(counts) if hidden else set()
        if kind == "multilabel":
            rows = [None if cell in marks else cell for cell in cells]
            for line in (line for line, cell in zip(self.lines, cells, strict=True) if counts and not cell):
                notes.keep(line, f"an empty {column.name!r} was taken to say that no label applies")
            return kind, label_sets.read_joined(
                rows, settings.label_separator, set(known), column.name, notes
            )
        cells = ["" if cell in marks else cell for cell in cells] if marks else cells
        return read_labels(cells, self.lines, column.name, kind, settings.decimal, notes)
