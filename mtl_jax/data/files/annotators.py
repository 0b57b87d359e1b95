"""Several annotators' answers as one label: their majority, or for scores their mean."""

import collections
import itertools
import statistics
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from mtl_jax.data.files.labels import label_key
from mtl_jax.data.files.lists import as_span, parse_list
from mtl_jax.data.files.names import ANNOTATORS, name_words
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.numbers import parse_numbers
from mtl_jax.data.files.profiles import Profile
from mtl_jax.data.files.records import ListCell, TypedCell, cell_text


class Votes(tuple[str, ...]):
    """Each annotator's cell."""


def votes_cell(answers: Iterable[Any]) -> str:
    """Returns a cell that reads as the first of the answers, and holds all of them for `settle`."""
    cells = [cell for answer in answers if (cell := cell_text(answer)).strip()]
    return TypedCell.of(cells[0], Votes(cells)) if len(cells) > 1 else cells[0] if cells else ""


def merge_rows(
    rows: Sequence[Sequence[str]],
    lines: Sequence[int],
    columns: list[Profile],
    same: list[int],
    labels: set[int],
) -> tuple[Sequence[Sequence[str]], Sequence[int]]:
    """Returns a row for each text, if the table has one for each text and annotator.

    Rows are of one text if the columns `same` are equal.
    """
    words = {c.index: set(name_words(c.name)) - {"id", "name"} for c in columns if c.index not in labels}
    who = next((at for at, name in words.items() if len(name) == 1 and name <= ANNOTATORS), None)
    if who is None:
        return rows, lines
    rows, groups = list(rows), collections.defaultdict(list)
    for at, row in enumerate(rows):
        groups[tuple(row[column] for column in same)].append(at)
    shared = [group for group in groups.values() if len({rows[at][who] for at in group}) > 1]
    if words[who] == {"worker"} and 4 * len(shared) < len(groups):  # These workers wrote the texts.
        return rows, lines
    merged = dict(enumerate(rows))
    for group in shared:
        cells = zip(*(merged[at] if at == group[0] else merged.pop(at) for at in group), strict=True)
        merged[group[0]] = [
            votes_cell(column) if at in labels else column[0] for at, column in enumerate(cells)
        ]
    return list(merged.values()), [lines[at] for at in merged]


def settle(cells: list[str], lines: Sequence[int], column: str, how: str, notes: Notes) -> list[str]:
    """Returns the cells with one answer in place of each cell's votes, and notes the agreement.

    `how` is `mean`, `whole` for the commonest answer, or `items` for each label or span that most gave.
    """
    typed = ((at, cell.value) for at, cell in enumerate(cells) if isinstance(cell, TypedCell))
    votes = {at: value for at, value in typed if isinstance(value, Votes)}
    if not votes:
        return cells
    cells, agreement = list(cells), []
    if how == "mean":
        numbers = parse_numbers(
            {cell.strip() for given in votes.values() for cell in given}, None, column, notes
        )
        for at, given in votes.items():
            if scores := [numbers[cell.strip()] for cell in given if cell.strip() in numbers]:
                cells[at] = f"{statistics.mean(scores):.6f}"
                agreement += [abs(a - b) for a, b in itertools.combinations(scores[:50], 2)]
        key, said = "mean_difference", "their mean was taken. Two of them differ by {:.3g} on average"
    else:
        if how == "items" and all(
            len(parse_list(c) or ()) == 1 and not _is_span(c) for v in votes.values() for c in v
        ):
            how = "whole"  # A single choice, which tools write as a list.
        for at, given in votes.items():
            answers = [_answer(cell, how) for cell in given]
            counts = collections.Counter(answers)
            agreement.append(sum(n * (n - 1) for n in counts.values()) / (len(given) * (len(given) - 1)))
            cells[at], tie = _majority(given, answers, how)
            if tie:
                notes.keep(
                    lines[at], f"its annotations disagree evenly on {column!r}, and the first was taken"
                )
        key, said = "agreement", "their majority was taken. Two of them agree in {:.0%} of cases"
    value = statistics.mean(agreement or [0.0])
    notes.decisions.setdefault("annotators", {})[column] = {"rows": len(votes), key: value}
    notes.remarks.append(
        f"{len(votes):,} rows have several annotators for {column!r}, and {said.format(value)}."
    )
    return cells


def _is_span(cell: str) -> bool:
    return any(map(as_span, parse_list(cell) or ()))


def _items(cell: str) -> dict[Hashable, Any]:
    items = parse_list(cell) if isinstance(cell, ListCell) else None
    return {
        tuple(as_span(item)) or label_key(cell_text(item)): item
        for item in ([cell] if items is None else items)
    }


def _answer(cell: str, how: str) -> Hashable:
    """Returns what is equal for two annotators who agree."""
    return frozenset(_items(cell)) if how == "items" else label_key(cell)


def _majority(cells: Sequence[str], answers: list[Any], how: str) -> tuple[str, bool]:
    """Returns the cell that most gave, and whether the earliest had to break a tie."""
    if how == "whole":
        best = statistics.multimode(answers)
        return cells[answers.index(best[0])], len(best) > 1
    items = {key: item for cell in cells for key, item in _items(cell).items()}
    margins = {key: 2 * sum(key in answer for answer in answers) - len(answers) for key in items}
    kept = [
        items[key] for key, margin in margins.items() if margin > 0 or (margin == 0 and key in answers[0])
    ]
    return cell_text(kept), 0 in margins.values()
