"""`metrics.jsonl` and TensorBoard's events. Both are views of the lines that checkpoints hold."""

import json
import logging
import struct
import time
from typing import Any

from mtl_jax.runs.faults import StorageError
from mtl_jax.runs.storage import Store

logger = logging.getLogger(__name__)

METRICS, EVENTS = "metrics.jsonl", "tensorboard"
Line = dict[str, Any]
_SECONDS_BETWEEN_WRITES = 15


def read_lines(store: Store) -> list[Line]:
    return [json.loads(line) for line in store.read(METRICS).splitlines()] if store.exists(METRICS) else []


class LogWriter:
    """A bucket cannot append, so the lines are rewritten whole, and new events go to a new file."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lines: list[Line] = []
        self._written = 0
        self._last_write = -float("inf")

    def write(self, lines: list[Line], force: bool = False) -> None:
        """If the storage fails, training goes on, and the next write makes up for this one."""
        self._lines = lines
        if not force and time.monotonic() - self._last_write < _SECONDS_BETWEEN_WRITES:
            return
        try:
            self.flush()
        except StorageError as error:
            logger.warning(f"The logs will be written later. {error.cause}")
            self._last_write = time.monotonic()

    def flush(self) -> None:
        """Writes what is still owed, or raises."""
        if len(lines := self._lines) <= self._written:
            return
        if not self._written:
            self._store.delete(EVENTS)  # They may reach past the checkpoint that this run resumes.
        self._store.write(METRICS, "".join(json.dumps(line) + "\n" for line in lines))
        name = f"events.out.tfevents.{int(time.time())}.{lines[-1]['step']:09d}"
        self._store.write(f"{EVENTS}/{name}", _events(lines[self._written :]))
        self._written, self._last_write = len(lines), time.monotonic()


def _events(lines: list[Line]) -> bytes:
    """TFRecords, framed here since tensorboardX's own writer appends."""
    from tensorboardX.proto import event_pb2, summary_pb2
    from tensorboardX.record_writer import masked_crc32c

    events = [event_pb2.Event(wall_time=time.time(), file_version="brain.Event:2")]
    for line in lines:
        scalars = {tag: value for tag, value in line.items() if isinstance(value, float)}
        values = [summary_pb2.Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        events.append(
            event_pb2.Event(
                wall_time=time.time(), step=line["step"], summary=summary_pb2.Summary(value=values)
            )
        )

    def checked(content: bytes) -> bytes:
        return content + struct.pack("<I", masked_crc32c(content))

    records = (event.SerializeToString() for event in events)
    return b"".join(checked(struct.pack("<Q", len(record))) + checked(record) for record in records)
