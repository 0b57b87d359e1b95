"""`load`: opens a model of any format, and imports JAX only for one that needs it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mtl_jax.errors import UserError
from mtl_jax.runs.files import GRAPH
from mtl_jax.runs.storage import Store, open_store


def load(
    location: str | os.PathLike[str] | Store,
    modules: Sequence[str] = (),
    *,
    compile: bool = False,
    step: int | None = None,
) -> Any:
    """Opens the model in a run folder or an export. It never runs code that the folder holds.

    Args:
        location: The folder, or an export's zip file.
        modules: The user's own modules, if the config named any. An ONNX export needs none.
        compile: Whether to compile every shape now, so that no later call has to wait for the compiler.
        step: The step of the run's checkpoint to open. By default the best on dev.

    Returns:
        A `Model`. That of an ONNX export has its `tasks` and the methods that answer texts.

    Example:
        mtl_jax.load("runs/quickstart").predict_all(["a fine novel"])
    """
    if not is_onnx(store := open_store(location)):
        from mtl_jax.inference import model

        loaded = model.load(store, modules, step)
        return loaded.compile() if compile else loaded
    if step is not None:
        raise UserError(f"{store} has no checkpoints by step. --step takes a run of `mtl-jax train`.")
    from mtl_jax.inference import portable

    with store.on_disk() as folder:
        return portable.load(Path(folder))


def is_onnx(store: Store) -> bool:
    """Returns whether a folder is an ONNX export."""
    return GRAPH in store.names()
