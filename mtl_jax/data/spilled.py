"""Sequences that lie on the disk, so that a table need not fit in memory.

`collect`, `collect_texts` and `take` give plain lists up to `MOST_IN_MEMORY` items, so small data never gets
here.
"""

import array
import itertools
import mmap
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any, TypeVar

from mtl_jax.errors import UserError
from mtl_jax.system.places import cache_folder

if TYPE_CHECKING:
    import numpy as np

Item = TypeVar("Item")

MOST_IN_MEMORY = 200_000
CHUNK = 50_000


def in_chunks(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Yields lists of `CHUNK` items, and then the rest."""
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, CHUNK)):
        yield chunk


class Scratch:
    """A file without a name, which is written once and then mapped into memory. It goes with the process."""

    def __init__(self) -> None:
        try:  # In the cache, since the folder for temporary files may itself be in memory.
            self._file: IO[bytes] = tempfile.TemporaryFile(dir=cache_folder(), buffering=0)  # noqa: SIM115
        except OSError as error:
            raise _no_room(error) from None
        weakref.finalize(self, self._file.close)
        self.size = 0

    def write(self, content: Any) -> slice:
        """Appends a buffer, and returns where it lies."""
        rest, start = memoryview(content).cast("B"), self.size
        self.size += len(rest)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise _no_room(error) from None
        return slice(start, self.size)

    def mapped(self) -> memoryview:
        return memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) if self.size else b"")


def _no_room(error: OSError) -> UserError:
    return UserError(
        f"Data this large is kept in {cache_folder()}, which cannot be written: {error.strerror}. Free some "
        "space, or set MTL_JAX_CACHE to another folder."
    )


class Spilled(Sequence[Any]):
    """Any items, such as a table's rows, pickled in chunks. It is quick only when read in order."""

    def __init__(self, items: Iterable[Any]) -> None:
        scratch, self._length, self._places = Scratch(), 0, []
        for chunk in in_chunks(items):
            self._places.append(scratch.write(pickle.dumps(chunk)))
            self._length += len(chunk)
        self._content, self._last = scratch.mapped(), (-1, list[Any]())

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(map(self._chunk, range(len(self._places))))

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return collect(itertools.islice(self, *at.indices(len(self))))
        number, position = divmod(range(len(self))[at], CHUNK)
        return self._chunk(number)[position]

    def _chunk(self, number: int) -> list[Any]:
        if self._last[0] != number:
            self._last = number, pickle.loads(self._content[self._places[number]])
        return self._last[1]


class MappedTexts(Sequence[str]):
    """Texts in memory-mapped Arrow arrays of `CHUNK` strings each, or those of them that `rows` lists."""

    def __init__(self, arrays: Sequence[Any], rows: "np.ndarray | None" = None) -> None:
        self.arrays, self._rows = arrays, rows
        self._ends = [memoryview(array.buffers()[1]).cast("q") for array in arrays]
        self._bytes = [memoryview(array.buffers()[2]) for array in arrays]
        self._length = sum(map(len, arrays)) if rows is None else len(rows)

    @classmethod
    def of(cls, texts: Iterable[str]) -> "MappedTexts":
        import pyarrow

        scratch, schema = Scratch(), pyarrow.schema({"text": pyarrow.large_string()})
        places = [
            scratch.write(pyarrow.record_batch([chunk], schema).serialize()) for chunk in in_chunks(texts)
        ]
        content = scratch.mapped()
        return cls(
            [pyarrow.ipc.read_record_batch(pyarrow.py_buffer(content[at]), schema)[0] for at in places]
        )

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self[at : at + CHUNK] for at in range(0, len(self), CHUNK))

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return self._read(range(len(self))[at] if self._rows is None else self._rows[at].tolist())
        return self._read([range(len(self))[at] if self._rows is None else int(self._rows[at])])[0]

    def view(self, rows: "np.ndarray") -> "MappedTexts":
        """Returns the texts at these rows, without reading any."""
        return MappedTexts(self.arrays, rows if self._rows is None else self._rows[rows])

    def _read(self, rows: Iterable[int]) -> list[str]:
        """Arrow's own `take` would first join all arrays in memory."""
        ends, content = self._ends, self._bytes
        places = map(divmod, rows, itertools.repeat(CHUNK))
        return [str(content[n][ends[n][at] : ends[n][at + 1]], "utf-8") for n, at in places]


def collect(items: Iterable[Item], on_disk: Any = Spilled) -> Sequence[Item]:
    """Returns the items as a list or, if they are many, as `on_disk` keeps them."""
    remaining = iter(items)
    first = list(itertools.islice(remaining, MOST_IN_MEMORY + 1))
    return first if len(first) <= MOST_IN_MEMORY else on_disk(itertools.chain(first, remaining))


def collect_texts(texts: Iterable[str]) -> Sequence[str]:
    """Returns the texts as a list or, if they are many, as `MappedTexts`."""
    return collect(texts, MappedTexts.of)


def take(column: Sequence[Item], rows: Any) -> Any:
    """Returns a column's items at the `rows`, which are a list or an array."""
    if isinstance(column, MappedTexts) and len(rows) > MOST_IN_MEMORY:
        import numpy as np

        return column.view(np.asarray(rows))
    if isinstance(column, array.array):
        return array.array(column.typecode, (column[row] for row in rows))
    return [column[row] for row in rows]


def joined_on_disk(chunks: Iterable[dict[str, "np.ndarray"]]) -> dict[str, "np.ndarray"]:
    """Returns the chunks' arrays end to end, by name, in memory-mapped files."""
    import numpy as np

    files, like = dict[str, Scratch](), dict[str, np.ndarray]()
    for like in chunks:
        for name, values in like.items():
            files[name] = files.get(name) or Scratch()
            files[name].write(values.ravel())
    return {
        name: np.frombuffer(files[name].mapped(), values.dtype).reshape(-1, *values.shape[1:])
        for name, values in like.items()
    }
