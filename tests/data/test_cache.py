"""Who can read the cache."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest

from mtl_jax.config import TaskConfig
from mtl_jax.system.cache import cached_arrays
from mtl_jax.system.places import cache_folder


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MTL_JAX_CACHE", str(tmp_path / "cache"))
    umask = os.umask(0o022)
    yield tmp_path / "cache"
    os.umask(umask)


@pytest.mark.parametrize("exists", [False, True])
def test_the_cache_and_its_entries_are_private(cache, exists):
    if exists:
        (cache / "compiled").mkdir(parents=True)
    table = Path(TaskConfig(train=[("a text", "a label")]).train)
    cached_arrays(["key"], lambda: {"tokens": np.arange(3)})
    (arrays,) = cache.glob("arrays/*.npz")
    assert (mode(cache), mode(table), mode(arrays)) == (0o700, 0o600, 0o600)


def test_in_a_folder_with_other_things_only_the_caches_parts_are_closed(cache):
    (cache / "website").mkdir(parents=True)
    (cache / "tables").mkdir()
    assert cache_folder() == cache
    assert mode(cache) == mode(cache / "website") == 0o755
    assert {mode(cache / name) for name in ("tables", "compiled", "arrays", "files", "prepared")} == {0o700}
