"""Writing a file so that readers see all of it or none."""

import contextlib
import os
import sys
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

PARTIAL = ".partial"  # Ends the name of a file that is still being written.

_swept: set[Path] = set()
_sweeping = threading.Lock()


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a path to write to, which replaces `target` if the block ends well and is removed otherwise.

    After a kill, the next process that writes to the folder removes it.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    _sweep(target.parent.absolute())
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        with draft.open("xb") as held:
            _lock(held)
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())  # Or a power cut could leave the new name on an empty file.
            if sys.platform == "win32":  # It renames no open file.
                held.close()
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _sweep(folder: Path) -> None:
    """Removes the drafts that dead writers left in a folder, whose locks the system has freed.

    It runs once in a process, and so before that process has any draft there.
    """
    with _sweeping:
        if folder in _swept:
            return
        _swept.add(folder)
        for draft in folder.glob(f".*.{'[0-9a-f]' * 8}{PARTIAL}"):
            with contextlib.suppress(OSError), draft.open("r+b") as file:
                if _lock(file):
                    draft.unlink()


def _lock(file: IO[bytes]) -> bool:
    """Locks the file. Returns False if another process holds it, or the file system has no locks."""
    with contextlib.suppress(OSError, ImportError):
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
