"""From a table's chosen columns to its texts and tasks, each of the kind that its cells show."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import label_sets, tagged
from mtl_jax.data.files.columns import Expected
from mtl_jax.data.files.labels import holds_classes, label_key, read_labels
from mtl_jax.data.files.lists import list_items
from mtl_jax.data.files.missing import missing_marks
from mtl_jax.data.files.names import wanted_columns
from mtl_jax.data.files.notes import Notes, listing, option
from mtl_jax.data.files.profiles import Profile
from mtl_jax.data.files.reading import READ_KINDS, WORD_KINDS, Reading, Target, relabel
from mtl_jax.errors import UserError

EMPTY_TEXT = "an empty text was kept"


@dataclasses.dataclass
class TargetReader:
    rows: Sequence[Sequence[str]]
    lines: Sequence[int]
    texts: list[Profile]
    settings: TaskConfig
    expected: Expected | None
    notes: Notes
    words: list[list[str]] | None = None  # Of each row, once a column has needed them.
    from_spans: bool = False

    def cells(self, column: Profile) -> list[str]:
        cells = (row[column.index] for row in self.rows)
        return [cell if column.lists and cell.strip() else cell.strip() for cell in cells]

    def read(self, chosen: dict[int, list[Profile]]) -> Reading:
        """`chosen` has each task's column, or its columns of 0 and 1, by the task's position."""
        texts = [self._texts(column) for column in self.texts]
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
            kept = [at for at, own in enumerate(words) if own and all(t.labels[at] for t in targets)]
            if not targets:
                for at in sorted(set(range(len(words))) - set(kept)):
                    self.notes.skip(self.lines[at], tagged.MISFIT)
            targets = [dataclasses.replace(t, labels=[t.labels[at] for at in kept]) for t in targets]
            return Reading(self.notes, names, [words[at] for at in kept], targets)
        return Reading(
            self.notes, names, texts[0], targets, texts[1] if texts[1:] else None, words=self.words
        )

    def _texts(self, column: Profile) -> list[str]:
        cells = self.cells(column)
        if column.lists:
            return [" ".join(items) if (items := list_items(cell)) is not None else cell for cell in cells]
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
                    own if (own := list_items(cell)) is not None else cell.split() for cell in cells
                ]
        if spans != self.from_spans:
            raise UserError(
                f"{self.notes.path} has both spans and tags. Choose either with {option('label')}."
            )
        return self.words

    def _note_gaps(self, texts: list[list[str]], targets: list[Target]) -> None:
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
        if len(columns) > 1:
            flags = label_sets.read_flags(
                {own.name: self.cells(own) for own in columns}, self.lines, self.notes
            )
            name = label_sets.JOINED_COLUMNS.join(own.name for own in columns)
            return Target(name, "multilabel", flags, position)
        column, expected = columns[0], self.expected
        kind, known = self.settings.kind, expected.classes_of(position) if expected else ()
        if expected and position < len(expected.labels):
            kind = expected.labels[position][1]
        names = column.class_names if kind != "regression" and self.settings.label_names is not False else ()
        if kind and kind not in READ_KINDS:
            labels = read_labels(self.cells(column), self.lines, column.name, kind, None, self.notes)[1]
            return Target(column.name, kind, labels, position)
        if kind in WORD_KINDS or column.tags(self.texts[0]):
            kind, labels = "tagging", self._tags(column, kind)
        elif column.lists:
            kind, labels = self._lists(column, kind)
        else:
            kind, labels = self._single(
                column, kind or ("classification" if names else None), known, bool(names)
            )
        if names:
            labels = relabel(labels, kind, {str(number): name for number, name in enumerate(names)})
        return Target(column.name, kind, labels, position, names=names)

    def _tags(self, column: Profile, kind: str | None) -> tagged.Tags:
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
        if len(self.texts) > 1 or (spans and text.lists):
            raise UserError(
                f"{path}: column {column.name!r} labels parts of one text, which is not "
                f"{listing([own.name for own in self.texts])}. Name it with {option('text')}."
            )
        words, cells = self._words(spans), self.cells(column)
        if spans:
            raw = [row[text.index] for row in self.rows]
            return tagged.read_spans(cells, raw, self.lines, column.name, self.notes)
        return tagged.read_tags(cells, words, self.lines, column.name, self.notes)

    def _lists(self, column: Profile, kind: str | None) -> tuple[str, list[Any]]:
        rows = label_sets.read_lists(self.cells(column))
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
            raise UserError(
                f"{place} has one label or none in each row. If the {sizes[0]:,} rows with none were passed "
                f"over, say classification, and if no label applies to them, multilabel, "
                f"with {option('kind')}."
            )
        cells = [row[0] if row else "" for row in rows]
        return read_labels(cells, self.lines, column.name, kind, self.settings.decimal, self.notes)

    def _single(
        self, column: Profile, kind: str | None, known: Sequence[str], named: bool
    ) -> tuple[str, list[Any]]:
        settings, notes, cells = self.settings, self.notes, self.cells(column)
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
            marks = missing_marks(counts, column.name, known, notes)
        else:  # Exports of public sets put -1 in place of every score of a test file.
            marks = (
                set(counts) if len(cells) > 1 and all(label_key(cell) == "-1" for cell in counts) else set()
            )
        if kind == "multilabel":
            rows = [None if cell in marks else cell for cell in cells]
            for line in (line for line, cell in zip(self.lines, cells, strict=True) if counts and not cell):
                notes.keep(line, f"an empty {column.name!r} was taken to say that no label applies")
            return kind, label_sets.read_joined(
                rows, settings.label_separator, set(known), column.name, notes
            )
        cells = ["" if cell in marks else cell for cell in cells] if marks else cells
        return read_labels(cells, self.lines, column.name, kind, settings.decimal, notes)
