"""Large files are parsed once, and then loaded from an Arrow file in the cache."""

import array
import dataclasses
import hashlib
import itertools
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mtl_jax.config import TaskConfig
from mtl_jax.config.data import PATH_KEYS
from mtl_jax.data.files.columns import Expected
from mtl_jax.data.files.formats import check_file
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.opening import folder_layout
from mtl_jax.data.files.reader import read_file
from mtl_jax.data.files.reading import READ_KINDS, Reading, Target
from mtl_jax.data.spilled import CHUNK, MappedTexts
from mtl_jax.errors import UserError
from mtl_jax.system.cache import cached

SMALLEST_CACHED = 4_000_000  # Bytes. Smaller files are parsed about as fast as Arrow is imported.
_ABOUT_TRAINING = (
    *("unlabelled", "head", "descriptions", "metric"),
    *("positive", "weight", "class_weights", "max_rows", "rate", "shares_head", "order"),
)
_COLUMNS = ("texts", "seconds", "heads", "words", "splits")  # Of a `Reading`.


def read_cached(path: str | Path, settings: TaskConfig, expected: Expected | None = None) -> Reading:
    """Returns what `read_file` does, from the cache if the file is large and was read before."""
    file = Path(path).expanduser()
    if folder_layout(file, settings.format):
        return read_file(path, settings, expected)
    check_file(file)
    # A user's kind may change its mind, and its labels need not suit Arrow.
    if file.stat().st_size < SMALLEST_CACHED or settings.kind not in (None, *READ_KINDS):
        return read_file(path, settings, expected)
    import pyarrow

    name = f"files/{_fingerprint(file, str(path), settings, expected)}.arrow"
    return cached(name, lambda: read_file(path, settings, expected), _save, _load, (pyarrow.ArrowException,))


def _fingerprint(file: Path, shown: str, settings: TaskConfig, expected: Expected | None) -> str:
    """Returns a hash of the content, the settings and the readers' source, so that no entry is stale."""
    try:
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256")
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror or error}.") from None
    keys = settings.model_dump(exclude={*PATH_KEYS, *_ABOUT_TRAINING})
    digest.update(ascii((shown, keys, expected)).encode())
    folder = Path(__file__).parent
    for module in sorted(
        [*folder.rglob("*.py"), *folder.parent.glob("tokens/*.py"), folder.parent / "identity.py"]
    ):
        digest.update(module.read_bytes())
    return digest.hexdigest()[:32]


def _save(reading: Reading, path: Path) -> None:
    import numpy as np
    import pyarrow

    columns = {name: getattr(reading, name) for name in _COLUMNS}
    columns |= {f"labels{index}": target.labels for index, target in enumerate(reading.targets)}
    about = {
        "notes": dataclasses.asdict(reading.notes),
        "text_columns": reading.text_columns,
        "targets": [
            [target.column, target.kind, target.position, target.names] for target in reading.targets
        ],
    }
    arrays = {name: _in_arrow(column) for name, column in columns.items() if column is not None}
    numbers = {"keys": reading.keys, "lines": np.asarray(reading.lines)}
    table = pyarrow.table(arrays | numbers, metadata={"about": json.dumps(about)})
    with pyarrow.ipc.new_file(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=CHUNK)


def _in_arrow(column: Sequence[Any]) -> Any:
    import pyarrow

    return pyarrow.chunked_array(column.arrays) if isinstance(column, MappedTexts) else pyarrow.array(column)


def _from_arrow(column: Any) -> Any:
    """Returns a column as it was saved. Equal classes are one object, as they were."""
    import pyarrow

    if pyarrow.types.is_large_string(column.type):
        return MappedTexts(column.chunks)
    cells = itertools.chain.from_iterable(chunk.to_pylist() for chunk in column.chunks)
    return [sys.intern(cell) if isinstance(cell, str) else cell for cell in cells]


def _load(path: Path) -> Reading:
    import pyarrow

    table = pyarrow.ipc.open_file(pyarrow.memory_map(str(path))).read_all()
    table.validate(full=True)
    about = json.loads(table.schema.metadata[b"about"])
    columns = {name: _from_arrow(table[name]) for name in table.column_names if name not in ("keys", "lines")}
    targets = [
        Target(name, kind, columns[f"labels{index}"], position, names=tuple(names))
        for index, (name, kind, position, names) in enumerate(about["targets"])
    ]
    for target in targets:
        if target.kind in ("multilabel", "ranking"):  # Arrow gives lists.
            target.labels = [None if row is None else tuple(row) for row in target.labels]
        elif target.kind == "span":
            target.labels = [None if row is None else tuple(map(tuple, row)) for row in target.labels]
    stored: dict[str, Any] = {name: columns.get(name) for name in _COLUMNS}
    reading = Reading(Notes(**about["notes"]), tuple(about["text_columns"]), targets=targets, **stored)
    reading.keys, reading.lines = (
        table["keys"].to_numpy(),
        array.array("q", table["lines"].to_numpy().tobytes()),
    )
    return reading
