"""The scores behind the results page, in `benchmarks/scores/`.

A study's folder there holds its own few files, such as `summary.json`, and one archive with all of its runs.
"""

import atexit
import functools
import io
import shutil
import tarfile
import tempfile
from pathlib import Path

KEPT = Path(__file__).parent / "scores"
RUNS = "runs.tar.xz"


def pack(folder: Path, kept: Path) -> None:
    """Copies the files of `folder` into `kept`, and puts its subfolders in one archive there.

    The archive holds no time and no owner, so equal runs give equal bytes.
    """
    kept.mkdir(parents=True, exist_ok=True)
    for path in filter(Path.is_file, folder.iterdir()):
        shutil.copyfile(path, kept / path.name)
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:xz") as archive:
        # Files of one name are alike, and compress best side by side.
        for path in sorted(folder.glob("*/*"), key=lambda path: (path.name, path.parent.name)):
            member = tarfile.TarInfo(path.relative_to(folder).as_posix())
            member.size = path.stat().st_size
            archive.addfile(member, io.BytesIO(path.read_bytes()))
    (kept / RUNS).write_bytes(content.getvalue())


def unpack(kept: Path, folder: Path) -> None:
    """Restores into `folder` what `pack` wrote to `kept`, if anything."""
    if kept.exists():
        shutil.copytree(kept, folder, ignore=shutil.ignore_patterns(RUNS), dirs_exist_ok=True)
        shutil.unpack_archive(kept / RUNS, folder, filter="data")


@functools.cache
def unpacked(name: str) -> Path:
    """Returns a temporary copy of the kept study or runs of this name, which mtl_jax reads like any other."""
    folder = Path(tempfile.mkdtemp(prefix="mtl_jax_scores_"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    unpack(KEPT / name, folder)
    return folder
