"""The functions that run in the worker processes of the local executor."""

import contextlib
import logging
import os
import signal
import threading
from multiprocessing.connection import Connection
from typing import Any

from mtl_jax.errors import Interrupted
from mtl_jax.system.runtime import configure

_training = threading.Lock()


def initialise(cores: list[int], study: Connection) -> None:
    """Confines this process to `cores`, sends its logs to `study`, and makes it end with the study."""
    if hasattr(os, "setsid"):
        os.setsid()  # Ctrl-C then reaches it through the study, and so only once.
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    os.dup2(2, 1)  # Standard output is for the study's tables.
    threading.Thread(target=_stop_with, args=(study,), daemon=True).start()
    configure()
    logger = logging.getLogger("mtl_jax")
    logger.handlers, logger.propagate = [_Forwarder(study)], False
    logger.setLevel(logging.INFO)


def train(job: str, devices: int | None) -> Any:
    """Trains one job, given as JSON. Returns None, its `Failure`, or the exit status after a signal."""
    from mtl_jax.study.executors.base import Job

    with _training:
        try:
            return Job.from_json(job).run(devices)
        except Interrupted as stop:
            return stop.status


def _stop_with(study: Connection) -> None:
    """Waits until the study sends anything or dies, lets the run save a checkpoint, and exits."""
    with contextlib.suppress(OSError):
        study.poll(None)
    os.kill(os.getpid(), signal.SIGTERM)
    with _training:
        os._exit(128 + signal.SIGTERM)


class _Forwarder(logging.Handler):
    def __init__(self, study: Connection) -> None:
        super().__init__()
        self._study = study

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(ConnectionError):  # Without a reader, the run must still be saved.
            self._study.send((record.name, record.levelno, record.getMessage()))
