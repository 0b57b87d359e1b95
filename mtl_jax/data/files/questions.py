"""Reads tables whose labels point into a second text: questions on a context, and candidates to rank."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from mtl_jax.config import TaskConfig
from mtl_jax.data.examples import Examples
from mtl_jax.data.files.columns import require
from mtl_jax.data.files.lists import parse_nested
from mtl_jax.data.files.names import find_column, wanted_columns
from mtl_jax.data.files.notes import Notes, listing, option
from mtl_jax.data.files.reading import Reading, Target
from mtl_jax.data.files.records import cell_text
from mtl_jax.data.files.table import Table
from mtl_jax.data.identity import text_keys
from mtl_jax.errors import UserError


class _Form(NamedTuple):
    """The usual names of a kind's two text columns and of its label column, the commonest first."""

    first: tuple[str, ...]
    second: tuple[str, ...]
    label: tuple[str, ...]


_FORMS = {
    "span": _Form(("question",), ("context",), ("answers.text", "answers")),
    "ranking": _Form(
        ("text", "query", "question"), ("candidates", "choices", "options"), ("label", "answer")
    ),
}


def question_kind(table: Table, settings: TaskConfig, kinds: set[Any]) -> str | None:
    """Returns `span` or `ranking` if that is asked for or, where nothing is, if the columns show it."""
    if kinds or settings.label or settings.text:
        return next((kind for kind in _FORMS if kind in kinds), None)
    rows = [row for _, row in table.peek() if len(row) == len(table.names)]
    for kind, form in _FORMS.items():
        first, second, label = (_find(table, names) for names in form)
        if first is None or second is None or label is None:
            continue
        if any(_shows(kind, table.names[label], row[second], row[label]) for row in rows):
            return kind
    return None


def _shows(kind: str, label_column: str, second: str, label: str) -> bool:
    if kind == "span":
        return label_column == "answers.text" or "answer_start" in label
    index = label.strip("[] ").partition(",")[0].removesuffix(".0")  # As pandas saves a column with gaps.
    return isinstance(parse_nested(second), list) and index.isdecimal()


def _find(table: Table, names: tuple[str, ...]) -> int | None:
    return next((at for name in names if (at := find_column(table.names, name)) is not None), None)


def read_questions(
    table: Table, kind: str, settings: TaskConfig, text_columns: tuple[str, ...], notes: Notes
) -> Reading:
    """Returns a table's rows as a task of this kind. `text_columns` are those of any training file."""
    form, rows = _FORMS[kind], list(table.rows)
    named = [
        require(table.names, name, option("text"), notes)
        for name in wanted_columns(settings.text, table.names)
    ]
    texts: list[Any] = named or [_find(table, (*text_columns[at : at + 1], *form[at])) for at in range(2)]
    if len(texts) != 2 or None in texts:
        raise UserError(
            f"{notes.path}: a {kind} task needs columns such as {form.first[0]} and {form.second[0]}, and "
            f"it has {listing(table.names)}. Name them with {option('text')}."
        )
    wanted = wanted_columns(settings.label, table.names)
    label_at = require(table.names, wanted[0], option("label"), notes) if wanted else _find(table, form.label)
    columns: list[Any] = [*texts, label_at, _find(table, ("answers.answer_start",))]
    parse: Callable[..., tuple[str, Any]] = _answers if kind == "span" else _candidates
    firsts, seconds, labels = [], [], []
    for line, row in rows:
        first, second, label, starts = (row[at] if at is not None and at < len(row) else "" for at in columns)
        try:
            if len(row) > len(table.names):
                raise ValueError("it has more cells than the header. Put a text with separators in quotes")
            second, parsed = parse(str(second), label.strip(), starts)
        except (ValueError, UserError) as error:
            raise UserError(f"{notes.place(line)}: {str(error).rstrip('.')}.") from None
        firsts.append(first.strip())
        seconds.append(second)
        labels.append(parsed)
    labelled = any(label is not None for label in labels)
    for (line, _), label in zip(rows, labels, strict=True):
        if labelled and label is None:
            notes.skip(line, "no label")
    notes.decisions["columns"] = table.names
    targets = [Target(table.names[label_at or 0], kind, labels)] if labelled else []
    names = tuple(table.names[at] for at in columns[:2])
    reading = Reading(notes, names, firsts, targets, seconds, lines=[line for line, _ in rows])
    if kind == "span":  # Carving goes by these, so the questions on one context stay in one split.
        reading.keys = text_keys(Examples(seconds))
    return reading


def _answers(context: str, label: str, starts: str) -> tuple[str, Any]:
    """Returns the context, and the start and end of each answer. Answers are lists, or objects with both."""
    if not label:
        return context, None
    given = parse_nested(label)
    if isinstance(given, dict):
        pairs = zip(given.get("text", [None]), given.get("answer_start", [None]), strict=False)
    elif isinstance(given, list) and all(isinstance(answer, dict) for answer in given):
        pairs = zip(*([answer.get(key) for answer in given] for key in ("text", "answer_start")), strict=True)
    else:
        listed = given if isinstance(given, list) else [label]
        pairs = zip(listed, parse_nested(starts) or [None] * len(listed), strict=False)
    spans = []
    for text, stated in pairs:
        answer = cell_text(text)
        start = stated if isinstance(stated, int) and stated >= 0 else None
        if start is None or not context.startswith(answer, start):
            # Offsets may count UTF-16 units, or a line break as two. A text that occurs once needs none.
            start = context.find(answer) if context.count(answer) == 1 else None
        if start is None or not answer.strip():
            where = "just once in the context" if stated is None else f"at character {stated} of the context"
            raise ValueError(f"the answer {answer[:50]!r} does not stand {where}. Mend its answer_start")
        spans.append((start, start + len(answer)))
    return context, tuple(dict.fromkeys(spans))


def _candidates(cell: str, label: str, _: str) -> tuple[str, Any]:
    """Returns the candidates as one text, and the indices of the right ones."""
    from mtl_jax.kinds.ranking import joined_candidates

    if not isinstance(listed := parse_nested(cell), list):
        raise ValueError('its candidates are no list. Write them as ["first", "second"]')
    second = joined_candidates([cell_text(item) for item in listed])
    if not label:
        return second, None
    try:
        given = json.loads(label)
    except ValueError:
        given = parse_nested(label)
    indices = given if isinstance(given, list) else [given]
    if not indices or not all(type(at) in (int, float) and at in range(len(listed)) for at in indices):
        raise ValueError(
            f"the label {label[:50]!r} is no index of its {len(listed)} candidates. Give the right one's "
            "place from 0, or a list of such"
        )
    return second, tuple(sorted(set(map(int, indices))))
