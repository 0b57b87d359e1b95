"""All access to a run or study folder, in calls that a bucket serves: whole files, no append, no rename."""

import contextlib
import errno
import json
import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from etils import epath

from mtl_jax.errors import RunError, UserError

logger = logging.getLogger(__name__)

MOUNTED = "mounted://"  # Before the path of a bucket that is mounted as a folder, such as by gcsfuse.
_LOCK, _LEASE, _PARTIAL = ".lock", ".lease", ".partial"
_LITTER = (_LOCK, _LEASE, ".DS_Store", "Thumbs.db", "lost+found")


def open_store(location: "str | os.PathLike[str] | Store") -> "Store":
    """Touches nothing yet."""
    if isinstance(location, Store):
        return location
    text = os.fspath(location)
    if text.startswith("gs://"):
        _list_buckets_afresh()
        return Store(epath.Path(text), text)
    if "://" in text and not text.startswith(MOUNTED):
        raise UserError(f"Cannot use {text}. Give a local folder, gs://BUCKET/PATH or {MOUNTED}/PATH.")
    root = epath.Path(Path(text.removeprefix(MOUNTED)).expanduser().absolute())
    return Store(root, text) if text.startswith(MOUNTED) else LocalStore(root, text)


def _list_buckets_afresh() -> None:
    """gcsfs keeps listings for ever, and so would miss what Orbax and the other hosts write."""
    import fsspec.config

    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False


def is_full_disk(error: BaseException | None) -> bool:
    """Orbax's back end reports it in a ValueError."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))


@contextlib.contextmanager
def writing(place: object) -> Iterator[None]:
    """Says plainly why a write failed."""
    try:
        yield
    except (OSError, ValueError) as error:
        if is_full_disk(error):
            raise RunError(
                f"There is no space left to write {place}. What was saved before is intact: "
                f"free some space and run the same command again."
            ) from None
        if isinstance(error, OSError):
            raise UserError(
                f"Cannot write {place}: {error}. Choose a folder that you may write to."
            ) from None
        raise


class Store:
    """A folder in a bucket. Names are relative, with `/` between their parts."""

    heartbeat = 5.0  # Seconds between renewals of the lease.

    def __init__(self, root: epath.Path, location: str) -> None:
        self.root = root
        self.location = location  # As the user gave it, and as `open_store` takes it.

    def __str__(self) -> str:
        return self.location

    def __truediv__(self, name: str) -> "Store":
        return type(self)(self.root / name, f"{self.location.rstrip('/')}/{name}")

    def exists(self, name: str) -> bool:
        return (self.root / name).exists()

    def names(self) -> list[str]:
        """What the folder holds, apart from locks and the litter of file managers."""
        try:
            if not self.root.exists():
                return []
            if not self.root.is_dir():
                raise UserError(f"{self} is a file. Name a folder.")
            # A bucket may list a placeholder for the folder itself.
            names = [path.name for path in self.root.iterdir() if path != self.root]
        except OSError as error:
            raise UserError(f"Cannot read {self}: {error.strerror or error}.") from None
        return sorted(name for name in names if name not in _LITTER and not name.endswith(_PARTIAL))

    def read(self, name: str) -> bytes:
        try:
            return (self.root / name).read_bytes()
        except OSError as error:
            raise UserError(f"Cannot read {self / name}: {error.strerror or error}.") from None

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read(name))
        except ValueError as error:
            raise UserError(f"{self / name} is damaged ({error}). Restore it from a copy.") from None

    def write(self, name: str, content: bytes | str) -> None:
        """A reader sees the old file or the new one, never a part."""
        with writing(self / name):
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            self._put(self.root / name, content.encode() if isinstance(content, str) else content)

    def write_json(self, name: str, value: Any, indent: int | None = 2) -> None:
        self.write(name, json.dumps(value, indent=indent) + "\n")

    def delete(self, name: str) -> None:
        path = self.root / name
        with writing(self / name):
            path.rmtree() if path.is_dir() else path.unlink(missing_ok=True)

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Refuses a second writer. A bucket has no locks, so the writer keeps renewing a lease."""
        if (found := self._lease()) is not None:
            logger.info(f"Checking that nothing else is writing to {self}...")
            for _ in range(8):
                time.sleep(self.heartbeat / 2)
                if (now := self._lease()) is None:
                    break
                if now != found:
                    raise self._busy()
        owner, done = uuid.uuid4().hex, threading.Event()
        self.write(_LEASE, owner)
        time.sleep(self.heartbeat / 5)  # Of two that begin together, the later write stands.
        if not (self._lease() or b"").startswith(owner.encode()):
            raise self._busy()

        def renew() -> None:
            while not done.wait(self.heartbeat):
                with contextlib.suppress(UserError):
                    self.write(_LEASE, f"{owner} {time.time()}")

        renewing = threading.Thread(target=renew, daemon=True)
        renewing.start()
        try:
            yield
        finally:
            done.set()
            renewing.join()
            self.delete(_LEASE)

    def _put(self, path: epath.Path, content: bytes) -> None:
        path.write_bytes(content)

    def _lease(self) -> bytes | None:
        try:
            return (self.root / _LEASE).read_bytes()
        except FileNotFoundError:
            return None

    def _busy(self) -> UserError:
        return UserError(f"Another process is training in {self}. Stop it, or choose another --workdir.")


class LocalStore(Store):
    """A folder on a disk, where the system frees a lock as soon as its holder dies."""

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        lock = filelock.FileLock(os.fspath(self.root / _LOCK), blocking=False)
        with writing(self):
            self.root.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise self._busy() from None
        try:
            yield
        finally:
            lock.release()

    def _put(self, path: epath.Path, content: bytes) -> None:
        partial = Path(path.parent, f".{path.name}.{os.getpid()}{_PARTIAL}")
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # Or a power cut could leave the new name on an empty file.
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
