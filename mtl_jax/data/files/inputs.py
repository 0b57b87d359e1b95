"""The texts to predict on, one row at a time."""

import dataclasses
import itertools
import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from mtl_jax.config import TaskConfig
from mtl_jax.data.files.columns import choose_texts, require
from mtl_jax.data.files.conll import WordFile
from mtl_jax.data.files.formats import check_file, suffix_of
from mtl_jax.data.files.labelled import expected_for
from mtl_jax.data.files.lists import list_items, parse_nested
from mtl_jax.data.files.notes import Notes, listing, option
from mtl_jax.data.files.opening import open_file
from mtl_jax.data.files.profiles import Profile, profile_table
from mtl_jax.data.files.reader import expected_names
from mtl_jax.data.files.records import NULL, cell_text
from mtl_jax.data.files.spills import RowMender
from mtl_jax.data.files.table import Table, check_unique, first_rows
from mtl_jax.data.files.targets import EMPTY_TEXT
from mtl_jax.data.files.text import Line, TextFile, decode_lines, guess_encoding, read_head
from mtl_jax.errors import UserError
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

Input = str | tuple[str, str] | list[str]
Item = tuple[Input, dict[str, str]]
Row = tuple[list[Input], Sequence[str]]  # An input for each view, and the cells.


class BlankRow(list[str]):
    """The cells of a row that is empty throughout. In a table it keeps its place, and gets no answers."""


@dataclasses.dataclass
class Inputs:
    """The rows to predict on. An unreadable one is an error, as skipping it would shift later answers."""

    views: list[list[Task]]  # Tasks that read the same columns.
    names: list[str]  # Of a row's cells.
    rows: Iterator[Row]
    texts: Sequence[int] = ()  # Which of the cells are texts.


def stream_inputs(
    source: str, task: Task, keep: Sequence[str] = (), settings: TaskConfig | None = None
) -> Iterator[Item]:
    """Yields each row's text, pair or list of words, with its cells in the `keep` columns."""
    for (item,), cells in open_inputs(source, [task], keep, settings or TaskConfig()).rows:
        yield item, {name: str(cell) for name, cell in zip(keep, cells, strict=True)}


def open_inputs(
    source: str, tasks: list[Task], keep: Sequence[str] | None, settings: TaskConfig, named: bool = True
) -> Inputs:
    """Opens a file, or `-` for standard input, as a stream of inputs for the tasks.

    A `keep` of None keeps every column. Unless the tasks were `named`, those that do not fit are left out.
    """
    notes = Notes("standard input" if source == "-" else source)
    inputs = _open(source, tasks, keep, settings, named, notes)
    return dataclasses.replace(inputs, rows=_checked(inputs.rows, notes))


def count_rows(source: str, tasks: list[Task], settings: TaskConfig) -> int:
    """Returns the number of rows to predict on, by reading the file once more."""
    notes = Notes(source)
    if _is_lines(source, settings):
        return sum(1 for _ in _plain_lines(source, settings, notes))
    file = _open_file(source, tasks, (), settings, notes)
    return sum(1 for _ in (file.sentences() if isinstance(file, WordFile) else file.rows))


def treebank_text(source: str, settings: TaskConfig) -> Iterator[str] | None:
    """Returns the lines of the input if it is a CoNLL-U file, to be written back with the answers."""
    notes = Notes(source)
    if _is_lines(source, settings):
        return None
    file = open_file(Path(source).expanduser(), settings, True, [], notes, verbatim=True)
    return (
        (line for _, line in file.file.lines(notes)) if isinstance(file, WordFile) and file.treebank else None
    )


def fitting(tasks: list[Task], pair: bool, named: bool) -> list[Task]:
    """Returns the tasks that take a pair or a single text, or all if they were `named` or none does."""
    return tasks if named else [task for task in tasks if task.pair == pair] or tasks


def _checked(rows: Iterator[Row], notes: Notes) -> Iterator[Row]:
    for row in rows:
        _refuse_skipped(notes)
        yield row
    _refuse_skipped(notes)
    notes.warn()


def _refuse_skipped(notes: Notes) -> None:
    if notes.skipped:
        cause, lines = next(iter(notes.skipped.items()))
        raise UserError(f"{notes.place(lines[0])}: {cause}. Mend or remove it.")


def _as_table(settings: TaskConfig) -> bool:
    return bool(settings.format or settings.separator or settings.text or settings.header or settings.rows)


def _is_lines(source: str, settings: TaskConfig) -> bool:
    return source == "-" or (suffix_of(Path(source)) == ".txt" and not _as_table(settings))


def _open_file(
    source: str, tasks: list[Task], keep: Sequence[str], settings: TaskConfig, notes: Notes
) -> Table | WordFile:
    path = Path(source).expanduser()
    names = [name for task in tasks for name in expected_names(settings, expected_for(task))]
    words = all(task.word_level for task in tasks) and suffix_of(path) != ".tsv"
    return open_file(path, settings, words, [*names, *keep], notes, verbatim=True)


def _open(
    source: str,
    tasks: list[Task],
    keep: Sequence[str] | None,
    settings: TaskConfig,
    named: bool,
    notes: Notes,
) -> Inputs:
    if _is_lines(source, settings):
        if keep or _as_table(settings):
            cure = (
                "Save the table to a file"
                if source == "-"
                else f"If it is a table, give its {option('format')}"
            )
            raise UserError(f"{notes.path} is read as one text per line, and so has no columns. {cure}.")
        tasks = fitting(tasks, False, named)
        if len({task.pair for task in tasks}) > 1:
            raise UserError(
                f"A line of {notes.path} is either one text or a pair, and these tasks take both. "
                "Predict them apart, or give a table with each task's columns."
            )
        return from_texts(tasks, _plain(_plain_lines(source, settings, notes), tasks[0].pair, notes), keep)
    file = _open_file(source, tasks, keep or (), settings, notes)
    if isinstance(file, WordFile):
        settings = settings.model_copy(update={"text": file.names[file.word]})
        sentences = (
            (n, [cell_text([*cells]) for cells in zip(*words, strict=True)]) for n, words in file.sentences()
        )
        file = Table(file.names, sentences)
    return _from_table(file, tasks, keep, settings, named, notes)


def from_texts(tasks: list[Task], items: Iterator[Input], keep: Sequence[str] | None) -> Inputs:
    """Returns inputs whose only columns are the texts themselves."""
    if keep is not None:
        return Inputs([tasks], [], (([item], ()) for item in items))

    def cells(item: Input) -> Sequence[str]:
        return item if isinstance(item, tuple) else [item if isinstance(item, str) else " ".join(item)]

    names = ["text", "second_text"][: 1 + tasks[0].pair]
    return Inputs([tasks], names, (([item], cells(item)) for item in items), range(len(names)))


def _plain_lines(source: str, settings: TaskConfig, notes: Notes) -> Iterator[Line]:
    if source == "-":
        stream = getattr(sys.stdin, "buffer", None)
        if stream is None:  # Replaced by a program that calls us.
            return enumerate((line.rstrip("\r\n") for line in sys.stdin), 1)
        head = stream.peek(4) if hasattr(stream, "peek") else b""
        return decode_lines(stream, settings.encoding or guess_encoding(head, notes), "\n", notes)
    path = Path(source).expanduser()
    check_file(path)
    return TextFile(path, read_head(path), settings.encoding, notes).lines(notes)


def _plain(lines: Iterator[Line], pair: bool, notes: Notes) -> Iterator[Input]:
    for number, line in lines:
        if not pair:
            yield line
        elif line.count("\t") == 1 or not line.strip():
            first, _, second = line.partition("\t")
            yield first, second
        else:
            tabs = line.count("\t")
            raise UserError(f"{notes.place(number)}: a pair is two texts with one tab between, not {tabs}.")


def _from_table(
    table: Table,
    tasks: list[Task],
    keep: Sequence[str] | None,
    settings: TaskConfig,
    named: bool,
    notes: Notes,
) -> Inputs:
    from mtl_jax.kinds.ranking import joined_candidates  # It needs NumPy, which `inspect` does without.

    body, ahead = itertools.tee(table.rows)
    sample, names = first_rows(row for row in ahead if row[1]), table.names
    width = len(names) - table.derived
    headings = [*table.headings, *names[len(table.headings) : width]] if keep is None else list(keep)
    if not sample or not names:
        return Inputs([tasks], headings, iter(()))
    columns, regular = profile_table(table, [row for _, row in sample])
    views = _views(tasks, columns, table.named, settings, named, notes)
    kept = range(width) if keep is None else [require(names, name, "--keep", notes) for name in keep]
    every_text = sorted({index for text_at in views for index in text_at})
    check_unique(table, every_text, notes)
    for text_at, readers in views.items():
        for_tasks = f" for {listing([task.name for task in readers])}" if len(views) > 1 else ""
        header = "" if table.named else ", with no header"
        logger.info("%s: text %s%s%s", notes.path, listing([names[at] for at in text_at]), for_tasks, header)
    mender = RowMender(columns, every_text, regular, table.separator, notes)
    tagged = {text_at: any(task.word_level for task in readers) for text_at, readers in views.items()}

    kinds = {text_at: {task.kind for task in readers} for text_at, readers in views.items()}

    def as_input(row: Sequence[str], text_at: tuple[int, ...]) -> Input:
        cell = row[text_at[0]]
        if text_at[1:] and "ranking" in kinds[text_at]:
            listed = parse_nested(second := row[text_at[1]])
            return cell.strip(), joined_candidates(
                [*map(cell_text, listed)] if isinstance(listed, list) else [second]
            )
        if text_at[1:] and "span" in kinds[text_at]:  # Offsets count from the start of the cell.
            return cell.strip(), str(row[text_at[1]])
        if text_at[1:]:
            return cell.strip(), row[text_at[1]].strip()
        if (words := list_items(cell)) is not None:
            return words if tagged[text_at] else " ".join(words)
        return str(cell) if tagged[text_at] else cell.strip()  # Offsets count from the start of the cell.

    def rows() -> Iterator[Row]:
        for line, row in body:
            if not "".join(row).strip():
                row = row if len(row) == len(names) else [NULL] * len(names)
                yield [as_input(row, text_at) for text_at in views], BlankRow(row[at] for at in kept)
                continue
            if len(row) != len(names):
                row, doubt = mender.mend(line, row)
                if doubt:
                    notes.keep(line, doubt)
            if not all(row[at].strip() for at in every_text):
                notes.keep(line, EMPTY_TEXT)
            yield [as_input(row, text_at) for text_at in views], [row[at] for at in kept]

    return Inputs(
        list(views.values()), headings, rows(), [n for n, at in enumerate(kept) if at in every_text]
    )


def _views(
    tasks: list[Task], columns: list[Profile], headed: bool, settings: TaskConfig, named: bool, notes: Notes
) -> dict[tuple[int, ...], list[Task]]:
    """Returns the tasks, grouped by the indices of the text columns that they read."""
    views: dict[tuple[int, ...], list[Task]] = {}
    failures = []
    for task in tasks:
        try:
            text_at = tuple(choose_texts(columns, headed, settings, expected_for(task), notes))
        except UserError as error:
            if named:
                raise
            failures.append(error)
        else:
            views.setdefault(text_at, []).append(task)
    if not views:
        raise failures[0]
    if named or settings.text or all(len(text_at) > 1 for text_at in views):
        return views

    def is_text(at: int, task: Task) -> bool:
        return columns[at].prose or columns[at].text_named or columns[at].name in task.text_columns

    # An id beside a text is no pair, where other tasks take the text alone.
    return {
        at: readers
        for at, readers in views.items()
        if len(at) == 1 or all(is_text(n, readers[0]) for n in at)
    }
