"""From a column of cells to classes or scores."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mtl_jax.data.files import limits, names
from mtl_jax.data.files.notes import Notes, listing, option
from mtl_jax.data.files.numbers import MISSING, bare_number, parse_numbers
from mtl_jax.errors import UserError
from mtl_jax.kinds import KINDS

FEW_INTEGERS = 20  # Up to this many whole numbers are classes, as star ratings are.
_WHOLE = re.compile(r"([+-]?[0-9]+)(?:\.0+|,00?)")
_EXPONENT = re.compile(r"-?[0-9](?:\.[0-9]+)?[eE][+-][0-9]{2}")  # As NumPy and spreadsheets write 1.


def tidy_label(cell: str) -> str:
    """Returns a label with its spaces normalised, and a whole number without its decimals."""
    label = " ".join(unicodedata.normalize("NFC", cell).replace("\u200b", "").split())
    if _EXPONENT.fullmatch(label) and float(label).is_integer():
        return str(int(float(label)))
    return whole[1] if (whole := _WHOLE.fullmatch(label)) else label


def label_key(cell: str) -> str:
    """Returns a key that ignores letter case, spaces, and the differences of 1, +1 and 1.0."""
    return re.sub(
        r"^\+(?=[0-9]+$)", "", tidy_label(unicodedata.normalize("NFKC", cell)).casefold().replace("−", "-")
    )


def spell_as(labels: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Returns each label in its known spelling, if it has one."""
    exact = set(known)
    spelling = {label_key(label): label for label in sorted(exact)}
    return {label: label if label in exact else spelling.get(label_key(label), label) for label in labels}


def unify(counts: Mapping[str, int], column: str, notes: Notes) -> dict[str, str]:
    """Returns each cell's class, spelled the way that most rows spell it."""
    spellings: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for cell, count in counts.items():
        spellings[label_key(cell)][tidy_label(cell)] += count
        if len(spellings) > limits.MAX_CLASSES:
            raise UserError(
                f"{notes.path}: column {column!r} has more than the limit of {limits.MAX_CLASSES:,} classes. "
                f"Choose another with {option('label')}, or if it holds scores, say so with {option('kind')}."
            )
    usual = {key: max(sorted(forms), key=forms.__getitem__) for key, forms in spellings.items()}
    others = sorted(form for key, forms in spellings.items() for form in forms if form != usual[key])
    if others:
        targets = list(dict.fromkeys(usual[label_key(form)] for form in others))
        notes.remarks.append(f"in column {column!r}, read {listing(others, 5)} as {listing(targets, 5)}.")
    _note_near_twins(set(usual.values()), column, notes)
    return {cell: usual[label_key(cell)] for cell in counts}


def read_labels(
    cells: list[str], lines: Sequence[int], column: str, kind: str | None, decimal: str | None, notes: Notes
) -> tuple[str, list[Any]]:
    """Returns the kind of task and each row's label, which is None where the row has none."""
    counts = collections.Counter(cells)
    del counts[""]
    values: dict[str, float] = {}
    if kind == "regression" or (kind is None and _mostly_numbers(counts)):
        values = parse_numbers(counts, decimal, column, notes)
        kind = kind or _kind_of_numbers(set(values.values()), column, notes)
    if kind != "regression":
        classes = unify(counts, column, notes)
        labels = [classes.get(cell) or None for cell in cells]
        _note_lone_classes(labels, lines, notes)
        return "classification", labels
    if counts and not values:
        raise UserError(
            f"{notes.path}: column {column!r} holds {listing(list(counts), 3)}, not numbers. "
            f"Choose another column with {option('label')}, or another {option('kind')}."
        )
    if len(values) < len(counts):
        for line, cell in zip(lines, cells, strict=True):
            if cell and cell not in values:
                notes.skip(line, f"{column!r} is not a finite number")
    return "regression", [values.get(cell) for cell in cells]


def parse_labels(cells: list[str], lines: Sequence[int], column: str, kind: str, notes: Notes) -> list[Any]:
    """Returns the labels of a user's kind, which parses each cell itself."""
    parse, labels = KINDS[kind]().parse, []
    for line, cell in zip(lines, cells, strict=True):
        try:
            labels.append(parse(cell) if cell else None)
        except ValueError as error:
            raise UserError(
                f"{notes.path}, line {line}: {cell[:40]!r} in column {column!r} is no {kind} label "
                f"({error}). Mend the cell, or choose another column with {option('label')}."
            ) from None
    return labels


def _note_lone_classes(labels: list[str | None], lines: Sequence[int], notes: Notes) -> None:
    """Notes each class with a single row among a few common ones, as it is most likely a slip."""
    sizes = collections.Counter(filter(None, labels))
    lone = [label for label, size in sizes.items() if size == 1]
    if len(lone) <= 5 and sizes.total() >= 10 * len(sizes) and len(sizes) - len(lone) > 1:
        for label in lone:
            notes.keep(lines[labels.index(label)], f"no other row has the label {label[:40]!r}")


def _note_near_twins(classes: set[str], column: str, notes: Notes) -> None:
    keys = {label_key(label): label for label in classes}
    for label in sorted(filter(lambda label: any(map(str.isalnum, label)), classes)):
        if (twin := keys.get(label_key(label.strip(".,;:!'\"")), label)) != label:
            notes.remarks.append(
                f"in column {column!r}, {label[:40]!r} and {twin[:40]!r} are two classes. "
                "If they are one, mend the file."
            )


def holds_classes(counts: Mapping[str, int], kind: str | None) -> bool:
    """Returns whether `read_labels` will find classes, once any marks for a missing label are gone."""
    if kind or not _mostly_numbers(counts):
        return kind != "regression"
    if not all(re.fullmatch("-?[0-9]+", label_key(cell)) for cell in counts if bare_number(cell)):
        return False
    numbers = {float(label_key(cell)) for cell in counts if bare_number(cell)}
    return len(numbers) <= FEW_INTEGERS or _numbered(numbers - {-1})


def _numbered(values: set[float]) -> bool:
    return min(values) in (0, 1) and max(values) - min(values) < 1.1 * len(values)


def _mostly_numbers(counts: Mapping[str, int]) -> bool:
    present = {cell: count for cell, count in counts.items() if cell.casefold() not in MISSING}
    numbers = sum(count for cell, count in present.items() if bare_number(cell))
    return numbers > 0 and numbers >= 0.75 * sum(present.values())


def _kind_of_numbers(values: set[float], column: str, notes: Notes) -> str:
    if not all(value.is_integer() for value in values):
        return "regression"
    if len(values) <= FEW_INTEGERS:
        return "classification"
    words = set(names.name_words(column))
    classes = not words & names.SCORES and (
        _numbered(values) or bool(words & (names.CLASSES - {"label", "quality"}))
    )
    notes.remarks.append(
        f"column {column!r} holds {len(values):,} different whole numbers, taken as "
        f"{'classes' if classes else 'scores'}. If that is wrong, give {option('kind')}."
    )
    return "classification" if classes else "regression"
