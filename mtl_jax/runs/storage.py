"""All access to a run or study folder, in calls that a bucket serves: whole files, no append, no rename."""

import contextlib
import glob
import json
import logging
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import filelock
from etils import epath

from mtl_jax.errors import UserError, require
from mtl_jax.runs.faults import ABSENT, reading, writing
from mtl_jax.runs.lease import Lease, busy
from mtl_jax.system.atomic import PARTIAL, replacing

MOUNTED = "mounted://"  # Before the path of a bucket that is mounted as a folder, such as by gcsfuse.
_LOCK, _LEASE = ".lock", ".lease"
_LITTER = (_LOCK, _LEASE, ".DS_Store", "Thumbs.db", "lost+found")
_DOWNLOADS = 8  # At a time.

# gcsfs logs an error's traceback, and then raises it.
logging.getLogger("gcsfs").addFilter(lambda record: not record.exc_info)


def open_store(location: "str | os.PathLike[str] | Store") -> "Store":
    """Touches nothing yet."""
    if isinstance(location, Store):
        return location
    require(location, str | os.PathLike, "A folder is given by its path")
    text = os.fspath(location)
    if text.startswith("gs://"):
        _list_buckets_afresh()
        return BucketStore(epath.Path(text), text)
    if "://" in text and not text.startswith(MOUNTED):
        raise UserError(f"Cannot use {text}. Give a local folder, gs://BUCKET/PATH or {MOUNTED}/PATH.")
    root = epath.Path(Path(text.removeprefix(MOUNTED)).expanduser().absolute())
    return Store(root, text) if text.startswith(MOUNTED) else LocalStore(root, text)


def _list_buckets_afresh() -> None:
    """gcsfs keeps listings for ever, and so would miss what Orbax and the other hosts write."""
    import fsspec.config

    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False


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

    def __truediv__(self, name: str) -> "Store":
        return type(self)(self.root / name, f"{self.location.rstrip('/')}/{name}", self)

    def exists(self, name: str) -> bool:
        with reading(self / name), contextlib.suppress(*ABSENT):
            self._is_folder(self._path(name))
            return True
        return False

    def names(self) -> list[str]:
        """What the folder holds, apart from locks and the litter of file managers."""
        with reading(self), contextlib.suppress(*ABSENT):
            if not self._is_folder(self._path()):
                raise UserError(f"{self} is a file. Name a folder.")
            names = self._list(self._path())
            return sorted(name for name in names if name not in _LITTER and not name.endswith(PARTIAL))
        return []

    def read(self, name: str) -> bytes:
        with reading(self / name):
            return self._get(self._path(name))

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read(name))
        except ValueError as error:
            raise UserError(f"{self / name} is damaged ({error}). Restore it from a copy.") from None

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[epath.Path]:
        """A local copy of the folder, for a library that would take a failed read for a missing file."""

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
        """A reader sees the old file or the new one, never a part."""
        self.check_lease()
        with writing(self / name):
            self._put(self._path(name), content.encode() if isinstance(content, str) else content)

    def write_json(self, name: str, value: Any, indent: int | None = 2) -> None:
        self.write(name, json.dumps(value, indent=indent) + "\n")

    def delete(self, name: str) -> None:
        self.check_lease()
        with writing(self / name), contextlib.suppress(*ABSENT):
            self._remove(self._path(name))

    def move(self, folder: str, to: str) -> None:
        """Deletes nothing until all is copied."""
        for name in (self / folder)._files():
            self.write(f"{to}/{name}", self.read(f"{folder}/{name}"))
        self.delete(folder)

    def replace(self, name: str, to: str) -> None:
        """Puts one file in the place of another."""
        self.write(to, self.read(name))
        self.delete(name)

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Refuses a second writer. If one gets in during an outage, this one's writes raise from then on."""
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
        with reading(self), contextlib.suppress(*ABSENT):
            return self._get(self._path(_LEASE))
        return None

    def write_lease(self, content: bytes | None) -> None:
        with writing(self):
            self._remove(self._path(_LEASE)) if content is None else self._put(self._path(_LEASE), content)

    def _path(self, name: str = "") -> str:
        return os.fspath(self.root / name)

    def _files(self) -> list[str]:
        with reading(self):
            return self._find(self._path())

    def _is_folder(self, path: str) -> bool:
        return stat.S_ISDIR(os.stat(path).st_mode)  # `os.path.isdir` hides every error.

    def _list(self, path: str) -> list[str]:
        return os.listdir(path)

    def _find(self, path: str) -> list[str]:
        found = []
        for name in self._list(path):
            inner = os.path.join(path, name)
            found += [f"{name}/{file}" for file in self._find(inner)] if self._is_folder(inner) else [name]
        return found

    def _get(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def _put(self, path: str, content: bytes) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(content)

    def _remove(self, path: str) -> None:
        shutil.rmtree(path) if self._is_folder(path) else os.unlink(path)


class BucketStore(Store):
    """A folder in Google Cloud Storage. It makes no folders, and so needs no right on the bucket itself."""

    cache_heartbeats = 0

    @property
    def _client(self) -> Any:
        import fsspec

        return fsspec.filesystem("gcs")

    def _is_folder(self, path: str) -> bool:
        return self._client.info(path)["type"] == "directory"

    def _list(self, path: str) -> list[str]:
        return self._below(path, self._client.ls(path))

    def _find(self, path: str) -> list[str]:
        return self._below(path, self._client.find(path))

    def _below(self, path: str, listed: list[str]) -> list[str]:
        """Without the placeholders that some tools write for folders."""
        start = len(path.removeprefix("gs://")) + 1
        return [name[start:] for name in listed if name[start:] and not name.endswith("/")]

    def _get(self, path: str) -> bytes:
        return self._client.cat_file(path)

    def _put(self, path: str, content: bytes) -> None:
        self._client.pipe_file(path, content)

    def _remove(self, path: str) -> None:
        self._client.rm(glob.escape(path), recursive=True)


class LocalStore(Store):
    """A folder on a disk, where the system frees a lock as soon as its holder dies."""

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[epath.Path]:
        self._files()  # Raises if one of them cannot be looked at.
        yield self.root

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
