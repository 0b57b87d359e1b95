"""Formats whose rows carry their column names: JSON Lines, JSON and Parquet."""

import contextlib
import gzip
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from mtl_jax.data.files import limits
from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.names import name_key
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.text import SURROGATE, TextFile, open_bytes
from mtl_jax.errors import UserError

Records = Iterator[tuple[int, dict[str, Any]]]  # Each with its line, or its place in an array.
_TOO_DEEP = f"it is nested deeper than the limit of {limits.MAX_DEPTH}"


class _SpelledFloat(float):
    """A number that Python would print otherwise than the file has it, such as `1.10`."""

    spelling: str

    def __str__(self) -> str:
        return self.spelling


def _float(spelling: str) -> float:
    if repr(value := float(spelling)) == spelling:
        return value
    spelled = _SpelledFloat(value)
    spelled.spelling = spelling
    return spelled


_DECODER = json.JSONDecoder(parse_float=_float, parse_constant=lambda name: None, strict=False)


class ListCell(str):
    """A cell that holds a list, such as the words of a sentence. `lists` reads it."""

    __slots__ = ()


class TypedCell(str):
    """A cell's text, with the number, date or Arrow scalar that it stands for, to write it back as it was."""

    value: Any
    number_format = "General"  # How a spreadsheet shows the value.

    @classmethod
    def of(cls, text: str, value: Any) -> "TypedCell":
        cell = _TypedList(text) if isinstance(text, ListCell) else cls(text)
        cell.value = value
        return cell


class _TypedList(TypedCell, ListCell):
    pass


NULL = TypedCell.of("", None)


def cell_text(value: Any) -> str:
    """Returns a JSON, Arrow or spreadsheet value as a cell. A list becomes a `ListCell`."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    if isinstance(value, list | dict):
        text = json.dumps(value, ensure_ascii=False, default=str)
        return ListCell(text) if isinstance(value, list) else text
    return str(value)


def _decode(text: str) -> Any:
    """Returns the value of a JSON text. Raises a ValueError if it has none, or one that is too deep."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if text.count("[") + text.count("{") <= limits.MAX_DEPTH:
        return value
    level = [value]
    for _ in range(limits.MAX_DEPTH + 1):
        parents = [item for item in level if isinstance(item, dict | list)]
        if not parents:
            return value
        level = [item for p in parents for item in (p.values() if isinstance(p, dict) else p)]
    raise ValueError(_TOO_DEEP)


def json_lines(file: TextFile, notes: Notes) -> Iterator[tuple[int, Any]]:
    for number, line in file.lines(notes):
        if line := line.strip().removesuffix(","):
            try:
                yield number, _decode(line)
            except ValueError:
                notes.skip(number, f"not valid JSON on one line, at most {limits.MAX_DEPTH} levels deep")


def _whole_text(file: TextFile, limit: int, notes: Notes) -> str:
    parts, size = [], 0
    try:
        for _, line in file.lines(notes, limit):
            parts.append(line)
            size += len(line) + 1
            if size > limit:
                raise limits.document_too_long(file.path, limit)
    except limits.RowTooLongError:  # Programs write it all on one line.
        raise limits.document_too_long(file.path, limit) from None
    return "\n".join(parts)


def json_document(file: TextFile, notes: Notes) -> Any:
    try:
        return _decode(_whole_text(file, limits.MAX_JSON_CHARACTERS, notes))
    except ValueError as error:
        raise UserError(f"{file.path} is not valid JSON: {error}. Write one JSON object per line.") from None


def yaml_document(file: TextFile, notes: Notes) -> Any:
    """Returns the file's value, in which each scalar is a string, so that an intent named `no` stays one."""
    import yaml

    text, depth = _whole_text(file, limits.MAX_YAML_CHARACTERS, notes), 0
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        for event in yaml.parse(text, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > limits.MAX_DEPTH:
                raise ValueError(_TOO_DEEP)
            if isinstance(event, yaml.AliasEvent):  # A few lines of aliases can stand for billions of rows.
                raise ValueError(f"line {event.start_mark.line + 1} has an alias, which must be written out")
        return yaml.load(text, loader)
    except (yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise UserError(
            f"{file.path} cannot be read as YAML: {cause}. Mend it, or save it as JSON."
        ) from None


def objects(values: Iterable[tuple[int, Any]], notes: Notes) -> Records:
    """Yields the values that are objects, and notes the others as skipped."""
    for number, value in values:
        if isinstance(value, dict):
            yield number, value
        else:
            notes.skip(number, "not a JSON object")


def json_rows(records: Records, names: list[str], notes: Notes, typed: bool = False) -> Iterator[Row]:
    """Yields rows whose columns are `names`, which grows as new keys turn up.

    `Text` and `text` are one column, unless one record has both. With `typed`, cells keep their values.
    """
    by_key: dict[str, int] = {}
    by_name: dict[str, int] = {}
    for number, record in records:
        row, fields = [NULL if typed else ""] * len(names), dict(_flatten(record))
        for name, value in fields.items():
            if name not in by_name:
                if len(by_name) >= limits.MAX_COLUMNS:
                    raise limits.too_many_columns(notes.place(number))
                at = by_key.setdefault(name_key(name), len(names))
                if at == len(names) or names[at] in fields:
                    at = len(names)
                    names.append(SURROGATE.sub("\ufffd", name.strip()) or str(at + 1))
                    row.append("")
                by_name[name] = at
            row[by_name[name]] = json_cell(value, number, notes, typed)
        yield number, row


def json_cell(value: Any, number: int, notes: Notes, typed: bool = False) -> str:
    """Returns a JSON value as a valid cell. With `typed`, the cell keeps the value."""
    cell = cell_text(value)
    if not cell.isascii() and SURROGATE.search(cell):
        cell = type(cell)(SURROGATE.sub("\ufffd", cell))
        notes.keep(number, "half of a surrogate pair was read as U+FFFD")
    if len(cell) > limits.MAX_ROW_CHARACTERS:
        raise limits.row_too_long(notes.place(number))
    return TypedCell.of(cell, value) if typed and not isinstance(value, str) else cell


def _flatten(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields a record's fields, with those of an inner object under names such as `meta.topic`."""
    for name, value in record.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{inner}", item) for inner, item in value.items())
        else:
            yield name, value


@contextlib.contextmanager
def open_seekable(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file for random access, which xlsx and Parquet need, by unpacking gzip to a copy."""
    with open_bytes(path) as file:
        if not isinstance(file, gzip.GzipFile):
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            yield copy


def parquet_rows(
    path: Path, names: list[str], classes: dict[str, tuple[str, ...]], notes: Notes, typed: bool
) -> Iterator[Row]:
    """Yields the rows, and fills in `names` and `classes`. With `typed`, cells keep their Arrow scalars."""
    import pyarrow
    import pyarrow.parquet

    from mtl_jax.config.tables import class_names

    notes.unit = "row"
    with open_seekable(path) as file:
        try:
            parquet = pyarrow.parquet.ParquetFile(file)
            about = parquet.metadata
            classes |= class_names((parquet.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
            if about.num_rows > limits.MAX_ROWS:
                raise limits.too_many_rows(path)
            if about.num_columns > limits.MAX_COLUMNS:
                raise limits.too_many_columns(str(path))
            groups = map(about.row_group, range(about.num_row_groups))
            limits.check_unpacked(path, sum(group.total_byte_size for group in groups))
            number = size = 0
            for batch in parquet.iter_batches(batch_size=256, use_threads=False):
                size += batch.nbytes  # One long value can stand for millions of rows, unseen above.
                limits.check_unpacked(path, size)
                table = pyarrow.Table.from_batches([batch]).flatten()
                names[:] = [name.strip() for name in table.column_names]
                columns = [_parquet_cells(column) for column in table.columns]
                if typed:
                    columns = [
                        [*map(TypedCell.of, *both)] for both in zip(columns, table.columns, strict=True)
                    ]
                for row in zip(*columns, strict=True):
                    number += 1
                    if sum(map(len, row)) > limits.MAX_ROW_CHARACTERS:
                        raise limits.row_too_long(notes.place(number))
                    yield number, row
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise UserError(f"{path} cannot be read as Parquet ({error}). Copy or export it again.") from None


def _parquet_cells(column: Any) -> list[str]:
    import pyarrow

    if pyarrow.types.is_floating(column.type):  # Arrow prints a float32 of 0.1 as 0.1, and Python does not.
        return ["" if cell in (None, "nan") else cell for cell in column.cast("string").to_pylist()]
    if pyarrow.types.is_temporal(column.type):
        column = column.cast("string")
    return [cell_text(value) for value in column.to_pylist()]
