"""Keeps a process that trains many models from running out of memory mappings."""

import gc
from pathlib import Path

import jax

from mtl_jax.training.compiling import compiled_steps

_MAPPINGS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")


def drop_programs_if_many() -> None:
    """Drops the compiled programs once the process has half of the mappings that Linux allows it.

    A program for a CPU takes thousands of mappings, and XLA aborts the process when none is left.
    """
    if _LIMIT.exists() and 2 * _MAPPINGS.read_bytes().count(b"\n") > int(_LIMIT.read_text()):
        compiled_steps.cache_clear()
        jax.clear_caches()
        gc.collect()
