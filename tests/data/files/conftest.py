import json

import pyarrow
import pyarrow.parquet
import pytest

from mtl_jax.config import Config, DataConfig, TaskConfig
from mtl_jax.data.inspection import inspect_file
from mtl_jax.data.loading import load_tasks


@pytest.fixture
def save(tmp_path):
    """Writes lines, or objects as JSON Lines or Parquet. `names` are Hugging Face's features."""

    def save(name, rows, names=None):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet"):
            metadata = names and {"huggingface": json.dumps({"info": {"features": names}})}
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, metadata=metadata), path)
        else:
            lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
            path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
        return str(path)

    return save


@pytest.fixture
def look(save):
    """What `inspect` finds in a file with these rows."""
    return lambda name, rows, **settings: inspect_file(save(name, rows), TaskConfig(**settings))


@pytest.fixture
def load():
    """Loads a task with every row that was read, even one that stands in two splits."""
    data = DataConfig(overlap="keep")
    return lambda path, **keys: load_tasks(Config(tasks={"a": TaskConfig(path=str(path), **keys)}, data=data))
