"""Where things are on the user's machine."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Downloads, tokenised data and compiled steps. All of it can be deleted at any time."""
    if given := os.environ.get("MTL_JAX_CACHE"):
        return Path(given).absolute()
    import platformdirs  # Only here, so that `benchmarks.gpu` runs without it.

    return Path(platformdirs.user_cache_dir("mtl_jax"))


def data_folder() -> Path | None:
    """The user's own copy of the public data sets, if there is one."""
    folder = os.environ.get("MTL_JAX_DATA")
    return Path(folder).expanduser().absolute() if folder else None


def shipped_folder(name: str) -> Path:
    """`configs` or `launch`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name
