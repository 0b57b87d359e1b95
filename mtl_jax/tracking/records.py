"""Keeps a folder's records in its trackers, so that no tracker can stop or stall the work."""

import contextlib
import logging
import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mtl_jax.config import Config
from mtl_jax.config.overrides import flatten
from mtl_jax.runs.files import TRACKED
from mtl_jax.runs.logs import Line
from mtl_jax.runs.storage import Store
from mtl_jax.tracking import TRACKERS
from mtl_jax.tracking.base import Status, Subject, Tracker

logger = logging.getLogger(__name__)

_SECONDS_TO_FINISH, _SECONDS_TO_STOP = 120, 10


class _Sender:
    """Makes one tracker's calls on a thread. A call that fails is skipped, and only the first is reported."""

    def __init__(self, name: str, store: Store, subject: Subject) -> None:
        self.name, self._store, self._subject = name, store, subject
        self._calls: queue.SimpleQueue[Callable[[Tracker], None] | None] = queue.SimpleQueue()
        self._warned = False
        self.thread = threading.Thread(target=self._serve, daemon=True)
        self.thread.start()

    def send(self, call: Callable[[Tracker], None] | None) -> None:
        """Queues a call, or None for the end."""
        self._calls.put(call)

    def _serve(self) -> None:
        try:
            tracker = self._open()
        except Exception as error:  # Each library has errors of its own.
            return self._warn(error)
        for call in iter(self._calls.get, None):
            try:
                call(tracker)
            except Exception as error:
                self._warn(error)

    def _open(self) -> Tracker:
        tracker, file = TRACKERS[self.name](), f"{TRACKED}/{self.name}"
        before = self._store.read(file).decode() if self._store.exists(file) else None
        if (record := tracker.open(self._subject, before)) != before:
            self._store.write(file, record)
        return tracker

    def _warn(self, error: Exception) -> None:
        if not self._warned:
            cause = str(error).strip().partition("\n")[0][:300]
            logger.warning(f"The tracker {self.name} failed ({cause}). All results are in {self._store}.")
        self._warned = True


class Records:
    """A folder's record in each of the config's trackers. `tracked` gives one."""

    def __init__(self, config: Config, store: Store, study: str | None) -> None:
        names = [name for name in config.train.trackers if name in TRACKERS]
        self._senders = [
            _Sender(name, store, _subject(config, store, study)) for name in dict.fromkeys(names)
        ]

    def log(self, line: Line) -> None:
        """Adds the numbers of a log line to the curves, at its `step`."""
        metrics = {key: value for key, value in line.items() if isinstance(value, float)}
        for sender in self._senders:
            sender.send(lambda tracker: tracker.log(line["step"], metrics))

    def summarise(self, tree: Mapping[str, Any]) -> None:
        """Stores the numbers in nested dicts as final scores, under keys such as `test/books/accuracy`."""
        scores = dict(_numbers(tree))
        for sender in self._senders:
            sender.send(lambda tracker: tracker.summarise(scores))

    def close(self, status: Status) -> None:
        """Ends the records, and waits a while for what is still to be sent."""
        for sender in self._senders:
            sender.send(lambda tracker: tracker.close(status))
            sender.send(None)
        for sender in self._senders:
            sender.thread.join(_SECONDS_TO_FINISH if status == "finished" else _SECONDS_TO_STOP)
            if sender.thread.is_alive():
                logger.warning(f"The tracker {sender.name} does not answer, so its record may be incomplete.")


@contextlib.contextmanager
def tracked(config: Config, store: Store, study: str | None = None) -> Iterator[Records]:
    """Yields the records of the work in a folder, which may be part of a `study`, and closes them after."""
    records, status = Records(config, store, study), "failed"
    try:
        yield records
        status = "finished"
    except KeyboardInterrupt:
        status = "stopped"
        raise
    finally:
        records.close(status)  # type: ignore[arg-type]


def _subject(config: Config, store: Store, study: str | None) -> Subject:
    values = {
        key: value if isinstance(value, int | float | str | None) else str(value)
        for key, value in flatten(config).items()
    }
    return Subject(store.root.name, study, store.absolute, values)


def _numbers(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{key}/")
        elif isinstance(value, int | float) and not isinstance(value, bool):
            yield prefix + key, float(value)
