"""`predict`'s answers as JSON lines, or beside the input's own columns."""

import contextlib
import itertools
import json
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from mtl_jax.data.files.inputs import BlankRow
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.writing import WRITERS, Row, json_value
from mtl_jax.errors import RunError, UserError
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import ABOUT_AN_ANSWER
from mtl_jax.runs.faults import is_full_disk
from mtl_jax.system.atomic import replacing
from mtl_jax.tasks import Task

Answered = Iterator[tuple[Sequence[str], dict[str, dict[str, Any]]]]  # Kept cells, and answers by task.

JSON_LINES = (".jsonl", ".ndjson")
_ANSWER_KEYS = (
    "label",
    "labels",
    "probabilities",
    "score",
    "words",
    "tags",
    "spans",
    "heads",
    "relations",
    "best",
    "scores",
)
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # To some readers of lines.


def checked_target(
    out: str,
    source: str | None,
    overwrite: bool = False,
    tool: str | None = None,
    flag: str = "--out",
    further: Sequence[str] = (),
) -> Path:
    """Returns the path that `flag` names, if it can be written without losing a file."""
    path = Path(out).expanduser()
    suffixes = {None: (*WRITERS, *JSON_LINES, *further), "doccano": JSON_LINES, "label-studio": (".json",)}[
        tool
    ]
    if "://" in out or path.suffix.lower() not in suffixes:
        raise UserError(f"{flag} takes a local file that ends in {' or '.join(suffixes)}, not {out}.")
    if path.is_dir():
        raise UserError(f"{out} is a folder. Give {flag} the name of a file.")
    if source and path.resolve() == Path(source).expanduser().resolve():
        raise UserError(f"{flag} would replace {source}, which is the input. Choose another name.")
    if os.path.lexists(path) and not overwrite:
        raise _exists(path)
    return path


def _exists(path: Path) -> UserError:
    return UserError(f"{path} exists. Choose another name, or give --overwrite to replace it.")


def is_table(path: Path | None) -> bool:
    """Returns whether the path's suffix is that of a table, such as `.csv`, and not of JSON Lines."""
    return path is not None and path.suffix.lower() in WRITERS


def json_lines(
    kept: list[str], tasks: list[Task], rows: Answered, nested: bool, confidence: bool
) -> Iterator[str]:
    """Yields a JSON line for each row, with its `kept` columns and its answers.

    The answers are `nested` under the tasks' names, or are the one task's. `confidence` says whether they
    hold confidences.
    """
    answer_keys = [*_ANSWER_KEYS, *ABOUT_AN_ANSWER] if confidence else _ANSWER_KEYS
    answer_keys = [*answer_keys, *(("text", "start", "end") if tasks[0].kind == "span" else ())]
    names = input_names(kept, [task.name for task in tasks] if nested else answer_keys)
    for cells, answers in rows:
        answer = {task.name: answers[task.name] for task in tasks} if nested else answers[tasks[0].name]
        yield _json_line(dict(zip(names, map(json_value, cells), strict=True)) | answer)


def write_lines(path: Path, lines: Iterator[str], overwrite: bool = False) -> None:
    """Writes the lines to a file, which appears only when it is whole."""
    with (
        _writing(path, overwrite) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines(line + "\n" for line in lines)


def write_table(
    path: Path,
    kept: list[str],
    tasks: list[Task],
    rows: Answered,
    ranked: bool,
    overwrite: bool = False,
    further: Sequence[str] = (),
) -> None:
    """Writes each row's `kept` columns, and each task's answer and confidence.

    With `ranked`, the classes of `--top-k` get columns too, and so do the answers' `further` keys.
    """
    with _writing(path, overwrite) as draft:
        first = list(itertools.islice(rows, 1))
        ranks = {task.name: _ranks(first[0][1][task.name]) if first and ranked else () for task in tasks}
        added = [
            f"{name}{rank}{part}"
            for name, task_ranks in ranks.items()
            for rank in ("", *(f"_{rank}" for rank in task_ranks))
            for part in ("", "_confidence")
        ] + [f"{task.name}_{key}" for task in tasks for key in further]
        if len(set(added)) < len(added):
            raise UserError(
                f"Two tasks would fill the column {max(added, key=added.count)!r}. Write them to two files."
            )
        kinds = {task.name: kind_of(task) for task in tasks}

        def row(cells: Sequence[str], answers: dict[str, dict[str, Any]]) -> Row:
            whole: list[Any] = list(cells)
            if isinstance(cells, BlankRow):
                return whole + [None] * len(added)
            for name, kind in kinds.items():
                whole += [_cell(kind.value(answers[name])), answers[name]["confidence"]]
                top = list(answers[name].get("confidences", {}).items())
                whole += [part for rank in ranks[name] for part in top[rank - 1]]
            return whole + [answers[task.name][key] for task in tasks for key in further]

        notes, body = Notes(str(path), "row"), itertools.starmap(row, itertools.chain(first, rows))
        WRITERS[path.suffix.lower()](draft, input_names(kept, added) + added, body, notes)
    notes.warn()


def write_records(path: Path, columns: list[str], records: Iterator[dict[str, Any]], overwrite: bool) -> None:
    """Writes these keys of each record, as a table or as JSON Lines."""
    rows = ([record.get(column) for column in columns] for record in records)
    if is_table(path):
        with _writing(path, overwrite) as draft:
            WRITERS[path.suffix.lower()](draft, columns, rows, notes := Notes(str(path), "row"))
        notes.warn()
    else:
        write_lines(path, (_json_line(dict(zip(columns, row, strict=True))) for row in rows), overwrite)


def _json_line(record: dict[str, Any]) -> str:
    line = json.dumps(record, ensure_ascii=False)
    return line if line.isascii() else line.translate(_LINE_BREAKS)


def _ranks(answer: dict[str, Any]) -> Sequence[int]:
    """Returns the ranks of `--top-k` that get columns. A task with one class a text has the first already."""
    return range(1 + ("label" in answer), 1 + len(answer.get("confidences", ())))


def _cell(value: Any) -> str | float:
    return value if isinstance(value, str | float) else json.dumps(value, ensure_ascii=False)


def input_names(columns: list[str], taken: Collection[str]) -> list[str]:
    """Returns the input's column names, with `input_` before each that is `taken` or repeated."""
    names: list[str] = []
    for column in columns:
        name = column
        while name in taken or name in names or (name != column and name in columns):
            name = f"input_{name}"
        names.append(name)
    return names


@contextlib.contextmanager
def _writing(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yields a draft that replaces `path` when the block ends, and explains a failure to write it."""
    try:
        with replacing(path) as draft:
            yield draft
            if os.path.lexists(path) and not overwrite:  # Another program wrote it meanwhile.
                raise _exists(path)
    except OSError as error:
        if is_full_disk(error):
            raise RunError(
                f"There is no space left to write {path}. Free some, or choose another place."
            ) from None
        raise UserError(f"Cannot write {path}: {error.strerror or error}. Choose another name.") from None
