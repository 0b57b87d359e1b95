"""Reads and writes run and study folders through fsspec, as a bucket allows: whole files, never renamed."""

import contextlib
import glob
import io
import json
import logging
import os
import posixpath
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import filelock
import fsspec
import fsspec.config
import numpy as np
from etils import epath

from mtl_jax.errors import UserError, require
from mtl_jax.runs.archives import unpacked
from mtl_jax.runs.faults import ABSENT, damaged, reading, writing
from mtl_jax.runs.lease import Lease, busy
from mtl_jax.system.atomic import PARTIAL, replacing

MOUNTED = "mounted://"  # Before the path of a bucket that is mounted as a folder, such as by gcsfuse.
_LOCK, _LEASE = ".lock", ".lease"
_LITTER = (_LOCK, _LEASE, ".DS_Store", "Thumbs.db", "lost+found")
_DOWNLOADS = 8  # At a time.

# gcsfs logs an error's traceback, and then raises it.
logging.getLogger("gcsfs").addFilter(lambda record: not record.exc_info)


def open_store(location: "str | os.PathLike[str] | Store") -> "Store":
    """Returns the store for a local path, a `gs://` URL or a `mounted://` path. It reads nothing yet."""
    if isinstance(location, Store):
        return location
    require(location, str | os.PathLike, "A folder is given by its path")
    text = os.fspath(location)
    if text.startswith("gs://"):
        # gcsfs keeps listings for ever, and so would miss what Orbax and the other hosts write.
        fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
        return BucketStore(epath.Path(text), text)
    if "://" in text and not text.startswith(MOUNTED):
        raise UserError(f"Cannot use {text}. Give a local folder, gs://BUCKET/PATH or {MOUNTED}/PATH.")
    root = epath.Path(Path(text.removeprefix(MOUNTED)).expanduser().absolute())
    if root.suffix.lower() == ".zip" and os.path.isfile(root):
        return ArchiveStore(epath.Path(unpacked(Path(root))), text)
    return Store(root, text) if text.startswith(MOUNTED) else LocalStore(root, text)


class Store:
    """A folder in a mounted bucket. Names are relative, with `/` between their parts.

    Where the storage fails, every method raises a `StorageError`. None takes a failure for an absence.
    """

    heartbeat = 5.0  # Seconds between renewals of the lease.
    cache_heartbeats = 12  # gcsfuse shows a file as it was up to 60 seconds ago.

    def __init__(self, root: epath.Path, location: str, parent: "Store | None" = None) -> None:
        self.root = root
        self.location = location  # As the user gave it, and as `open_store` takes it.
        self._parent = parent
        self._lease: Lease | None = None

    def __str__(self) -> str:
        return self.location

    @property
    def absolute(self) -> str:
        """Its location, as a process in another working folder can open it."""
        return (MOUNTED if self.location.startswith(MOUNTED) else "") + os.fspath(self.root)

    def __truediv__(self, name: str) -> "Store":
        return type(self)(self.root / name, f"{self.location.rstrip('/')}/{name}", self)

    def exists(self, name: str) -> bool:
        with reading(self / name), contextlib.suppress(*ABSENT):
            self._fs.info(self._path(name))  # fsspec's `exists` hides every error.
            return True
        return False

    def names(self) -> list[str]:
        """Returns the sorted names in the folder, apart from locks, drafts and file managers' litter."""
        with reading(self), contextlib.suppress(*ABSENT):
            if self._fs.info(self._path())["type"] != "directory":
                raise UserError(f"{self} is a file. Name a folder.")
            names = self._list()
            return sorted(name for name in names if name not in _LITTER and not name.endswith(PARTIAL))
        return []

    def read(self, name: str) -> bytes:
        with reading(self / name):
            return self._get(self._path(name))

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read(name))
        except ValueError as error:
            raise damaged(self / name, error) from None

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[epath.Path]:
        """Yields a local copy of the folder, for a library that takes a failed read for a missing file."""

        def fetch(name: str) -> None:
            copy.write(name, self.read(name))

        with writing(tempfile.gettempdir()):
            scratch = tempfile.TemporaryDirectory(prefix="mtl_jax_")
        with scratch as folder:
            copy = open_store(MOUNTED + folder)  # It needs neither renaming nor syncing.
            with ThreadPoolExecutor(_DOWNLOADS) as pool:
                list(pool.map(fetch, self._files()))
            yield copy.root

    def write(self, name: str, content: bytes | str) -> None:
        """Writes a file atomically: a reader sees the old content or the new, never a part."""
        self.check_lease()
        with writing(self / name):
            self._put(self._path(name), content.encode() if isinstance(content, str) else content)

    def append(self, name: str, content: bytes) -> None:
        """Adds to the end of a file. A bucket cannot append, so there the file is written anew."""
        self.write(name, self.read(name) + content)

    def write_json(self, name: str, value: Any, indent: int | None = 2) -> None:
        self.write(name, json.dumps(value, indent=indent) + "\n")

    def delete(self, name: str) -> None:
        """Deletes a file or a whole subfolder, if it is there."""
        self.check_lease()
        with writing(self / name), contextlib.suppress(*ABSENT):
            self._remove(self._path(name))

    def move(self, folder: str, to: str) -> None:
        """Moves a subfolder, and deletes nothing until all of it is copied."""
        for name in (self / folder)._files():
            self.write(f"{to}/{name}", self.read(f"{folder}/{name}"))
        self.delete(folder)

    def replace(self, name: str, to: str) -> None:
        """Puts one file in the place of another."""
        self.write(to, self.read(name))
        self.delete(name)

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Holds the folder for one writer. If another gets in during an outage, later writes here raise."""
        lease = Lease(self)
        with lease.held():
            self._lease = lease
            try:
                yield
            finally:
                self._lease = None

    def check_lease(self) -> None:
        """Raises if this process locked this folder, or one that it came from, and has lost it."""
        if self._lease:
            self._lease.check()
        elif self._parent:
            self._parent.check_lease()

    def read_lease(self) -> bytes | None:
        """Returns the content of the lease's file, or None if nobody holds the folder."""
        with reading(self), contextlib.suppress(*ABSENT):
            return self._get(self._path(_LEASE))
        return None

    def write_lease(self, content: bytes | None) -> None:
        """Writes the lease's file, or deletes it if `content` is None."""
        with writing(self):
            if content is None:
                self._remove(self._path(_LEASE))
            else:
                self._put(self._path(_LEASE), content)

    def _path(self, name: str = "") -> str:
        return os.fspath(self.root / name)

    @property
    def _fs(self) -> Any:
        return fsspec.filesystem("file", auto_mkdir=True)

    def _list(self) -> dict[str, str]:
        """Returns each entry's type by its name, without the placeholders that tools write for folders."""
        here = self._path().removeprefix("gs://")
        entries = (entry for entry in self._fs.ls(self._path(), detail=True) if entry["name"] != here)
        return {name: entry["type"] for entry in entries if (name := posixpath.basename(entry["name"]))}

    def _files(self) -> Iterator[str]:
        """Yields the files at any depth. fsspec's `find` would skip a local folder that it cannot list."""
        with reading(self):
            entries = self._list()
        for name, kind in entries.items():
            if kind == "other":  # A link, which a listing does not follow.
                with reading(self / name):
                    kind = self._fs.info(self._path(name))["type"]
            if kind == "directory":
                yield from (f"{name}/{file}" for file in (self / name)._files())
            else:
                yield name

    def _get(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def _put(self, path: str, content: bytes) -> None:
        self._fs.pipe_file(path, content)

    def _remove(self, path: str) -> None:
        self._fs.rm(path, recursive=True)


class BucketStore(Store):
    """A folder in Google Cloud Storage. It makes no folders, and so needs no right on the bucket itself."""

    cache_heartbeats = 0

    @property
    def _fs(self) -> Any:
        return fsspec.filesystem("gcs")

    def _files(self) -> Iterator[str]:
        """Yields the files at any depth, from one request."""
        with reading(self):
            paths = self._fs.find(self._path())
        start = len(self._path().removeprefix("gs://")) + 1
        return (path[start:] for path in paths if path[start:] and not path.endswith("/"))

    def _get(self, path: str) -> bytes:
        return self._fs.cat_file(path)

    def _remove(self, path: str) -> None:
        super()._remove(glob.escape(path))  # Unlike the local file system, gcsfs reads it as a pattern.


class LocalStore(Store):
    """A folder on a disk, where the system frees a lock as soon as its holder dies."""

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[epath.Path]:
        list(self._files())  # Raises if one of them cannot be looked at.
        yield self.root

    def append(self, name: str, content: bytes) -> None:
        with writing(self / name), open(self._path(name), "ab") as file:
            file.write(content)

    def move(self, folder: str, to: str) -> None:
        with writing(self / to):
            os.renames(self._path(folder), self._path(to))

    def replace(self, name: str, to: str) -> None:
        with writing(self / to):
            os.replace(self._path(name), self._path(to))

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        lock = filelock.FileLock(self._path(_LOCK), blocking=False)
        with writing(self):
            self.root.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise busy(self) from None
        try:
            yield
        finally:
            lock.release()

    def _put(self, path: str, content: bytes) -> None:
        with replacing(Path(path)) as draft:
            draft.write_bytes(content)


class ArchiveStore(LocalStore):
    """A zip file's contents, unpacked for as long as this process lives. What was written would be lost."""

    def _put(self, path: str, content: bytes) -> None:
        raise UserError(f"{self} is in a zip file, which cannot be written to. Unpack it first.")


def read_arrays(store: Store, name: str) -> dict[str, np.ndarray]:
    content = io.BytesIO(store.read(name))
    try:
        with np.load(content) as arrays:
            return dict(arrays)
    except Exception as error:  # Damage surfaces as almost any type of error.
        raise damaged(store / name, error) from None


def write_arrays(store: Store, name: str, arrays: dict[str, Any]) -> None:
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **arrays)
    store.write(name, content.getvalue())
