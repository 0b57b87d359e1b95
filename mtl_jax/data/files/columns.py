"""Which columns hold the texts and which the labels."""

import dataclasses
import random
import re
from collections.abc import Sequence

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import names
from mtl_jax.data.files.notes import Notes, listing, option
from mtl_jax.data.files.numbers import MISSING, bare_number
from mtl_jax.errors import UserError, suggest

# Scripts without spaces count about a word for every two characters.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{1,2}|(?<!\S)\S*?[^\W\d_][^\s\u3040-\u9fff]*")
_DATE_OR_LINK = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{2,4}$|https?://\S+$")


@dataclasses.dataclass(frozen=True)
class Expected:
    """What the training file was like. Unlike settings, it gives way where another file differs."""

    text_columns: tuple[str, ...]
    pair: bool
    labels: tuple[tuple[str | None, str], ...]  # Each task's column and kind.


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

    @property
    def recurring(self) -> bool:
        return self.distinct <= 0.5 * self.count

    @property
    def text_named(self) -> bool:
        short = self.words < 2 and (self.recurring or self.numeric)
        return names.names_text(self.name) and (not short or names.name_key(self.name) == "text")

    @property
    def prose(self) -> bool:
        named_otherwise = names.names_label(self.name) or names.names_metadata(self.name)
        varied = not self.recurring or (self.words >= 3 and self.distinct > 20)
        return self.words >= 2 and varied and not (named_otherwise or names.names_identifier(self.name))

    @property
    def label_shaped(self) -> bool:
        if names.names_label(self.name):
            return True
        if not self.count or self.dates or names.names_identifier(self.name) or self.prose or self.text_named:
            return False
        if self.numeric:
            return not self.whole or self.distinct < self.count or self.count < 3
        return self.distinct <= 0.8 * self.count or self.count <= 10


def profile(index: int, name: str, rows: Sequence[Sequence[str]]) -> Profile:
    cells = [row[index] for row in rows if index < len(row) and row[index]]
    sample = random.Random(0).sample(cells, 1000) if len(cells) > 1000 else cells
    sample = [short for cell in sample if (short := cell[:200].strip())]
    present = [cell for cell in sample if cell.casefold() not in MISSING]
    numbers = [number for cell in present if (number := bare_number(cell))]
    count = max(len(sample), 1)
    return Profile(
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
    )


def require(columns: list[str], wanted: str, key: str, notes: Notes) -> int:
    index = names.find_column(columns, wanted)
    if index is None:
        numbered = all(name.isdigit() for name in columns)
        hint = (
            f"It has no header and {len(columns)} numbered columns." if numbered else suggest(wanted, columns)
        )
        raise UserError(f"{notes.path} has no column {wanted!r} for {key}. {hint}")
    return index


def choose_texts(
    columns: list[Profile], named: bool, settings: TaskConfig, expected: Expected | None, notes: Notes
) -> list[int]:
    all_names = [column.name for column in columns]
    chosen = [
        require(all_names, n, option("text"), notes) for n in names.wanted_columns(settings.text, all_names)
    ]
    labels = {names.find_column(all_names, name) for name in names.wanted_columns(settings.label, all_names)}
    free = [column for column in columns if column.index not in labels]
    if not chosen and expected:
        found = [_find_expected(columns, name, named) for name in expected.text_columns]
        chosen = [column.index for column in found if column and (named or column.prose)]
        if len(chosen) != 1 + expected.pair:
            chosen = [column.index for column in free if not (column.numeric and len(free) > 1)]
            chosen = chosen if len(chosen) == len(free) == 1 + expected.pair else []
    chosen = chosen or [column.index for column in _guess_texts(free, notes)]
    if len(chosen) > 2 or (expected and len(chosen) != 1 + expected.pair):
        needs = ("one text", "a pair of texts")[expected.pair] if expected else "one or two texts"
        raise UserError(
            f"{notes.path}: the task takes {needs}, but the text seems to be in "
            f"{listing([all_names[index] for index in chosen])}. Of the columns {listing(all_names)}, "
            f"name each text with {option('text')}."
        )
    return chosen


def _find_expected(columns: list[Profile], name: str | None, named: bool) -> Profile | None:
    """A number carries over only to another file without a header."""
    if name is None or (named and name.isdigit() and all(column.name != name for column in columns)):
        return None
    index = names.find_column([column.name for column in columns], name)
    return None if index is None else columns[index]


def _guess_texts(columns: list[Profile], notes: Notes) -> list[Profile]:
    likely = [column for column in columns if column.prose or column.text_named]
    likely = [column for column in likely if column.count] or likely
    wordy = [
        c for c in columns if c.words >= 2 and not (names.names_label(c.name) or names.names_metadata(c.name))
    ]
    if pair := _named_pair(likely) or _named_pair(wordy):
        return pair
    if not likely and len(wordy) == 2 < len(columns):  # A few texts, each many times.
        return wordy
    titled = [column for column in likely if column.text_named]
    plain = [column for column in titled if names.name_key(column.name) == "text"]
    likely = plain or titled or likely
    if len(likely) > 1:  # Leave out remarks on a few rows, and names or long labels beside real texts.
        longest = max(column.words for column in likely)
        full = [c for c in likely if c.filled > 0.5 and (c.words >= 3 or 2.5 * c.words > longest)]
        likely = full or likely
    if len(likely) == 2 == len(columns) and min(c.distinct - c.count for c in likely) < 0 and not titled:
        few, many = sorted(likely, key=lambda column: column.distinct)
        likely = [many] if few.distinct <= 10 and few.length < many.length else likely
    if likely:
        return likely
    rest = [c for c in columns if c.count and not c.numeric and not names.names_identifier(c.name)]
    rest = [column for column in rest if not names.names_label(column.name)] or columns[: len(columns) == 1]
    if not rest:
        raise UserError(
            f"{notes.path}: none of the columns {listing([c.name for c in columns])} looks like text. "
            f"Name one with {option('text')}."
        )
    return [max(rest, key=lambda column: (not column.recurring, column.length))]


def _named_pair(columns: list[Profile]) -> list[Profile]:
    by_key = {names.name_key(column.name): column for column in columns}
    by_place = {place: column for column in columns if (place := names.pair_place(column.name))}
    pairs = [[first, by_place[s, 1]] for (s, at), first in by_place.items() if not at and (s, 1) in by_place]
    pairs += [
        [by_key[first], by_key[second]] for first, second in names.PAIRS if {first, second} <= {*by_key}
    ]
    return max(pairs, key=lambda pair: pair[0].text_named, default=[])


def choose_labels(
    columns: list[Profile],
    texts: list[int],
    named: bool,
    settings: TaskConfig,
    expected: Expected | None,
    notes: Notes,
) -> list[int | None]:
    """The label columns. With `expected`, one for each of its tasks, or None where the file lacks it."""
    all_names = [column.name for column in columns]
    if wanted := names.wanted_columns(settings.label, all_names):
        chosen = list(dict.fromkeys(require(all_names, name, option("label"), notes) for name in wanted))
        if both := set(chosen) & set(texts):
            raise UserError(f"{notes.path}: column {all_names[both.pop()]!r} cannot be both text and label.")
        return list(chosen)
    free = [column for column in columns if column.index not in texts]
    if expected is None:
        guess = _guess_labels(free, named, notes)
        if not guess and len(free) == 1 and free[0].numeric and not names.names_identifier(free[0].name):
            guess = free if free[0].index > max(texts) else []  # Numbers before the text count the rows.
        return [column.index for column in guess]
    found = [_find_expected(columns, name, named) for name, _ in expected.labels]
    same_layout = named or expected.text_columns == tuple(all_names[index] for index in texts)
    found = [column if column in free and same_layout else None for column in found]
    if found == [None]:
        # Under another name, only `label` is surely the same thing: `topic` is not `sentiment`.
        trained = expected.labels[0][0] or "1"
        anonymous = not named or trained.isdigit() or names.name_key(trained) in names.THE_LABEL
        guess = _guess_labels(free, named, notes)
        guess = [column for column in guess if names.name_key(column.name) in names.THE_LABEL] or guess
        if len(guess) == 1 and (anonymous or names.name_key(guess[0].name) in names.THE_LABEL):
            return [guess[0].index]
    return [column.index if column else None for column in found]


def _guess_labels(columns: list[Profile], named: bool, notes: Notes) -> list[Profile]:
    shaped = [column for column in columns if column.count and column.label_shaped]
    likely = [
        column
        for column in shaped
        if not names.names_metadata(column.name)
        and (
            names.names_label(column.name)
            or (column.distinct > 1 and not (column.numeric and column.whole and column.distinct > 20))
        )
    ]
    if not named and len(likely) > 1:
        raise UserError(
            f"{notes.path} has no header, and columns {', '.join(column.name for column in likely)} could "
            f"each be the label. Give its number, or several, with {option('label')}."
        )
    sure = [column for key in names.THE_LABEL for column in likely if names.name_key(column.name) == key][:1]
    if sure:  # Beside `label` others count only if named like labels. Beside `gold_label` they are its votes.
        gold = names.name_key(sure[0].name) == "goldlabel"
        likely = sure + [c for c in likely if c not in sure and names.names_label(c.name) and not gold]
    chosen = likely or (shaped if len(shaped) == 1 else [])
    if unused := [column.name for column in shaped if column not in chosen and column.distinct > 1]:
        notes.decisions["unused_columns"] = unused
    return chosen
