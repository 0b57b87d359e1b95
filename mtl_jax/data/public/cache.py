"""Files in the cache that are made once, however many processes want them at the same time."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from pathlib import Path

import filelock

from mtl_jax.errors import UserError
from mtl_jax.places import cache_folder

logger = logging.getLogger(__name__)


def make_once(target: Path, make: Callable[[Path], None]) -> Path:
    """Calls `make` on a draft path unless `target` exists. What it writes there then becomes `target`."""
    if target.exists():
        return target
    draft = target.with_name(target.name + ".new")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(target.with_name(target.name + ".lock"))
        try:
            lock.acquire(timeout=2)
        except filelock.Timeout:
            logger.info("Waiting for another process, which is writing %s.", target)
            lock.acquire()
        try:
            if not target.exists():
                make(draft)
                draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
            lock.release()
    except OSError as error:
        raise UserError(
            f"Cannot make {target}: {error}. If the cache, {cache_folder()}, is full or read-only, "
            "set MTL_JAX_CACHE to another folder."
        ) from None
    return target


def stamp(paths: Iterable[Path], *more: object) -> str:
    """A short name that changes whenever one of the files does."""
    stats = [(str(path.resolve()), path.stat()) for path in paths]
    facts = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
    return hashlib.sha256(repr((facts, more)).encode()).hexdigest()[:16]
