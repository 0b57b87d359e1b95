"""The records of a prepared TFDS shard, on a disk or in a bucket, without TensorFlow."""

import shutil
import struct
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from etils import epath

from mtl_jax.errors import UserError


def read_shard(shard: epath.Path, file_format: str) -> Iterator[bytes]:
    """Yields each record of a shard, as a serialised `tf.train.Example`."""
    if file_format not in _READERS:
        raise UserError(f"{shard.parent} is in {file_format} format. Prepare it as {', '.join(_READERS)}.")
    # ArrayRecord reads only local files.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "shard"
        with shard.open("rb") as source, copy.open("wb") as file:
            shutil.copyfileobj(source, file, 1 << 24)
        yield from _READERS[file_format](copy)


def _array_records(path: Path) -> Iterator[bytes]:
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(str(path))
    try:
        yield from reader.read_all()
    finally:
        reader.close()


def _tf_records(path: Path) -> Iterator[bytes]:
    """Yields a TFRecord file's records. Each has 8 bytes of length and 4 of checksum before it, 4 after."""
    size = path.stat().st_size
    with path.open("rb") as file:
        while header := file.read(12):
            if len(header) < 12 or (length := struct.unpack_from("<Q", header)[0]) + 4 > size - file.tell():
                raise ValueError("a record is cut short")
            yield file.read(length + 4)[:-4]


def _parquet_records(path: Path) -> Iterator[bytes]:
    import pyarrow.parquet

    yield from pyarrow.parquet.read_table(path).column(0).to_pylist()


_READERS: dict[str, Callable[[Path], Iterator[bytes]]] = {
    "array_record": _array_records,
    "tfrecord": _tf_records,
    "parquet": _parquet_records,
}
