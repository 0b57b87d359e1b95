"""`metrics.jsonl` and TensorBoard's events. Both are views of the lines that checkpoints hold."""

import io
import json
import logging
import threading
import time
from collections.abc import Iterable
from typing import Any

from mtl_jax.errors import UserError
from mtl_jax.runs.storage import Store

logger = logging.getLogger(__name__)

METRICS, EVENTS = "metrics.jsonl", "tensorboard"
SPEED = "speed/"  # Begins the keys of a line that depend on the machine.
Line = dict[str, Any]
_SECONDS_BETWEEN_WRITES = 15


def read_lines(store: Store) -> list[Line]:
    """Returns the lines of a run's `metrics.jsonl`, or none if it has no such file."""
    whole = store.read(METRICS).rpartition(b"\n")[0] if store.exists(METRICS) else b""  # A kill may cut one.
    return [json.loads(line) for line in whole.splitlines()]


class LogWriter:
    """Writes a run's log lines to `metrics.jsonl` and to TensorBoard's event files, from a thread of its own.

    A bucket cannot append, so each write's events go to a new file.
    """

    def __init__(self, store: Store, events: bool = True) -> None:
        self._store, self._writes_events = store, events
        self._lines: list[Line] = []
        self._in_file = self._in_events = 0  # How many lines each has.
        self._last_write = -float("inf")
        self._writing: threading.Thread | None = None

    def add(self, lines: Iterable[Line]) -> None:
        """Takes further lines. The first ones replace all that the folder holds."""
        self._lines += lines

    def write(self, force: bool = False) -> None:
        """Starts a write if none is under way, and `force` is set or the last one is old enough."""
        due = force or time.monotonic() - self._last_write > _SECONDS_BETWEEN_WRITES
        if due and not (self._writing and self._writing.is_alive()):
            self._writing, self._last_write = threading.Thread(target=self._try_to_write), time.monotonic()
            self._writing.start()

    def flush(self, must: bool = True) -> None:
        """Writes the lines that are not yet stored. If it `must` and cannot, it raises `StorageError`."""
        if self._writing:
            self._writing.join()
        (self._write if must else self._try_to_write)()

    def _try_to_write(self) -> None:
        """If the storage fails, training goes on, and the next write makes up for this one."""
        try:
            self._write()
        except UserError as error:
            logger.warning(f"The logs will be written later. {getattr(error, 'cause', error)}")

    def _write(self) -> None:
        count = len(self._lines)
        if count > (stored := self._in_file):
            self._in_file = 0  # After a failure, nobody knows how the file ends.
            text = "".join(json.dumps(line) + "\n" for line in self._lines[stored:count]).encode()
            (self._store.append if stored else self._store.write)(METRICS, text)
            self._in_file = count
        if self._writes_events and count > self._in_events:
            if not self._in_events:
                self._store.delete(EVENTS)  # They may reach past the checkpoint that this run resumes.
            name = f"events.out.tfevents.{int(time.time())}.{self._lines[count - 1]['step']:09d}"
            self._store.write(f"{EVENTS}/{name}", _events(self._lines[self._in_events : count]))
            self._in_events = count


def _events(lines: list[Line]) -> bytes:
    """Returns an event file with the lines' scalars."""
    # TensorBoard's own classes, since tensorboardX takes seconds to import PyTorch and the clouds' clients.
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    writer = RecordWriter(content := io.BytesIO())
    writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
    for line in lines:
        scalars = [{"tag": tag, "simple_value": x} for tag, x in line.items() if isinstance(x, float)]
        event = Event(wall_time=time.time(), step=line["step"], summary={"value": scalars})
        writer.write(event.SerializeToString())
    return content.getvalue()
