"""`export`: writes a run's model in a format, checks it against the run, and only then puts it in place."""

import importlib.util
import logging
import os
import re
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mtl_jax.errors import UserError, suggest
from mtl_jax.inference import loading, model
from mtl_jax.runs import export as for_jax
from mtl_jax.runs.faults import writing
from mtl_jax.runs.files import CARD, GRAPH, MODEL
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.storage import Store, open_store
from mtl_jax.shipping.card import model_card
from mtl_jax.shipping.checking import Change, changes_of, refuse_losses, rows_to_check
from mtl_jax.system.atomic import replacing

logger = logging.getLogger(__name__)

FORMATS = ("jax", "onnx")
_OF_ONNX = re.compile(r"tokenizer_\d+\.json")


def export(
    run: str | os.PathLike[str] | Store,
    out: str | os.PathLike[str] | Store,
    modules: Sequence[str] = (),
    *,
    format: str = "jax",
    int8: bool = False,
    step: int | None = None,
    max_loss: float = 0.01,
) -> list[Change]:
    """Writes a run's model as a small folder or zip file for inference, with a model card.

    An export that is there stays as it is unless the new one is whole and has passed its check.

    Args:
        run: The run's folder. For ONNX, a JAX export serves too.
        out: A new or empty folder, a file `NAME.zip`, or an export to replace.
        modules: Your own modules, if the run was trained with any.
        format: `jax`, or `onnx` for a model that runs without JAX and without mtl_jax.
        int8: Whether an ONNX export has its large weights in 8 bits.
        step: The step of the checkpoint to export. By default the best on dev.
        max_loss: The most that a task's score may fall from the run to the export.

    Returns:
        For each task, the scores of the run and of the export, and how many of their answers agree. They are
        taken on dev, or on test if the model was fitted to dev too.

    Example:
        mtl_jax.export("runs/quickstart", "model.zip", format="onnx", int8=True)
    """
    _check_arguments(format, int8, max_loss)
    source, changes = Folder(run, step), list[Change]()
    archive = _archive_path(out)
    if format == "onnx" and not archive:
        _refuse_other_files(open_store(out))
    trained = model.model_in(source, modules)

    def check(draft: Store) -> None:
        changes.extend(changes_of(trained, loading.load(draft, modules), rows_to_check(source, trained)))
        refuse_losses(changes, max_loss, int8)
        draft.write(CARD, model_card(source, trained, format, int8, changes))

    if format == "jax" and not archive:
        for_jax.export(source, out, modules, check=check)
        return changes
    with tempfile.TemporaryDirectory(prefix="mtl_jax_") as scratch:
        if format == "jax":
            for_jax.export(source, scratch, modules, check=check)
        else:
            from mtl_jax.shipping.onnx_folder import write_onnx

            with writing(scratch):
                write_onnx(trained, Path(scratch), int8)
            check(open_store(scratch))
        if archive:
            _zip(Path(scratch), archive)
        else:
            _put_in_place(Path(scratch), open_store(out))
    return changes


def _check_arguments(format: str, int8: bool, max_loss: float) -> None:
    if format not in FORMATS:
        raise UserError(f"There is no format {format!r}. {suggest(str(format), FORMATS)}")
    if int8 and format != "onnx":
        raise UserError("--int8 goes with --format onnx.")
    if not max_loss >= 0:
        raise UserError(f"--max-loss takes a number from 0 up, such as 0.02 for two points, not {max_loss}.")
    if format == "onnx" and not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise UserError('ONNX is not installed. In a clone of mtl_jax, run: pip install ".[onnx]"')


def _archive_path(out: Any) -> Path | None:
    """Returns the zip file that `out` names, if it does. It must be new, or an export."""
    if not str(out).lower().endswith(".zip"):
        return None
    if "://" in str(out):
        raise UserError(f"A zip file is written to a local path, not to {out}. Copy it there afterwards.")
    if (path := Path(str(out)).expanduser()).is_dir():
        return None
    if path.exists():
        names = set[str]()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                names = set(archive.namelist())
        if not {MODEL, CARD} <= names:
            raise UserError(f"{path} exists and is no export. Give --out another name.")
    return path


def _zip(folder: Path, path: Path) -> None:
    with (
        writing(path),
        replacing(path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for file in sorted(folder.rglob("[!.]*")):
            if file.is_file():
                archive.write(file, file.relative_to(folder).as_posix())


def _refuse_other_files(target: Store) -> None:
    """Refuses a folder that holds anything but one of our ONNX exports, even one that was cut short."""
    names = [name for name in target.names() if name != for_jax.DRAFT]
    manifest = target.read(MODEL) if MODEL in names else b""
    if names and b'"onnx_format"' not in manifest[:100]:
        raise UserError(f"{target} holds other files, such as {names[0]}. Give --out a new or empty folder.")


def _put_in_place(folder: Path, target: Store) -> None:
    """Copies an ONNX export. Meanwhile the graph is missing, so no mixture can be loaded."""
    with target.lock():
        _refuse_other_files(target)
        names = sorted(os.listdir(folder), key=lambda name: (name != MODEL, name == GRAPH))
        try:
            for name in names:
                target.write(f"{for_jax.DRAFT}/{name}", (folder / name).read_bytes())
            for name in (GRAPH, *filter(_OF_ONNX.fullmatch, target.names())):
                target.delete(name)
            for name in names:
                target.replace(f"{for_jax.DRAFT}/{name}", name)
        finally:
            target.delete(for_jax.DRAFT)
