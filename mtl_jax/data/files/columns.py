"""Which columns hold the texts and which the labels."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Sequence

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import names
from mtl_jax.data.files.label_sets import JOINED_COLUMNS
from mtl_jax.data.files.notes import Notes, listing, option
from mtl_jax.data.files.profiles import Profile
from mtl_jax.errors import UserError, suggest


@dataclasses.dataclass(frozen=True)
class Expected:
    """What the training file was like. Unlike settings, it gives way where another file differs."""

    text_columns: tuple[str, ...]
    pair: bool
    labels: tuple[tuple[str | None, str], ...]  # Each task's column and kind.
    classes: tuple[tuple[str, ...], ...] = ()  # Each task's, where they are known.

    def classes_of(self, position: int) -> tuple[str, ...]:
        return self.classes[position] if position < len(self.classes) else ()


def require(columns: list[str], wanted: str, key: str, notes: Notes) -> int:
    """Returns the index of the wanted column, or raises an error that names the option `key`."""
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
    """Returns the indices of the one or two text columns: as set, as in training, or as guessed."""
    all_names = [column.name for column in columns]
    chosen = [
        require(all_names, n, option("text"), notes) for n in names.wanted_columns(settings.text, all_names)
    ]
    labels = {names.find_column(all_names, name) for name in names.wanted_columns(settings.label, all_names)}
    free = [column for column in columns if column.index not in labels and not column.declared]
    if not chosen and expected:
        matches = [_find_expected(columns, name, named) for name in expected.text_columns]
        chosen = [column.index for column in matches if column and (named or column.prose)]
        if len(chosen) != 1 + expected.pair:
            chosen = [column.index for column in free if not (column.numeric and len(free) > 1)]
            chosen = chosen if len(chosen) == len(free) == 1 + expected.pair else []
    if not chosen:
        chosen = [column.index for column in _tagged_words(columns, free) or _guess_texts(free, notes)]
    if len(chosen) > 2 or (expected and len(chosen) != 1 + expected.pair):
        needs = ("one text", "a pair of texts")[expected.pair] if expected else "one or two texts"
        raise UserError(
            f"{notes.path}: the task takes {needs}, but the text seems to be in "
            f"{listing([all_names[index] for index in chosen])}. Of the columns {listing(all_names)}, "
            f"name each text with {option('text')}."
        )
    return chosen


def _find(columns: list[Profile], name: str) -> Profile | None:
    index = names.find_column([column.name for column in columns], name)
    return None if index is None else columns[index]


def _find_expected(columns: list[Profile], name: str | None, named: bool) -> Profile | None:
    """Returns a training file's column in this file. A number carries over only if it has no header."""
    if name is None or (named and name.isdigit() and all(column.name != name for column in columns)):
        return None
    return _find(columns, name)


def _tagged_words(columns: list[Profile], free: list[Profile]) -> list[Profile]:
    """Returns the declared text, or a list of words that has tags, even beside the whole sentence."""
    lists = [column for column in free if column.lists and column.text_named]
    tagged = [
        words for words in lists if any(c.tags(words) and not c.spans and c not in lists for c in columns)
    ]
    return [column for column in free if column.declared_text] or tagged[:1]


def _guess_texts(columns: list[Profile], notes: Notes) -> list[Profile]:
    if any(column.text_named and not column.lists for column in columns):
        columns = [column for column in columns if not column.lists]
    likely = [column for column in columns if column.prose or column.text_named]
    likely = [column for column in likely if column.count] or likely
    wordy = [
        c for c in columns if c.words >= 2 and not (c.label_named or c.dates or names.names_metadata(c.name))
    ]
    if pair := named_pair(likely) or named_pair(wordy):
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
    if len(likely) == 2:  # A few short values that recur are codes or classes.
        few, many = sorted(likely, key=lambda column: column.distinct)
        alone = len(columns) == 2 and not titled and few.distinct < few.count
        if few.distinct <= 10 and few.length < many.length and (alone or 3 * few.distinct <= many.distinct):
            likely = [many]
    if likely:
        return likely
    rest = [c for c in columns if c.count and not c.numeric and not names.names_identifier(c.name)]
    rest = [column for column in rest if not names.names_label(column.name)] or columns[: len(columns) == 1]
    if pair := named_pair([column for column in rest if not column.recurring]):  # Such as two words.
        return pair
    if not rest:
        raise UserError(
            f"{notes.path}: none of the columns {listing([c.name for c in columns])} looks like text. "
            f"Name one with {option('text')}."
        )
    return [max(rest, key=lambda column: (not column.recurring, column.length))]


def named_pair(columns: list[Profile]) -> list[Profile]:
    """Returns two columns whose names make a pair, such as `text_a` and `text_b`, or none."""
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
    rows: Sequence[Sequence[str]],
    settings: TaskConfig,
    expected: Expected | None,
    notes: Notes,
) -> dict[int, list[Profile]]:
    """Returns each task's column or columns, by the task's position among those asked for or expected."""
    all_names = [column.name for column in columns]
    free = [column for column in columns if column.index not in texts]
    kinds = [kind for _, kind in expected.labels] if expected else [settings.kind]
    if wanted := names.wanted_columns(settings.label, all_names):
        tasks = [
            _joined(columns, name) or [columns[require(all_names, name, option("label"), notes)]]
            for name in wanted
        ]
        tasks = [task for at, task in enumerate(tasks) if task not in tasks[:at]]
        chosen = [column for task in tasks for column in task]
        if both := [column.name for column in chosen if column.index in texts]:
            raise UserError(f"{notes.path}: column {both[0]!r} cannot be both text and label.")
        if kinds == ["multilabel"] and any(column.binary for column in chosen):
            return {0: chosen}
        return dict(enumerate(tasks))
    if kinds == ["multilabel"] and len(flags := _flag_columns(free, expected)) > 1:
        _note_unused(free, flags, notes)
        return {0: flags}
    if expected:
        singles = _expected_labels(columns, texts, named, expected, notes)
        tasks = [
            _joined(free, name) or ([c] if c else [])
            for (name, _), c in zip(expected.labels, singles, strict=True)
        ]
        return {position: task for position, task in enumerate(tasks) if task}
    groups = [] if any(column.declared for column in free) else _column_groups(free, rows)
    free = [column for column in free if not any(column in group for group in groups)]
    usable = [c for c in free if not (texts[1:] and (c.spans or c.bio))]  # Which of a pair would be tagged?
    _note_unused(free, usable, notes)
    usable = _suited(usable, settings.kind, columns[texts[0]], notes)
    chosen = _guess_labels([c for c in usable if not (groups and names.names_metadata(c.name))], notes, rows)
    lone_number = len(free) == 1 and free[0].numeric and not names.names_identifier(free[0].name)
    if lone_number and not (chosen or groups):
        chosen = free if free[0].index > max(texts) else []  # Numbers before the text count the rows.
    return dict(enumerate([*([column] for column in chosen), *groups]))


def _joined(columns: list[Profile], name: str | None) -> list[Profile]:
    """Returns the columns that a name such as `ann | bob` joins into one task, if all are there."""
    parts = [_find(columns, part) for part in (name or "").split(JOINED_COLUMNS)]
    return [*filter(None, parts)] if len(parts) > 1 and all(parts) else []


def numbered_alike(columns: list[Profile]) -> list[list[Profile]]:
    """Returns each group of columns, such as `Code 1` to `Code 3`, that share a name and most values."""
    groups = collections.defaultdict(list)
    for column in columns:
        stem = re.sub(r"\d+|(?<=[ _])[a-z]$", "#", column.name.casefold())
        if "#" in stem and not (stem == "#" or column.lists or names.names_identifier(column.name)):
            groups[stem].append(column)

    def alike(group: list[Profile]) -> bool:
        fullest = max(group, key=lambda column: column.filled)
        return fullest.label_shaped and all(
            2 * len(c.values & fullest.values) >= len(c.values) for c in group
        )

    return [group for group in groups.values() if len(group) > 1 and alike(group)]


def lists_labels(rows: Iterable[Sequence[str]], group: list[Profile]) -> bool:
    """Returns whether the columns list each row's labels. Unlike annotators, they hardly repeat a value."""
    given = [[cell for c in group if c.index < len(row) and (cell := row[c.index].strip())] for row in rows]
    several = [cells for cells in given if len(cells) > 1]
    return sum(len(set(cells)) < len(cells) for cells in several) < 0.02 * len(several)


def _column_groups(columns: list[Profile], rows: Sequence[Sequence[str]]) -> list[list[Profile]]:
    """Returns the groups of columns that are one task: annotators' answers, or a row's several labels."""
    groups = []
    for group in numbered_alike(columns):
        first = group[0]
        settled = any(c.label_named and c not in group and c.values & first.values for c in columns)
        annotators = set(names.name_words(first.name)) & names.ANNOTATORS
        if not settled and (annotators or (len({c.filled for c in group}) > 1 and lists_labels(rows, group))):
            groups.append(group)
    return groups


def _flag_columns(columns: list[Profile], expected: Expected | None) -> list[Profile]:
    """Returns the columns of 0 and 1 that make one multi-label task, unless another holds its labels."""
    if expected:
        trained = (expected.labels[0][0] or "").split(JOINED_COLUMNS)
        keys = {*map(names.name_key, trained if trained[1:] else expected.classes_of(0))}
        return [c for c in columns if names.name_key(c.name) in keys and (c.binary or not c.count)]
    if any(c.label_named and (c.lists or c.joined) and not c.binary for c in columns):
        return []
    return [c for c in columns if c.binary and not (c.lists or names.names_identifier(c.name))]


def _suited(columns: list[Profile], kind: str | None, text: Profile, notes: Notes) -> list[Profile]:
    """Returns the columns that suit the kind that was asked for, or all if none does."""
    if kind == "tagging":
        suited = [column for column in columns if column.tags(text)]
    elif kind == "multilabel":
        suited = [column for column in columns if (column.lists or column.joined) and not column.tags(text)]
    else:
        suited = [column for column in columns if not (kind and column.tags(text))]
    if not any(column.label_shaped for column in suited):
        return columns
    _note_unused(columns, suited, notes)
    return suited


def _expected_labels(
    columns: list[Profile], texts: list[int], named: bool, expected: Expected, notes: Notes
) -> list[Profile | None]:
    """Returns this file's column for each task of the training file, or None where it has none."""
    free = [column for column in columns if column.index not in texts]
    matches = [_find_expected(columns, name, named) for name, _ in expected.labels]
    same_layout = named or expected.text_columns == tuple(columns[index].name for index in texts)
    matches = [column if column in free and same_layout else None for column in matches]
    if matches == [None]:
        # Under another name, only `label` is surely the same thing: `topic` is not `sentiment`.
        trained, kind = expected.labels[0][0] or "1", expected.labels[0][1]
        anonymous = not named or trained.isdigit() or names.name_key(trained) in names.THE_LABEL
        guess = _guess_labels(_suited(free, kind, columns[texts[0]], notes), notes)
        guess = [column for column in guess if names.name_key(column.name) in names.THE_LABEL] or guess
        if len(guess) == 1:
            # Every tool has its own name for the column of tags.
            tags = kind == "tagging" and guess[0].tags(columns[texts[0]])
            if anonymous or tags or names.name_key(guess[0].name) in names.THE_LABEL:
                return [guess[0]]
    return matches


def _guess_labels(columns: list[Profile], notes: Notes, rows: Sequence[Sequence[str]] = ()) -> list[Profile]:
    shaped = [column for column in columns if column.count and column.label_shaped]
    if any(column.declared for column in columns):
        chosen = sorted((c for c in shaped if c.declared), key=lambda c: not names.names_label(c.name))
        _note_unused(shaped, chosen, notes)
        return chosen
    likely = [
        column
        for column in shaped
        if not names.names_metadata(column.name)
        and (
            column.label_named
            or (column.distinct > 1 and not (column.numeric and column.whole and column.distinct > 20))
        )
    ]
    sure = [column for key in names.THE_LABEL for column in likely if names.name_key(column.name) == key][:1]
    if sure:  # Beside `label` others count only if named like labels. Beside `gold_label` they are its votes.
        gold = "gold" in names.name_key(sure[0].name)
        likely = sure + [c for c in likely if c not in sure and c.label_named and not gold]
    votes = _votes(shaped, columns, rows)
    likely = [c for c in likely if c not in votes and not names.names_prediction(c.name)] or likely
    chosen = likely or (shaped if len(shaped) == 1 else [])
    _note_unused(shaped, chosen, notes)
    for column in chosen:
        if column.filled < 0.25 * max(other.filled for other in chosen):
            notes.remarks.append(
                f"column {column.name!r} is a task, though only {column.filled:.0%} of its cells are filled. "
                f"To leave it out, name the others with {option('label')}."
            )
    return chosen


def _votes(shaped: list[Profile], columns: list[Profile], rows: Sequence[Sequence[str]]) -> list[Profile]:
    """Returns the columns that count annotators: they add up to another column, or to a constant."""
    counts = [column for column in shaped if column.numeric and column.whole and not column.label_named]
    if len(counts) < 2:
        return []
    sample = [row for row in rows[:1000] if len(row) > max(column.index for column in columns)]
    for total in (None, *(column for column in columns if column.numeric)):
        votes = [column for column in counts if column != total]
        try:
            sums = [sum(float(row[column.index]) for column in votes) for row in sample]
            totals = [float(row[total.index]) if total else sums[0] for row in sample]
        except ValueError:
            continue
        if len(votes) > 1 and len(sample) >= 10 and sums == totals and min(sums) > 1:
            return counts
    return []


def _note_unused(columns: list[Profile], chosen: list[Profile], notes: Notes) -> None:
    if unused := [c.name for c in columns if c.label_shaped and c.distinct > 1 and c not in chosen]:
        notes.decisions["unused_columns"] = notes.decisions.get("unused_columns", []) + unused
