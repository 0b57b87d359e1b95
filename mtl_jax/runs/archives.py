"""Unpacks an export's zip file into a temporary folder."""

import atexit
import functools
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

from mtl_jax.errors import UserError

_LARGEST = 32 * 2**30  # Bytes, unpacked.
_MOST_RATIO = 200  # Weights hardly shrink, and JSON to a tenth.


def unpacked(path: Path) -> Path:
    """Returns a folder with the file's contents, which is removed when the process ends."""
    status = path.stat()
    return _unpacked(path, status.st_size, status.st_mtime_ns)


@functools.cache
def _unpacked(path: Path, size: int, changed: int) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="mtl_jax_"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    try:
        with zipfile.ZipFile(path) as archive:
            if (total := sum(member.file_size for member in archive.infolist())) > min(
                _LARGEST, _MOST_RATIO * size
            ):
                raise UserError(
                    f"{path} would unpack to {total / 1e9:.3g} GB, too much for an export. Unpack it first."
                )
            archive.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise UserError(
            f"Cannot unpack {path}: {error}. Copy it again, and check the room in TMPDIR."
        ) from None
    inside = [entry for entry in folder.iterdir() if entry.name != "__MACOSX"]
    return (
        inside[0] if len(inside) == 1 and inside[0].is_dir() else folder
    )  # As when a folder is zipped by hand.
