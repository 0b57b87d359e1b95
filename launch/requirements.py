"""The Python and the libraries that workers install: the same as this side has."""

import re
import sys
from importlib import metadata

from mtl_jax.errors import UserError
from mtl_jax.system.places import shipped_folder

_PINNED_PYTHON = "3.11"  # The version that a checkout's requirements.txt is resolved for.


def worker_requirements() -> tuple[str, list[str]]:
    """Returns the workers' Python version, and the lines of their requirements file."""
    top = shipped_folder("launch").parent  # Of the checkout, or the package itself in a wheel.
    if (top / "requirements.txt").is_file():
        python, lines = _PINNED_PYTHON, (top / "requirements.txt").read_text().splitlines()
    else:
        python, lines = f"{sys.version_info.major}.{sys.version_info.minor}", _installed_versions()
    return python, [*lines, "jax[tpu]"]  # The pin on jax decides the version of libtpu.


def _installed_versions() -> list[str]:
    try:
        declared = metadata.requires("mtl_jax") or []
    except metadata.PackageNotFoundError:
        raise UserError(
            "mtl_jax is not installed, so its libraries are unknown. Run `pip install .`"
        ) from None
    lines = []
    for requirement in declared:
        wanted, _, marker = requirement.partition(";")
        if "extra" in marker:
            continue
        name = re.split(r"[<>=!~ ]", wanted)[0]
        try:
            version = metadata.version(name.partition("[")[0]).partition("+")[0]  # No index has `+local`.
        except metadata.PackageNotFoundError:
            lines.append(requirement)  # Not for this platform, but perhaps for the workers'.
        else:
            lines.append(f"{name}=={version}")
    return lines
