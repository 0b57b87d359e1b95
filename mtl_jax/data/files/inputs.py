"""The texts to predict on, one at a time."""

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
from mtl_jax.data.files.lists import list_items
from mtl_jax.data.files.notes import Notes, listing, option
from mtl_jax.data.files.opening import open_file
from mtl_jax.data.files.profiles import profile_table
from mtl_jax.data.files.reader import expected_names
from mtl_jax.data.files.spills import RowMender
from mtl_jax.data.files.table import Table, check_unique, first_rows
from mtl_jax.data.files.targets import EMPTY_TEXT
from mtl_jax.data.files.text import Line, TextFile, decode_lines, guess_encoding, read_head
from mtl_jax.errors import UserError
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

Input = str | tuple[str, str] | list[str]
Item = tuple[Input, dict[str, str]]


def stream_inputs(
    source: str, task: Task, keep: Sequence[str] = (), settings: TaskConfig | None = None
) -> Iterator[Item]:
    """Each row's text, pair or list of words, with its cells in the `keep` columns, in bounded memory.

    A row that cannot be read is an error here: leaving it out would shift every later prediction.
    """
    settings = settings or TaskConfig()
    notes = Notes("standard input" if source == "-" else source)
    for item in _items(source, task, keep, settings, notes):
        _refuse_skipped(notes)
        yield item
    _refuse_skipped(notes)
    notes.warn()


def _refuse_skipped(notes: Notes) -> None:
    for cause, lines in notes.skipped.items():
        raise UserError(f"{notes.place(lines[0])}: {cause}. Mend or remove it.")


def _items(
    source: str, task: Task, keep: Sequence[str], settings: TaskConfig, notes: Notes
) -> Iterator[Item]:
    path = Path(source).expanduser()
    as_table = settings.format or settings.separator or settings.text or settings.header
    if source == "-" or (suffix_of(path) == ".txt" and not as_table):
        if keep or as_table:
            cure = (
                "Save the table to a file"
                if source == "-"
                else f"If it is a table, give its {option('format')}"
            )
            raise UserError(f"{notes.path} is read as one text per line, and so has no columns. {cure}.")
        return _plain(_plain_lines(source, settings, notes), task.pair, notes)
    names = [*expected_names(settings, expected_for(task)), *keep]
    file = open_file(path, settings, task.word_level and suffix_of(path) != ".tsv", names, notes)
    if isinstance(file, WordFile):
        if keep:
            raise UserError(f"{source} has one word per line, and so no column that --keep could copy.")
        if task.pair:
            raise UserError(f"{source} has one word per line, and task {task.name!r} takes pairs of texts.")
        sentences = ([cells[file.word] for cells in words] for _, words in file.sentences())
        return ((words if task.word_level else " ".join(words), {}) for words in sentences)
    return _from_table(file, task, keep, settings, notes)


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


def _plain(lines: Iterator[Line], pair: bool, notes: Notes) -> Iterator[Item]:
    for number, line in lines:
        if not pair:
            yield line, {}
        elif line.count("\t") == 1 or not line.strip():
            first, _, second = line.partition("\t")
            yield (first, second), {}
        else:
            found = line.count("\t")
            raise UserError(f"{notes.place(number)}: a pair is two texts with one tab between, not {found}.")


def _from_table(
    table: Table, task: Task, keep: Sequence[str], settings: TaskConfig, notes: Notes
) -> Iterator[Item]:
    sample = first_rows(table.rows)
    if not sample or not table.names:
        return
    names = list(table.names)
    columns, regular = profile_table(table, [row for _, row in sample])
    text_at = choose_texts(columns, table.named, settings, expected_for(task), notes)
    kept = {name: require(names, name, "--keep", notes) for name in keep}
    check_unique(table, text_at, notes)
    header = "" if table.named else ", with no header"
    logger.info("%s: text %s%s", notes.path, listing([names[index] for index in text_at]), header)
    mender = RowMender(columns, text_at, regular, table.separator, notes)
    for line, row in itertools.chain(sample, table.rows):
        if len(table.names) > len(names):  # Keys that turn up late in a JSON file.
            row = row[: len(names)]
        if len(row) != len(names):
            row, doubt = mender.mend(line, row)
            if doubt:
                notes.keep(line, doubt)
        texts = [row[index].strip() for index in text_at]
        if not all(texts):
            notes.keep(line, EMPTY_TEXT)
        cells = {name: str(row[index]) for name, index in kept.items()}
        if (words := list_items(row[text_at[0]])) is not None and not task.pair:
            yield words if task.word_level else " ".join(words), cells
        elif task.word_level:  # Offsets count from the start of the cell.
            yield row[text_at[0]], cells
        else:
            yield (texts[0], texts[1]) if task.pair else texts[0], cells
