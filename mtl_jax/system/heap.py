"""Keeps a step's scratch memory for the next step, within a bound. Only glibc's allocator is tuned."""

import ctypes
import mmap
import os
import platform
from pathlib import Path

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = 1, -1, -4, -8
# Without fast bins, the slivers that aligning cuts from a block can join it again when it is freed.
_SETTINGS = {_M_ARENA_MAX: 1, _M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1, _M_MXFAST: 0}
_SLACK = 1.5  # How much the process may hold, over the most that a step has needed.
_STATUS = Path("/proc/self/statm")


def resident_bytes() -> int:
    return int(_STATUS.read_text().split()[1]) * mmap.PAGESIZE


class Heap:
    def __init__(self) -> None:
        self._libc: ctypes.CDLL | None = None
        self._limit = 0.0
        self._just_trimmed = False

    def keep_freed_memory(self) -> None:
        """XLA allocates a step's scratch memory anew each step. Keeping it saves faulting in every page."""
        users_own = any(name.startswith("MALLOC_") for name in os.environ)
        if platform.libc_ver()[0] == "glibc" and _STATUS.exists() and not users_own:
            self._libc = ctypes.CDLL(None)
            for option, value in _SETTINGS.items():
                self._libc.mallopt(option, value)

    def trim(self) -> None:
        """Gives back what is free, and forgets how much the steps so far needed."""
        if self._libc is not None:
            self._libc.malloc_trim(0)
            self._limit, self._just_trimmed = 0.0, False

    def between_steps(self) -> None:
        """Small objects settle in a freed block, which then no longer fits a step. Such blocks pile up."""
        if self._libc is None:
            return
        if self._just_trimmed:  # What is resident now is what the last step needed.
            self._limit, self._just_trimmed = max(self._limit, _SLACK * resident_bytes()), False
        elif resident_bytes() > self._limit:
            self._libc.malloc_trim(0)
            self._just_trimmed = True


HEAP = Heap()  # A process has one.
