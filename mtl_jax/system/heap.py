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
_STATUS, _HUGE_PAGES = Path("/proc/self/statm"), Path("/sys/kernel/mm/transparent_hugepage/enabled")
_ROOM = 4 * 2**30  # Of addresses, which take no memory until they are used.


def resident_bytes() -> int:
    return int(_STATUS.read_text().split()[1]) * mmap.PAGESIZE


class Heap:
    def __init__(self) -> None:
        self._libc: ctypes.CDLL | None = None
        self._limit = 0.0
        self._after_trim = self._before_step = 0  # Resident bytes.

    def keep_freed_memory(self) -> None:
        """Tells glibc to keep freed memory, unless the user has set a `MALLOC_` variable.

        XLA allocates a step's scratch memory anew each step. Keeping it saves faulting in every page.
        """
        users_own = any(name.startswith("MALLOC_") for name in os.environ)
        if platform.libc_ver()[0] == "glibc" and _STATUS.exists() and not users_own:
            self._libc = ctypes.CDLL(None)
            for option, value in _SETTINGS.items():
                self._libc.mallopt(option, value)
            _make_room_in_huge_pages(self._libc)

    def trim(self) -> None:
        """Gives back what is free, and forgets how much the steps so far needed."""
        if self._libc is not None:
            _give_back(self._libc)
            self._limit, self._after_trim = 0.0, 0

    def between_steps(self) -> None:
        """Gives back free memory once the process holds much more than its largest step needs.

        Small objects settle in a freed block, which then no longer fits a step. Such blocks pile up.
        """
        if self._libc is None:
            return
        held = resident_bytes()
        if self._after_trim:  # On a tidy heap, the last step would have needed at least what it added.
            self._limit = max(self._limit, _SLACK * (self._after_trim + held - self._before_step))
        if held > self._limit:
            _give_back(self._libc)
            held = self._after_trim = resident_bytes()
        self._before_step = held


def _give_back(libc: ctypes.CDLL) -> None:
    libc.malloc_trim(0)
    _make_room_in_huge_pages(libc)  # Trimming takes the room away.


def _make_room_in_huge_pages(libc: ctypes.CDLL) -> None:
    """Extends the heap with addresses that Linux backs with huge pages, where it does so only on request.

    A step runs through far more small pages than the processor keeps the addresses of.
    """
    if not (_HUGE_PAGES.exists() and "[madvise]" in _HUGE_PAGES.read_text()):
        return
    size = min(_ROOM, os.sysconf("SC_PHYS_PAGES") // 4 * mmap.PAGESIZE)
    libc.valloc.restype = ctypes.c_void_p
    if block := ctypes.c_void_p(libc.valloc(ctypes.c_size_t(size))):
        libc.madvise(block, ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
        libc.free(block)


HEAP = Heap()  # A process has one.
