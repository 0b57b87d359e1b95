"""Keeps what is slow to fetch or to compute in the user's cache folder."""

import contextlib
import contextvars
import hashlib
import json
import logging
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from mtl_jax import __version__
from mtl_jax.errors import UserError
from mtl_jax.system.atomic import replacing
from mtl_jax.system.places import cache_folder

if TYPE_CHECKING:
    import numpy as np

logger = logging.getLogger(__name__)

Arrays = dict[str, Any]
Value = TypeVar("Value")

_bypassed = contextvars.ContextVar("bypassed", default=False)


@contextlib.contextmanager
def bypassing_cache() -> Iterator[None]:
    """Makes `cached` compute every value and store none, so that the block's texts leave no trace."""
    token = _bypassed.set(True)
    try:
        yield
    finally:
        _bypassed.reset(token)


def digest(parts: Iterable[str]) -> str:
    """Returns the SHA-256 of a sequence of strings, in hexadecimal."""
    total = hashlib.sha256()
    for part in parts:
        total.update(part.encode(errors="surrogatepass") + b"\x1e")
    return total.hexdigest()


def stamp(paths: Iterable[Path], *more: object) -> str:
    """Returns a short name that changes whenever one of the files, or of the `more` values, does."""
    stats = [(str(path.resolve()), path.stat()) for path in paths]
    facts = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
    return hashlib.sha256(repr((facts, more)).encode()).hexdigest()[:16]


def make_once(target: Path, make: Callable[[Path], object]) -> Path:
    """Returns `target`, which `make` first writes if it is missing. Other processes wait meanwhile.

    `make` gets a draft's path. Unlike in `cached`, a failure to write is an error.
    """
    if target.exists():
        return target
    import filelock

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(target.with_name(target.name + ".lock"))
        try:
            held = lock.acquire(timeout=2)
        except filelock.Timeout:
            logger.info("Waiting for another process, which is writing %s.", target)
            held = lock.acquire()
        with held:
            if not target.exists():
                with replacing(target) as draft:
                    draft.chmod(0o600)
                    make(draft)
    except OSError as error:
        raise UserError(
            f"Cannot make {target}: {error}. If the cache, {cache_folder()}, is full or read-only, "
            "set MTL_JAX_CACHE to another folder."
        ) from None
    return target


def cached(
    name: str,
    compute: Callable[[], Value],
    save: Callable[[Value, Path], None],
    load: Callable[[Path], Value],
    faults: tuple[type[Exception], ...] = (),
) -> Value:
    """Returns the cache's entry `name`, which is computed and stored if it is missing.

    An entry that is damaged or cannot be written only costs time. `faults` are the format's own errors.
    """
    if _bypassed.get():
        return compute()
    path = cache_folder() / name
    with contextlib.suppress(OSError, ValueError, KeyError, EOFError, *faults):
        return load(path)
    value = compute()
    failures: tuple[type[Exception], ...] = (OSError, *faults)
    try:
        with replacing(path) as draft:
            draft.chmod(0o600)
            save(value, draft)
    except failures as error:
        logger.warning("Cannot write to the cache, so this work will be done again next time: %s", error)
    return value


def cached_arrays(key: Iterable[str], compute: Callable[[], Arrays]) -> Arrays:
    """Returns the named arrays that `compute` gives, from the cache if this release has stored `key`."""
    import numpy as np  # Not needed to inspect a file, which should start at once.

    def save(arrays: Arrays, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, **arrays)

    def load(path: Path) -> Arrays:
        with np.load(path) as stored:
            return dict(stored)

    return cached(f"arrays/{digest([__version__, *key])}.npz", compute, save, load, (zipfile.BadZipFile,))


def mapped_arrays(key: Iterable[str], compute: Callable[[], Arrays]) -> Arrays:
    """Does what `cached_arrays` does, but maps the arrays into memory, from an Arrow file of one row."""
    import numpy as np
    import pyarrow

    def describe(arrays: Arrays) -> dict[str, Any]:
        return {name: [array.dtype.str, array.shape, zlib.crc32(array)] for name, array in arrays.items()}

    def save(arrays: Arrays, path: Path) -> None:
        cells = {
            name: pyarrow.LargeListArray.from_arrays([0, array.nbytes], array.ravel().view(np.uint8))
            for name, array in arrays.items()
        }
        table = pyarrow.table(cells, metadata={"arrays": json.dumps(describe(arrays))})
        with pyarrow.ipc.new_file(
            str(path), table.schema, options=pyarrow.ipc.IpcWriteOptions(allow_64bit=True)
        ) as writer:
            writer.write_table(table)

    def load(path: Path) -> Arrays:
        table = pyarrow.ipc.open_file(pyarrow.memory_map(str(path))).read_all()
        described = table.schema.metadata[b"arrays"].decode()
        arrays = {
            name: table[name].chunk(0).values.to_numpy().view(dtype).reshape(shape)
            for name, (dtype, shape, _) in json.loads(described).items()
        }
        if json.dumps(describe(arrays)) != described:
            raise ValueError("a checksum differs")
        return arrays

    return cached(
        f"arrays/{digest([__version__, *key])}.arrow", compute, save, load, (pyarrow.ArrowException,)
    )


def pack_words(words: Iterable[str]) -> "np.ndarray":
    """Returns words without line breaks as one array of bytes, which needs no pickle."""
    import numpy as np

    return np.frombuffer("".join(word + "\n" for word in words).encode(), np.uint8)


def unpack_words(packed: "np.ndarray") -> list[str]:
    """Returns the words that `pack_words` packed."""
    return packed.tobytes().decode().split("\n")[:-1]
