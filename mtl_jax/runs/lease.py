"""One writer at a time where there are no locks: the holder keeps rewriting a file, and others watch it."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mtl_jax.errors import RunError, UserError

if TYPE_CHECKING:
    from mtl_jax.runs.storage import Store

logger = logging.getLogger(__name__)

_TERM = 3  # Heartbeats for which a renewal is trusted. A rival watches for longer before it takes over.


def busy(folder: object) -> UserError:
    """Returns the error for a folder that another process has locked."""
    return UserError(f"Another process is writing to {folder}. Stop it, or choose another folder.")


class Lease:
    """This process's right to write to a store, which a thread renews every `Store.heartbeat` seconds."""

    def __init__(self, store: "Store") -> None:
        self._store = store
        self._owner = uuid.uuid4().hex.encode()
        self._renewing = threading.Lock()
        self._renewed = 0.0  # By the wall clock, which also runs while a machine is suspended.
        self._lost = False

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Takes the lease for the block. Raises if another process is renewing it."""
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
                    self._store.write_lease(None)

    def check(self) -> None:
        """Raises unless this process may write. After an outage or a pause, it asks the storage first."""
        if time.time() - self._renewed > _TERM * self._store.heartbeat:
            self._renew()
        if self._lost:
            raise RunError(
                f"Another process has taken over {self._store}, so this one stops and writes nothing more. "
                "If that one has ended, run the same command again to resume."
            )

    def _acquire(self) -> None:
        store = self._store
        if (first := store.read_lease()) is not None:
            watch = _TERM + 1 + store.cache_heartbeats
            logger.info(
                f"Checking for {watch * store.heartbeat:.0f} s that nothing else writes to {store}..."
            )
            for _ in range(2 * watch):
                time.sleep(store.heartbeat / 2)
                if (now := store.read_lease()) is None:
                    break
                if now != first:
                    raise busy(store)
        self._write()
        time.sleep(store.heartbeat / 5)  # Of two that begin together, the later write stands.
        if not self._still_ours():
            raise busy(store)

    def _keep(self, done: threading.Event) -> None:
        while not done.wait(self._store.heartbeat):
            with contextlib.suppress(UserError):  # If the fault lasts, `check` meets it too.
                self._renew()

    def _renew(self) -> None:
        with self._renewing:
            if self._still_ours():
                self._write()

    def _write(self) -> None:
        began = time.time()
        self._store.write_lease(self._owner + f" {began}".encode())
        self._renewed = began

    def _still_ours(self) -> bool:
        """Returns whether the lease is ours. One that is gone is lost: a rival may have come and left."""
        if not self._lost:
            content = self._store.read_lease()
            # A write that failed on a mount can leave the file empty.
            self._lost = content is None or not self._owner.startswith(content[: len(self._owner)])
        return not self._lost
