"""Config files, and the user's modules that they name."""

import importlib
import os
import runpy
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pydantic

from mtl_jax.config.experiment import Config
from mtl_jax.config.overrides import explain, override
from mtl_jax.errors import UserError, require, suggest
from mtl_jax.system.places import shipped_folder


def shipped_configs() -> dict[str, Path]:
    """Returns the file of each shipped config, by name."""
    return {path.stem: path for path in sorted(shipped_folder("configs").glob("[a-z]*.py"))}


def load_config(source: str | Path | None = None, overrides: Mapping[str, Any] | None = None) -> Config:
    """Returns the config that a file or a shipped name stands for, with some keys changed.

    Args:
        source: A Python file with `get_config()`, a shipped config's name, or None for the defaults.
        overrides: Values by dotted key, as `override` takes them.

    >>> load_config("amazon", {"train.epochs": 3}).train.epochs
    3
    """
    require(source, str | os.PathLike | None, "load_config takes a file or a shipped config's name")
    config = Config() if source is None else _run_config_file(_find(str(source)))
    return override(config, overrides or {})


def import_modules(modules: Iterable[str | os.PathLike[str]]) -> None:
    """Runs the user's modules, given by import name or file, so that they register what they add."""
    for module in map(str, [modules] if isinstance(modules, str | os.PathLike) else modules):
        try:
            if module.endswith(".py"):
                runpy.run_path(module)
            else:
                importlib.import_module(module)
        except (ImportError, OSError) as error:
            raise UserError(
                f"Cannot import {module}: {error}. Give a .py file, or a module on PYTHONPATH."
            ) from None


def _find(source: str) -> Path:
    shipped = shipped_configs()
    if source.endswith(".py") and Path(source).is_file():
        return Path(source)
    if source in shipped:
        return shipped[source]
    if Path(source).exists():
        raise UserError(f"{source} is not a Python config. To train on data, use --task NAME={source}.")
    raise UserError(f"{source} is neither a file nor a shipped config. {suggest(source, shipped)}")


def _run_config_file(path: Path) -> Config:
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        config = get_config() if callable(get_config) else None
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {frames[-1].lineno}" if frames else str(path)
        cause = explain(error) if isinstance(error, pydantic.ValidationError) else f"{error!r}"
        raise UserError(f"{place}: {cause}") from None
    if not isinstance(config, Config):
        raise UserError(f"{path} must define get_config(), which returns an mtl_jax.Config.")
    return config
