import os
import platform
import subprocess
import sys

import pytest

# A heap with a hole for each size of step, which lasting objects keep apart.
STEPS = """
import resource, sys
import numpy as np
from mtl_jax.system.heap import HEAP, resident_bytes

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

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")


def blocks_held_and_page_faults(tidy, shapes):
    command = [sys.executable, "-c", STEPS, str(tidy), str(shapes)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    environment["NUMPY_MADVISE_HUGEPAGE"] = "0"
    return map(float, subprocess.check_output(command, env=environment).split())


def test_freed_blocks_that_no_longer_fit_do_not_pile_up():
    untended, _ = blocks_held_and_page_faults(tidy=0, shapes=12)
    tended, _ = blocks_held_and_page_faults(tidy=1, shapes=12)
    assert untended > 10
    assert tended < 5


def test_a_block_that_fits_is_not_faulted_in_again():
    _, faults = blocks_held_and_page_faults(tidy=1, shapes=1)
    assert faults < 500  # One block is 10,000 pages.
