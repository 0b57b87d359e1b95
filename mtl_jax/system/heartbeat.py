"""Says what a command is busy with, whenever it has printed nothing for some seconds."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator

logger = logging.getLogger(__name__)

SILENCE = 8.0  # Seconds. With the watch's own delay, no gap reaches ten.

_activities: list[tuple[str, float]] = []  # Each with its start, the innermost last.
_last_output = time.monotonic()


@contextlib.contextmanager
def doing(activity: str) -> Iterator[None]:
    """Names the work of a block, such as `compiling`. Outside all such blocks, silence is no news."""
    entry = (activity, time.monotonic())
    _activities.append(entry)
    try:
        yield
    finally:
        _activities.remove(entry)


def note_output() -> None:
    """Records that the user has just been shown something."""
    global _last_output
    _last_output = time.monotonic()


@contextlib.contextmanager
def heartbeat() -> Iterator[None]:
    """Logs the innermost activity after each long silence, from a thread of its own."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(SILENCE / 16):
            activities, now = list(_activities), time.monotonic()
            if not activities:
                note_output()
            elif now - _last_output > SILENCE:
                logger.info(f"Still {activities[-1][0]}, after {now - activities[-1][1]:,.0f} s.")
                note_output()

    note_output()
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
