"""Turns SIGTERM and Ctrl-C into requests to save and stop."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Iterator


@dataclasses.dataclass
class StopRequest:
    """The signal that asked training to stop, or 0 while none has."""

    signal_number: int = 0


@contextlib.contextmanager
def stop_requests() -> Iterator[StopRequest]:
    """Yields a `StopRequest` that records SIGTERM or Ctrl-C in the block. A second Ctrl-C stops at once.

    Only the main thread can listen for signals, so in another thread it records nothing.
    """
    request = StopRequest()

    def handle(number: int, frame: object) -> None:
        if number == signal.SIGINT and request.signal_number:
            raise KeyboardInterrupt
        request.signal_number = number

    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
