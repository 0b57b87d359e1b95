"""Studies: `compare` trains several methods with several seeds, and `summarise` and `report` judge them."""

import importlib
from typing import Any

# Imported on first use, like the names of the package itself.
_HOMES = {
    "compare": "mtl_jax.study.running",
    "report": "mtl_jax.report.reporting",
    "summarise": "mtl_jax.study.analysis.summary",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mtl_jax.study' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
