"""Arrays that are slow to compute, kept in the user's cache."""

import contextlib
import hashlib
import os
import zipfile
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mtl_jax import __version__
from mtl_jax.places import cache_folder

Arrays = dict[str, Any]


def digest(parts: Iterable[str]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(part.encode(errors="surrogatepass") + b"\x1e")
    return total.hexdigest()


def cached_arrays(key: Iterable[str], compute: Callable[[], Arrays]) -> Arrays:
    """A cache that is damaged or cannot be written only costs time."""
    path = cache_folder() / "arrays" / f"{digest([__version__, *key])}.npz"
    with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as stored:
        return dict(stored)
    arrays = compute()
    partial = path.with_suffix(f".{os.getpid()}.npz")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(partial, **arrays)
        partial.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()
    return arrays


def pack_words(words: Iterable[str]) -> np.ndarray:
    """Words without line breaks as one array of bytes, which needs no pickle."""
    return np.frombuffer("".join(word + "\n" for word in words).encode(), np.uint8)


def unpack_words(packed: np.ndarray) -> list[str]:
    return packed.tobytes().decode().split("\n")[:-1]
