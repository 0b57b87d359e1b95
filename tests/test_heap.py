import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

# A heap with a hole for each size of step, which lasting objects keep apart.
STEPS = """
import resource, sys
import numpy as np
from mtl_jax.system import heap
from mtl_jax.system.heap import HEAP, resident_bytes

heap._make_room_in_huge_pages = lambda libc: None  # So that each fault counts.
tidy, shapes = map(int, sys.argv[1:])
HEAP.keep_freed_memory()
sizes = [40_000_000 + 10_000 * shape for shape in range(shapes)]
lasting = [(np.empty(size, np.uint8), np.empty(10_000_000, np.uint8)) for size in sizes]
lasting = [wall for _, wall in lasting]
start, peak = resident_bytes(), 0
for step in range(24):
    if tidy:
        HEAP.between_steps()
    if step == 4:
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    np.ones(sizes[step % shapes], np.uint8)
    peak = max(peak, resident_bytes() - start)
print(peak / sizes[0], resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults)
"""

# In small pages, so that each fault counts.
SMALL_AND_LARGE_STEPS = """
import resource
import numpy as np
from mtl_jax.system import heap

heap._make_room_in_huge_pages = lambda libc: None
heap.HEAP.keep_freed_memory()
for step in range(24):
    heap.HEAP.between_steps()
    if step == 4:
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    np.ones((1_000_000, 80_000_000)[step % 2], np.uint8)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults)
"""

# Whether the mapping of a new block has the flag that asks for huge pages, before a trim and after it.
HUGE_PAGES = """
import re
import numpy as np
from mtl_jax.system.heap import HEAP

HEAP.keep_freed_memory()
for _ in range(2):
    middle = np.ones(40_000_000, np.uint8).ctypes.data + 20_000_000
    mappings = re.findall(r"(?ms)^(\\w+)-(\\w+) .*?^VmFlags:(.*?)$", open("/proc/self/smaps").read())
    print(*(int("hg" in flags) for start, end, flags in mappings if int(start, 16) <= middle < int(end, 16)))
    HEAP.trim()
"""

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")


def figures_of(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    environment["NUMPY_MADVISE_HUGEPAGE"] = "0"
    return list(map(float, subprocess.check_output(command, env=environment).split()))


def blocks_held_and_page_faults(tidy, shapes):
    return figures_of(STEPS, tidy, shapes)


def test_freed_blocks_that_no_longer_fit_do_not_pile_up():
    untended, _ = blocks_held_and_page_faults(tidy=0, shapes=12)
    tended, _ = blocks_held_and_page_faults(tidy=1, shapes=12)
    assert untended > 10
    assert tended < 5


def test_a_block_that_fits_is_not_faulted_in_again():
    _, faults = blocks_held_and_page_faults(tidy=1, shapes=1)
    assert faults < 500  # One block is 10,000 pages.


def test_a_large_step_that_follows_a_small_one_keeps_its_memory():
    (faults,) = figures_of(SMALL_AND_LARGE_STEPS)
    assert faults < 500


def test_the_heap_asks_for_huge_pages_also_after_a_trim():
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    if not (setting.exists() and "[madvise]" in setting.read_text()):
        pytest.skip("this system does not give huge pages on request")
    assert figures_of(HUGE_PAGES) == [1, 1]
