"""A limit on the time of work that cannot be paused, such as a linear model's fit.

The work measures its own speed, and gives up as soon as it sees that it would end too late.
"""

import contextlib
import contextvars
import dataclasses
import math
import time
from collections.abc import Iterator


class OutOfTime(Exception):
    """Says that some work would take longer than it may."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"it would take about {seconds:,.0f} s")


@dataclasses.dataclass
class Deadline:
    """When some work must end, on `time.monotonic`."""

    end: float = math.inf
    # What the work has measured of its model: the time to answer one text, and to compile before that.
    text_seconds: float = 0.0
    compile_seconds: float = 0.0

    @property
    def left(self) -> float:
        return self.end - time.monotonic()

    def expect(self, seconds: float) -> None:
        """Raises `OutOfTime` if so many more seconds would pass the deadline."""
        if seconds > self.left:
            raise OutOfTime(seconds)

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        """Makes this the result of `current_deadline`."""
        before = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(before)


_CURRENT: contextvars.ContextVar[Deadline | None] = contextvars.ContextVar("deadline", default=None)


def current_deadline() -> Deadline:
    """Returns the deadline that is in force, or else one that never comes."""
    return _CURRENT.get() or Deadline()
