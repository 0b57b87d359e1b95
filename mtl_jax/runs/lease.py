"""One writer at a time where there are no locks: the holder keeps rewriting a file, and others watch it."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Protocol

from mtl_jax.errors import RunError, UserError

logger = logging.getLogger(__name__)

_TERM = 3  # Heartbeats for which a renewal is trusted. A rival watches for longer before it takes over.


class LeaseFile(Protocol):
    """Its `str` is the folder's. Each call raises a `UserError` if the storage fails."""

    heartbeat: float  # Seconds between renewals.
    cache_heartbeats: int  # For how many of them a read may show the past.

    def read_lease(self) -> bytes | None: ...

    def write_lease(self, content: bytes | None) -> None: ...


def busy(folder: object) -> UserError:
    return UserError(f"Another process is writing to {folder}. Stop it, or choose another folder.")


class Lease:
    def __init__(self, file: LeaseFile) -> None:
        self._file = file
        self._owner = uuid.uuid4().hex.encode()
        self._renewing = threading.Lock()
        self._renewed = 0.0  # By the wall clock, which also runs while a machine is suspended.
        self._lost = False

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self._acquire()
        done = threading.Event()
        keeper = threading.Thread(target=self._keep, args=(done,), daemon=True)
        keeper.start()
        try:
            yield
        finally:
            done.set()
            keeper.join()
            with contextlib.suppress(UserError):  # Left behind, it only makes the next start wait.
                if self._still_ours():
                    self._file.write_lease(None)

    def check(self) -> None:
        """Raises unless this process may write. After an outage or a pause, it asks the storage first."""
        if time.time() - self._renewed > _TERM * self._file.heartbeat:
            self._renew()
        if self._lost:
            raise RunError(
                f"Another process has taken over {self._file}, so this one stops and writes nothing more. "
                "If that one has ended, run the same command again to resume."
            )

    def _acquire(self) -> None:
        file = self._file
        if (found := file.read_lease()) is not None:
            watch = _TERM + 1 + file.cache_heartbeats
            logger.info(f"Checking for {watch * file.heartbeat:.0f} s that nothing else writes to {file}...")
            for _ in range(2 * watch):
                time.sleep(file.heartbeat / 2)
                if (now := file.read_lease()) is None:
                    break
                if now != found:
                    raise busy(file)
        self._write()
        time.sleep(file.heartbeat / 5)  # Of two that begin together, the later write stands.
        if not self._still_ours():
            raise busy(file)

    def _keep(self, done: threading.Event) -> None:
        while not done.wait(self._file.heartbeat):
            with contextlib.suppress(UserError):  # If the fault lasts, `check` meets it too.
                self._renew()

    def _renew(self) -> None:
        with self._renewing:
            if self._still_ours():
                self._write()

    def _write(self) -> None:
        began = time.time()
        self._file.write_lease(self._owner + f" {began}".encode())
        self._renewed = began

    def _still_ours(self) -> bool:
        """A lease that is gone is lost too: a rival may have come, written and left."""
        if not self._lost:
            found = self._file.read_lease()
            # A write that failed on a mount can leave the file empty.
            self._lost = found is None or not self._owner.startswith(found[: len(self._owner)])
        return not self._lost
