"""Finds a public file under $MTL_JAX_DATA or in the cache, or else fetches it into the cache."""

import dataclasses
import functools
import gzip
import logging
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from mtl_jax.data.files.limits import check_unpacked
from mtl_jax.data.public.download import DownloadError, Remote, download
from mtl_jax.errors import UserError
from mtl_jax.system.cache import make_once, stamp
from mtl_jax.system.places import cache_folder, data_folder

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A file that is made from others, by `write(their paths, target)`."""

    inputs: tuple["PublicFile", ...]
    write: Callable[[Sequence[Path], Path], None]


@dataclasses.dataclass(frozen=True)
class PublicFile:
    """One file of a public set, and how to get it."""

    path: str  # Under $MTL_JAX_DATA, and under the cache's `public`.
    origin: Remote | Recipe | None = None  # None if only the user can supply it.
    other_names: tuple[str, ...] = ()  # That it may have in the same folder.
    subfolder: str = ""  # Of the set's folder, where it has one for each split.

    @property
    def names(self) -> list[str]:
        return [PurePosixPath(self.path).name, *self.other_names]


def github_file(folder: str, mirror: str, name: str, sha256: str, mirror_name: str = "") -> PublicFile:
    """Returns a file of `mirror`, which is OWNER/REPOSITORY/COMMIT and any folders below.

    `mirror_name` is what the mirror calls it, if not `name`. A user's copy may have either name.
    """
    remote = Remote((f"https://raw.githubusercontent.com/{mirror}/{mirror_name or name}",), sha256)
    other_names = (mirror_name,) if mirror_name else ()
    return PublicFile(f"{folder}/{name}", remote, other_names, subfolder=name.rpartition("/")[0])


def zip_member(path: str, archive: PublicFile, member: str, other_names: tuple[str, ...] = ()) -> PublicFile:
    """Returns the file `path`, which is made by unpacking `member` from `archive`."""
    return PublicFile(path, Recipe((archive,), functools.partial(_unzip, member)), other_names)


def locate(file: PublicFile, folder: str | None = None) -> Path:
    """Returns the file's local path, and fetches or makes it if need be.

    If the user has named a `folder`, the file is looked for there alone.
    """
    if folder is not None:
        folder = str(Path(folder, file.subfolder))
        if path := _find_in(Path(folder).expanduser(), file):
            return path
        raise UserError(
            f"{folder} has no {' or '.join(file.names)}. A public set's `path` is the folder of its files."
        )
    if path := users_copy(file):
        return path
    target, origin = cache_folder() / "public" / file.path, file.origin
    if users_inputs := _users_inputs(file):
        target = cache_folder() / "public" / "made" / stamp(users_inputs) / file.path
    if path := _find_in(target.parent, file):
        return path
    if origin is None:
        raise UserError(
            f"{file.path} cannot be downloaded. Put your copy in {_expected_folder(file)} as "
            f"{' or '.join(file.names)}, or set the task's `path` to its folder."
        )
    if isinstance(origin, Recipe):
        try:
            inputs = [locate(source) for source in origin.inputs]
        except UserError as error:
            raise UserError(f"{error} It is needed for {file.path}, which you may supply instead.") from None
        logger.info("Making %s from %s.", target.name, inputs[0].name)
        return make_once(target, functools.partial(origin.write, inputs))
    try:
        return make_once(target, functools.partial(download, origin))
    except DownloadError as error:
        raise UserError(
            f"Cannot download {file.names[0]}: {error}. Get {origin.urls[0]} some other way, "
            f"and put it in {_expected_folder(file)} as {file.names[0]}."
        ) from None


def lines_of(path: Path) -> Iterator[bytes]:
    """Yields the lines of a plain or gzipped file."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            yield from file
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise UserError(f"{path} cannot be unpacked ({error}). Delete it or replace it.") from None


def _expected_folder(file: PublicFile) -> str:
    folder, root = PurePosixPath(file.path).parent, data_folder()
    return str(root / folder) if root else f"$MTL_JAX_DATA/{folder} (set that variable to any folder)"


def users_copy(file: PublicFile) -> Path | None:
    """Returns the user's copy of the file under $MTL_JAX_DATA, or None."""
    root = data_folder()
    return _find_in((root / file.path).parent, file) if root else None


def _users_inputs(file: PublicFile) -> list[Path]:
    """Returns the user's files that this one is made from. It must be made again when they change."""
    paths = []
    for source in file.origin.inputs if isinstance(file.origin, Recipe) else ():
        paths += [path] if (path := users_copy(source)) else _users_inputs(source)
    return paths


def _find_in(folder: Path, file: PublicFile) -> Path | None:
    paths = [folder / name for name in file.names]
    paths += [folder / f"{name}.gz" for name in file.names if not name.endswith(".zip")]
    return next((path for path in paths if path.is_file()), None)


def _unzip(member: str, inputs: Sequence[Path], target: Path) -> None:
    (path,) = inputs
    try:
        with zipfile.ZipFile(path) as archive:
            check_unpacked(path, archive.getinfo(member).file_size)
            with archive.open(member) as source, target.open("wb") as file:
                shutil.copyfileobj(source, file)
    except KeyError:
        raise UserError(f"{path} does not hold {member}. Replace it with the official archive.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"{path} cannot be unpacked ({error}). Delete it or replace it.") from None
