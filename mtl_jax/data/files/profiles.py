"""What a column of a table is like."""

import dataclasses
import random
import re
from collections import Counter
from collections.abc import Sequence

from mtl_jax.data.files import names
from mtl_jax.data.files.labels import label_key
from mtl_jax.data.files.lists import SPAN_TAG, as_span, parse_list, parse_nested
from mtl_jax.data.files.numbers import BINARY, MISSING, bare_number
from mtl_jax.data.files.records import ListCell, cell_text
from mtl_jax.data.files.table import Table
from mtl_jax.data.spilled import collect

# Scripts without spaces count about a word for every two characters.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{1,2}|(?<!\S)\S*?[^\W\d_][^\s\u3040-\u9fff]*")
_DATE_OR_LINK = re.compile(
    r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{2,4}$|https?://\S+$"
    r"|(?:(?:[A-Z][a-z]{2,8}|\d[\d/.-]*),? +){1,4}\d\d?:\d\d(?::\d\d)?(?: [A-Z\d+-]+){0,3}$"
)


@dataclasses.dataclass(frozen=True)
class Profile:
    """A column, as judged from a sample of its filled cells."""

    index: int
    name: str
    count: int
    distinct: int
    filled: float
    words: float
    length: float
    numeric: bool
    whole: bool
    dates: bool
    binary: bool  # Mostly 0 and 1, or the like.
    joined: bool  # Some cell has a character that may join labels.
    sizes: tuple[int, ...]  # Items, or words between spaces, in each of the first rows.
    values: frozenset[str]  # Those of the sample, in lower case.
    lists: bool = False
    spans: bool = False  # Its lists hold character spans.
    bio: bool = False  # They hold BIO tags.
    nested: bool = False  # It holds other objects.
    phrases: bool = False  # Its lists hold whole texts, and not words.
    declared: bool = False  # A label by its layout.
    declared_text: bool = False
    class_names: tuple[str, ...] = ()  # By their numbers, where the file gives them.

    @property
    def label_named(self) -> bool:
        return (
            names.names_label(self.name) or self.declared or self.spans or self.bio or bool(self.class_names)
        )

    def sizes_match(self, text: "Profile") -> bool:
        """Returns whether its cells have an item for each word of `text`."""
        pairs = [(size, words) for size, words in zip(self.sizes, text.sizes, strict=True) if size]
        alike = sum(size == words for size, words in pairs)
        if text.phrases and 2 * sum(size > 1 for size, _ in pairs) <= len(pairs):
            return False  # Lists of one phrase and of one label match by chance.
        if self.lists and text.lists:
            return 2 * alike > len(pairs)
        return alike >= 0.9 * len(pairs) and max(self.sizes, default=0) > (2 if self.lists else 1)

    def tags(self, text: "Profile") -> bool:
        """Returns whether it labels the words of `text`, and not the whole."""
        return self.spans or self.bio or (self.lists and not self.nested and self.sizes_match(text))

    @property
    def recurring(self) -> bool:
        return self.distinct <= 0.5 * self.count

    @property
    def text_named(self) -> bool:
        short = self.words < 2 and (self.recurring or self.numeric)
        named = names.names_text(self.name) and not (self.nested or self.declared)
        return named and (not short or self.lists or names.name_key(self.name) == "text")

    @property
    def prose(self) -> bool:
        named_otherwise = self.label_named or self.dates or names.names_metadata(self.name)
        passages = self.words >= 20 and self.distinct > 1  # Too long for classes, however often each recurs.
        varied = not self.recurring or (self.words >= 3 and self.distinct > 20) or passages
        return self.words >= 2 and varied and not (named_otherwise or names.names_identifier(self.name))

    @property
    def label_shaped(self) -> bool:
        if self.label_named:
            return True
        if self.nested:
            return False
        if not self.count or self.dates or names.names_identifier(self.name) or self.prose or self.text_named:
            return False
        if self.numeric:
            return not self.whole or self.distinct < self.count or self.count < 3
        return self.distinct <= 0.8 * self.count or self.count <= 10


def profile(index: int, name: str, rows: Sequence[Sequence[str]]) -> Profile:
    """Returns what the column at `index` of the rows is like."""
    cells = collect(row[index] for row in rows if index < len(row) and row[index])
    sample = [short for cell in _sample(cells) if (short := cell[:200].strip())]
    present = [cell for cell in sample if cell.casefold() not in MISSING]
    numbers = [number for cell in present if (number := bare_number(cell))]
    flags = sum(
        n for cell, n in Counter(present).items() if len(cell) < 30 and label_key(cell) in {*BINARY, "-1"}
    )
    count = max(len(sample), 1)
    column = Profile(
        index,
        name,
        count=len(sample),
        distinct=len({cell.casefold() for cell in sample}),
        filled=len(cells) / max(len(rows), 1) if sample else 0,
        words=sum(len(_WORD.findall(cell)) for cell in sample) / count,
        length=sum(map(len, sample)) / count,
        numeric=len(numbers) > 0.75 * len(present),
        whole=not any(re.search("[.,][0-9]*[1-9]", number) for number in numbers),
        dates=sum(bool(_DATE_OR_LINK.match(cell)) for cell in sample) > 0.9 * count,
        binary=flags > 0.75 * len(present),
        joined=any(re.search("[|;,#+]", cell) for cell in set(present)),
        sizes=tuple(_size(row[index]) if index < len(row) else 0 for row in rows[:200]),
        values=frozenset(cell.casefold() for cell in present),
    )
    if cells and all(isinstance(parse_nested(cell), dict) for cell in cells[:20]):
        return dataclasses.replace(column, nested=True, words=0)
    return _of_lists(column, cells) if any(isinstance(cell, ListCell) for cell in cells[:1000]) else column


def _sample(cells: Sequence[str]) -> Sequence[str]:
    if len(cells) <= 1000:
        return cells
    chosen = random.Random(0).sample(range(len(cells)), 1000)
    by_row = {row: cells[row] for row in sorted(chosen)}  # In order, since they may lie on the disk.
    return [by_row[row] for row in chosen]


def _of_lists(column: Profile, cells: Sequence[str]) -> Profile:
    """Returns the profile of a column of lists, as judged by their items."""
    sample = _sample(cells)
    items = [
        item for cell in sample for item in (parse_list(cell) or () if isinstance(cell, ListCell) else [cell])
    ]
    spans, distinct = any(map(as_span, items)), set(map(cell_text, items))
    nested = not spans and any(isinstance(item, list | dict | tuple) for item in items)
    bio = "O" in distinct and all(map(SPAN_TAG.fullmatch, distinct)) and len(items) > len(sample)
    recurring = len(distinct) <= 0.3 * len(items) and not names.names_text(column.name)
    words = 0 if spans or nested or bio or recurring else len(items) / len(sample)
    column = dataclasses.replace(column, count=len(items), distinct=len(distinct), words=words, numeric=False)
    phrases = bool(words) and sum(len(_WORD.findall(item[:200])) > 2 for item in distinct) > len(distinct) / 2
    return dataclasses.replace(column, lists=True, spans=spans, nested=nested, bio=bio, phrases=phrases)


def _size(cell: str) -> int:
    return len(parse_list(cell) or () if isinstance(cell, ListCell) else cell.split())


def profile_table(
    table: Table, rows: Sequence[Sequence[str]]
) -> tuple[list[Profile], Sequence[Sequence[str]]]:
    """Returns what each column is like, and the rows that have exactly one cell for each."""
    width, regular, aligned = len(table.names), rows, rows
    if set(map(len, rows)) != {width}:
        regular = collect(row for row in rows if len(row) == width)
        # In a sheet or a JSON file, short rows still have their cells in the right places.
        aligned = regular if table.separator else collect(row for row in rows if len(row) <= width)
    columns = [
        dataclasses.replace(
            profile(index, name, aligned or rows),
            declared=name in table.labels,
            declared_text=name == table.text,
            class_names=table.class_names.get(name, ()),
        )
        for index, name in enumerate(table.names)
    ]
    return columns, regular
