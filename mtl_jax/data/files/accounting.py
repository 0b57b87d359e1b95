"""The check that a reading accounts for the whole table.

It asks what is left over or absurd, and stops with the option for each plausible reading. It questions only
what was guessed: a column that the user named is taken as meant.
"""

import collections
import dataclasses
import re
from collections.abc import Sequence

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import names, paths
from mtl_jax.data.files.columns import named_pair, numbered_alike
from mtl_jax.data.files.label_sets import JOINED_COLUMNS
from mtl_jax.data.files.labels import label_key
from mtl_jax.data.files.lists import parse_nested
from mtl_jax.data.files.notes import Choice, Notes, ask, listing, option
from mtl_jax.data.files.profiles import Profile, profile

NO_SPANS = "empty"  # The mark for `missing` that makes an empty list of spans no label.
_ENOUGH_ROWS = 20  # For a count of different values to mean something.
_SAMPLE = 300


@dataclasses.dataclass
class Accounts:
    """A table with its chosen texts and tasks, which is checked for anything left over or absurd."""

    rows: Sequence[Sequence[str]]
    lines: Sequence[int]
    columns: list[Profile]
    texts: list[Profile]
    tasks: list[list[Profile]]  # Each task's column or columns.
    named: bool  # Whether the table has a header.
    settings: TaskConfig
    notes: Notes

    def check(self) -> None:
        """Raises a `UserError` at the first doubt about the columns."""
        if not self.named and self.settings.header is None:
            self._header_among_examples()
        self.nested_fields()
        if not self.settings.text:
            self._absurd_text()
            self._unused_prose()
        if not self.settings.label:
            self._doubtful_labels()

    @property
    def labels(self) -> list[Profile]:
        return [column for task in self.tasks for column in task]

    @property
    def unused(self) -> list[Profile]:
        used = {column.index for column in (*self.texts, *self.labels)}
        return [column for column in self.columns if column.index not in used and column.count]

    def _stop(self, doubt: str, readings: dict[str, Choice]) -> None:
        def cells(row: Sequence[str], columns: list[Profile]) -> str:
            named = [f"{c.name}: {row[c.index][:60]!r}" for c in columns[:6] if c.index < len(row)]
            return ", ".join(named) or "no label"

        shown = [
            f"{self.notes.unit} {line}: {cells(row, self.texts or self.columns)} -> {cells(row, self.labels)}"
            for line, row in zip(self.lines[:3], self.rows, strict=False)
        ]
        raise ask(self.notes, doubt, readings, shown)

    def _cells(self, column: Profile, count: int | None = None) -> list[str]:
        return [row[column.index] if column.index < len(row) else "" for row in self.rows[:count]]

    def _header_among_examples(self) -> None:
        def is_name(column: Profile) -> bool:
            first, *others = map(label_key, self._cells(column, 5000))
            counts = collections.Counter(others)
            return (
                first not in counts and 1 not in counts.values() and bool(re.fullmatch(r"\w[\w ?]*", first))
            )

        classes = [column for column in self.labels if not column.numeric]
        if len(self.rows) >= _ENOUGH_ROWS and classes and all(map(is_name, classes)):
            self._stop(
                "the first row may be a header, since no other row has its label.",
                {"a header": {"header": True}, "an example": {"header": False}},
            )

    def _rows_within(self, path: str) -> dict[str, Choice]:
        """Returns the reading whose rows are the items at a path within each row, if the file allows one."""
        if "rows_path" not in self.notes.decisions:
            return {}
        above = self.notes.decisions["rows_path"].removeprefix("@").removesuffix("[]")
        return {f"a row for each item of {path.removesuffix('[]')!r}": {"rows": f"{above}[].{path}"}}

    def _path_to(self, column: Profile) -> str:
        return ".".join(map(paths.step, column.name.split(".", 1)))

    def nested_fields(self) -> None:
        """Stops on classes that are JSON, and on unused objects that hold texts or labels."""
        settings, known = self.settings, [self._name(task) for task in self.tasks if not task[0].nested]
        suspects = [] if settings.kind and settings.label else [c for c in self.labels if c.nested]
        if not (settings.label or any(column.declared for column in self.columns)):
            suspects += [c for c in self.unused if c.nested and not (known and names.names_metadata(c.name))]
        if not settings.text:
            suspects = [column for column in self.texts if column.nested] + suspects
        has_text = bool(settings.text) or any(column.prose or column.text_named for column in self.texts)
        for column in suspects:
            texts, labels = self._fields_within(column, has_text)
            readings: dict[str, Choice] = {}
            for path in (path for path in texts if "[]" in path and not settings.text):
                readings |= self._rows_within(path[: path.rindex("[]") + 2])
            text: Choice = {}
            for path in [] if has_text else reversed(texts):
                text = {"text": f"join(' ', {path})" if "[]" in path else path}
                readings[f"the text in {path!r}"] = text
            if has_text or text:
                readings |= {f"the labels in {path!r}": {**text, "label": [*known, path]} for path in labels}
            if readings and known and has_text:
                readings[f"leaving {column.name!r} out"] = {"label": known}
            if readings:
                self._stop(
                    f"column {column.name!r} holds objects that are no texts, classes or spans.", readings
                )

    def _fields_within(self, column: Profile, has_text: bool) -> tuple[list[str], list[str]]:
        """Returns the paths to a few fields of the column's objects that may be texts, and labels."""
        cells = collections.defaultdict(list)
        for cell in self._cells(column, _SAMPLE):
            for path, value in paths.leaves(parse_nested(cell), self._path_to(column)):
                cells[path].append([str(value)])
        fields = {
            p: profile(0, re.sub(r"\[\d*]", "", p).rpartition(".")[2], cells[p]) for p in list(cells)[:50]
        }
        texts = [path for path, field in fields.items() if field.prose or (field.text_named and not has_text)]
        labels = [
            path
            for path, field in fields.items()
            if field.label_named or (field.label_shaped and not field.numeric and field.distinct > 1)
        ]
        return texts[:2], (labels or (list(fields) if column in self.labels else []))[:4]

    def _absurd_text(self) -> None:
        text = self.texts[0]
        if text.phrases and not any(column.tags(text) for column in self.labels):
            readings = self._rows_within(f"{self._path_to(text)}[]") | {"joining them": {"text": text.name}}
            wordy = [c.name for c in self.columns if c.words >= 2 and not (c.lists or c.label_named)]
            readings |= {f"the text in {name!r}": {"text": name} for name in wordy[:3]}
            self._stop(f"each row has several texts in {text.name!r}.", readings)
        few = text.distinct <= 10 and len(self.rows) >= max(_ENOUGH_ROWS, 4 * text.distinct)
        if not few or text.lists or self.texts[1:]:
            return
        varied = [c for c in self.columns if c.distinct > 2 * text.distinct and c.words >= 1 and not c.nested]
        varied = [c for c in varied if not (names.names_identifier(c.name) or c.dates or c.label_named)]
        if varied or not (text.text_named or text.words >= 2):
            self._stop(
                f"column {text.name!r} would be the text, and has only {text.distinct} different values.",
                {f"the text in {c.name!r}": {"text": c.name} for c in [*varied[:4], text]},
            )

    def _unused_prose(self) -> None:
        prose = [c for c in self.unused if c.prose and c.words >= 3 and not c.lists]
        if not prose:
            return
        settled = self.texts[0].declared_text or any(column.text_named for column in named_pair(self.texts))
        rivals = [] if settled else [c for c in prose if c.filled > 0.5 and not self._repeats_text(c)]
        if rivals:
            text, chosen = self.texts[0].name, [column.name for column in self.texts]
            readings: dict[str, Choice] = {f"only {listing(chosen)}": {"text": chosen}}
            readings |= {f"only {c.name!r}": {"text": c.name} for c in (*self.texts, *rivals[:3])}
            for column in rivals[:3]:
                if not any(label.tags(self.texts[0]) for label in self.labels):
                    readings[f"a pair with {column.name!r}"] = {"text": [text, column.name]}
            self._stop(
                f"the prose in {listing([column.name for column in rivals])} would not be used.", readings
            )
        self.notes.decisions["unused_texts"] = [column.name for column in prose]
        self.notes.remarks.append(
            f"the prose in {listing([c.name for c in prose])} is not used. "
            f"To change that, give {option('text')}."
        )

    def _repeats_text(self, column: Profile) -> bool:
        """Returns whether the column has the text's own words, as a cleaned or parsed copy has."""
        shared = total = 0.0
        for cells in zip(self._cells(column, _SAMPLE), self._cells(self.texts[0], _SAMPLE), strict=True):
            words, text = (set(re.findall(r"\w+", cell.casefold())) for cell in cells)
            shared, total = shared + len(words & text), total + max(min(len(words), len(text)), len(text) / 3)
        return shared >= 0.7 * total

    def _name(self, task: list[Profile]) -> str:
        return JOINED_COLUMNS.join(column.name for column in task)

    def _doubtful_labels(self) -> None:
        singles = [task[0] for task in self.tasks if len(task) == 1]
        for group in numbered_alike([c for c in singles if not (c.numeric or c.binary or c.declared)]):
            others = [self._name(task) for task in self.tasks if task[0] not in group]
            self._stop(
                f"columns {listing([column.name for column in group])} have the same classes.",
                {
                    "one task of them": {"label": [*others, self._name(group)]},
                    "a task each": {"label": [*others, *(column.name for column in group)]},
                },
            )
        rivals = len(self.tasks) > 1 or any(
            c.label_shaped and c.distinct > 1 and self.named for c in self.unused
        )
        doubtful = [c for c in singles if self._is_no_label(c) or (rivals and not self._shows_label(c))]
        if doubtful:
            every = [self._name(task) for task in self.tasks]
            sure = [self._name(task) for task in self.tasks if task[0] not in doubtful]
            spare = [column.name for column in self.unused if column.label_shaped and column.distinct > 1]
            alone = [[name] for name in (*(column.name for column in doubtful), *spare)[:8]]
            self._stop(
                f"it is not clear whether {listing([column.name for column in doubtful])} should be learnt.",
                {
                    f"learning {listing(labels)}": {"label": labels}
                    for labels in (sure, *alone, every)
                    if labels
                },
            )

    def _shows_label(self, column: Profile) -> bool:
        """Returns whether its name or its values are evidence that the column is a label."""
        if column.label_named or names.names_judgement(column.name) or column.tags(self.texts[0]):
            return True
        if not self.named:
            return False
        flags = sum(other.binary for other in self.labels)
        return column.name.casefold() in column.values or (column.binary and flags > 1)

    def _is_no_label(self, column: Profile) -> bool:
        """Returns whether nearly each row would be a class of its own, or a score that looks like an id."""
        unique = column.count >= _ENOUGH_ROWS and column.distinct > 0.8 * column.count
        if not unique or self.settings.kind or column.lists:
            return False
        if column.numeric:
            return column.whole and not column.label_named
        return column.words > 4 or not (column.joined or column.label_named)

    def check_unopened(self) -> None:
        """Stops where doccano's rows without spans may be texts that nobody opened: it exports both alike."""
        ids = any(column.name == "id" for column in self.columns)
        if self.settings.missing is not None or self.notes.decisions.get("format") != "doccano" or not ids:
            return
        for column in (column for column in self.labels if column.spans):
            empty = [cell == "[]" for cell in self._cells(column)]
            tail = empty[::-1].index(False)
            rate = (sum(empty) - tail + 1) / (len(empty) - tail + 2)
            most = self.notes.decisions.get("exported") and sum(empty) > max(len(empty) / 2, 10)
            if most or (tail >= 5 and rate**tail < 1e-4):
                self._stop(
                    f"{sum(empty):,} of {len(empty):,} texts have no spans, the last {tail:,} among them.",
                    {
                        "texts that nobody opened": {"missing": NO_SPANS},
                        "texts without entities": {"missing": ""},
                    },
                )
