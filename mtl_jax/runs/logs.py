"""`metrics.jsonl` and TensorBoard's events. Both are views of the lines that checkpoints hold."""

import json
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

from mtl_jax.runs.faults import StorageError, writing
from mtl_jax.runs.storage import Store

logger = logging.getLogger(__name__)

METRICS, EVENTS = "metrics.jsonl", "tensorboard"
Line = dict[str, Any]
_SECONDS_BETWEEN_WRITES = 15


def read_lines(store: Store) -> list[Line]:
    """Returns the lines of a run's `metrics.jsonl`, or none if it has no such file."""
    return [json.loads(line) for line in store.read(METRICS).splitlines()] if store.exists(METRICS) else []


class LogWriter:
    """Writes a run's log lines to `metrics.jsonl` and to TensorBoard's event files.

    A bucket cannot append, so the lines are rewritten whole, and new events go to a new file.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lines: list[Line] = []
        self._written = 0
        self._last_write = -float("inf")

    def write(self, lines: list[Line], force: bool = False) -> None:
        """Takes all lines so far, and writes them if `force` is set or the last write is old enough.

        If the storage fails, training goes on, and the next write makes up for this one.
        """
        self._lines = lines
        if not force and time.monotonic() - self._last_write < _SECONDS_BETWEEN_WRITES:
            return
        try:
            self.flush()
        except StorageError as error:
            logger.warning(f"The logs will be written later. {error.cause}")
            self._last_write = time.monotonic()

    def flush(self) -> None:
        """Writes the lines that are not yet stored. Raises `StorageError` if it cannot."""
        if len(lines := self._lines) <= self._written:
            return
        if not self._written:
            self._store.delete(EVENTS)  # They may reach past the checkpoint that this run resumes.
        self._store.write(METRICS, "".join(json.dumps(line) + "\n" for line in lines))
        name = f"events.out.tfevents.{int(time.time())}.{lines[-1]['step']:09d}"
        self._store.write(f"{EVENTS}/{name}", _events(lines[self._written :]))
        self._written, self._last_write = len(lines), time.monotonic()


def _events(lines: list[Line]) -> bytes:
    """Returns an event file with the lines' scalars. The writer appends, so it works in a local folder."""
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event

    with writing(tempfile.gettempdir()), tempfile.TemporaryDirectory(prefix="mtl_jax_") as folder:
        writer = EventsWriter(f"{folder}/events")
        for line in lines:
            scalars = [{"tag": tag, "simple_value": x} for tag, x in line.items() if isinstance(x, float)]
            writer.write_event(Event(wall_time=time.time(), step=line["step"], summary={"value": scalars}))
        writer.close()
        return next(Path(folder).iterdir()).read_bytes()
