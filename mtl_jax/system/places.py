"""Finds the cache, the user's data folder and the shipped files on this machine."""

import contextlib
import os
import stat
from pathlib import Path

_CACHE_PARTS = {"arrays", "compiled", "files", "prepared", "public", "tables"}


def cache_folder() -> Path:
    """Returns the folder of downloads, tokenised data and compiled steps, which only the user can enter.

    All of it can be deleted at any time.
    """
    if given := os.environ.get("MTL_JAX_CACHE"):
        folder = Path(given).absolute()
    else:
        import platformdirs  # Only here, so that `benchmarks.gpu` runs without it.

        folder = Path(platformdirs.user_cache_dir("mtl_jax"))
    with contextlib.suppress(OSError):  # A cache that cannot be written is reported by whoever writes.
        _make_private(folder)
    return folder


def _make_private(cache: Path) -> None:
    """Closes the cache to other users. In a folder with other things, such as /tmp, closes only our parts."""
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    if set(os.listdir(cache)) <= _CACHE_PARTS and not cache.stat().st_mode & stat.S_ISVTX:
        with contextlib.suppress(PermissionError):  # It belongs to another user.
            cache.chmod(0o700)
            return
    for name in _CACHE_PARTS:
        with contextlib.suppress(OSError):
            (cache / name).mkdir(mode=0o700, exist_ok=True)
            (cache / name).chmod(0o700)


def downloads_allowed() -> bool:
    """Returns False if MTL_JAX_OFFLINE forbids downloads, of data sets, vectors and hub models alike."""
    return os.environ.get("MTL_JAX_OFFLINE", "0") in ("", "0")


def data_folder() -> Path | None:
    """Returns $MTL_JAX_DATA, the user's copy of the public data sets, or None if it is not set."""
    folder = os.environ.get("MTL_JAX_DATA")
    return Path(folder).expanduser().absolute() if folder else None


def shipped_folder(name: str) -> Path:
    """Returns the folder `configs` or `launch`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name
