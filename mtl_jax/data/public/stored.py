"""A set's splits in one Arrow file, which loads in far less time than TFDS takes to import."""

import json
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from mtl_jax.data.examples import Examples, TaskData, concatenate
from mtl_jax.errors import UserError
from mtl_jax.system.cache import make_once

FORMAT = 1  # Part of each stored set's name. Raise it when the rows that a set yields change.


def load_or_make(path: Path, make: Callable[[], TaskData]) -> TaskData:
    """Returns the splits stored at `path`. If there is no such file, `make` supplies them first."""
    make_once(path, lambda draft: _write(make(), draft))
    try:
        return _read(path)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is damaged ({error}). Delete it, and it will be made again.") from None


def _write(data: TaskData, path: Path) -> None:
    table = pa.table(concatenate(list(data.splits.values())).columns)
    about = vars(data) | {"splits": {name: len(examples) for name, examples in data.splits.items()}}
    table = table.replace_schema_metadata({"about": json.dumps(about)})
    with pa.ipc.new_file(str(path), table.schema) as writer:
        writer.write_table(table)


def _read(path: Path) -> TaskData:
    with pa.memory_map(str(path)) as file:
        table = pa.ipc.open_file(file).read_all()
        about = json.loads(table.schema.metadata[b"about"])
        splits, start = {}, 0
        for name, size in about["splits"].items():
            columns = table.slice(start, size).to_pydict()
            if about["kind"] == "multilabel":
                columns["labels"] = [*map(tuple, columns["labels"])]
            splits[name], start = Examples(**columns), start + size
    metrics, text_columns = tuple(about["metrics"]), tuple(about["text_columns"])
    return TaskData(about["kind"], splits, metrics, text_columns, about["label_column"])
