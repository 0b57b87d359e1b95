"""The program of one of `workers.py`'s processes. Its arguments are the cores that it may use."""

import contextlib
import json
import logging
import os
import pickle
import queue
import signal
import sys
import threading
from typing import Any

from mtl_jax.errors import Interrupted
from mtl_jax.runs.storage import open_store
from mtl_jax.study.running import attempt
from mtl_jax.study.workers import SEPARATOR
from mtl_jax.system.runtime import configure


def _answer(**fields: Any) -> None:
    with contextlib.suppress(BrokenPipeError):  # Without a reader, the run must still be saved.
        os.write(1, f"{SEPARATOR}{json.dumps(fields)}\n".encode())


class _ToTheStudy(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _answer(name=record.name, level=record.levelno, message=record.getMessage())


def _listen(requests: queue.SimpleQueue[Any]) -> None:
    """The input ends when the study does, even if that was killed."""
    try:
        with open(0, "rb") as stream, contextlib.suppress(EOFError):
            while True:
                requests.put(pickle.load(stream))
    finally:
        requests.put(None)
        os.kill(os.getpid(), signal.SIGTERM)


def main() -> int:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, map(int, sys.argv[1:]))
    configure()
    logger = logging.getLogger("mtl_jax")
    logger.handlers, logger.propagate = [_ToTheStudy()], False
    logger.setLevel(logging.INFO)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    try:
        for config, location, devices in iter(requests.get, None):
            _answer(failure=attempt(config, open_store(location), devices))
    except Interrupted as stop:
        return stop.status
    return 0


if __name__ == "__main__":
    sys.exit(main())
