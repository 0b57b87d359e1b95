"""Finding the train, dev and test files of a task."""

import re
from pathlib import Path

from mtl_jax.config import TaskConfig
from mtl_jax.data.files.formats import suffix_of
from mtl_jax.data.files.names import SPLIT_WORDS, split_of
from mtl_jax.data.files.notes import listing
from mtl_jax.data.files.opening import files_of, folder_layout
from mtl_jax.errors import UserError

_NOT_DATA = (".md", ".py", ".sh", ".ipynb", ".log", ".bak", ".pdf", ".html", ".png", ".zip")
_ABOUT = re.compile("licen[cs]e|readme|cc-by", re.IGNORECASE)


def split_files(settings: TaskConfig) -> dict[str, str]:
    """Returns the file of each split that has one, `train` first. In some layouts it is a folder."""
    given = {split: path for split in SPLIT_WORDS if (path := getattr(settings, split))}
    in_path: dict[str, str] = {}
    if settings.path and Path(settings.path).expanduser().is_dir():
        in_path = _search(Path(settings.path).expanduser(), set(given), settings.format)
    elif settings.path and settings.train:
        raise UserError("tasks.NAME.path and tasks.NAME.train both name a training file. Keep one.")
    elif settings.path:
        in_path = {"train": settings.path}
    files = in_path | given
    if "train" not in files:
        raise UserError(
            "There is no data for task NAME. Name a file or folder with --set tasks.NAME.path=..."
        )
    return {"train": files["train"]} | dict(sorted(files.items()))


def _words(path: Path) -> list[str]:
    return re.findall("[a-z]+", path.name.lower())


def _entries(folder: Path) -> list[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise UserError(f"Cannot read {folder}: {error.strerror or error}.") from None
    return [p for p in paths if p.name[0] not in ".~" and p.name[-1] != "~" and suffix_of(p) not in _NOT_DATA]


def _search(folder: Path, settled: set[str], layout: str | None) -> dict[str, str]:
    if folder_layout(folder, layout) == "brat":  # Its documents may have any names.
        return {"train": str(folder)}
    entries = _entries(folder)
    paths = [path for path in entries if path.is_file()]
    companions = {file for path in paths for file in files_of(path, layout)[1:]}
    candidates: dict[str, list[Path]] = {split: [] for split in SPLIT_WORDS}
    for path in paths:
        # The last such word decides, as in `test_scores_train.csv`.
        if (splits := [*filter(None, map(split_of, _words(path)))]) and path not in companions:
            candidates[splits[-1]].append(path)
    if not candidates["train"] and "train" not in settled:
        inner = {split: path for path in entries if path.is_dir() and (split := split_of(path.name))}
        if "train" in inner:
            return {
                split: str(_content(path, split, layout))
                for split, path in inner.items()
                if split not in settled
            }
        if folder_layout(folder, layout):
            return {"train": str(folder)}
        data = [path.name for path in entries if not _ABOUT.match(path.name)]
        holds = f" It holds {listing(data, 10)}." if data else ""
        raise UserError(
            f"{folder} has no file with 'train' in its name for task NAME. Name a file or folder "
            f"with --set tasks.NAME.path=...{holds}"
        )
    files: dict[str, str] = {}
    for split, paths in candidates.items():
        if paths and split not in settled:
            files |= _name_splits(split, paths)
    return files


def _content(folder: Path, split: str, layout: str | None) -> Path:
    """Returns the file or layout folder to read of a folder that is named for its split."""
    if folder_layout(folder, layout):
        return folder
    paths = _entries(folder)
    if len(paths) != 1:
        raise UserError(
            f"{folder} holds {listing([path.name for path in paths], 10) or 'nothing'}, and not one file or "
            f"a known layout. Name its file with --set tasks.NAME.{split}=..."
        )
    return paths[0]


def _name_splits(split: str, paths: list[Path]) -> dict[str, str]:
    """Returns the files by split: `dev_matched` and `dev_mismatched` give `dev` and `dev_mismatched`."""
    shared = set.intersection(*(set(_words(path)) for path in paths))
    names = {}
    for path in paths:
        stem = Path(Path(path.name.lower().removesuffix(".gz")).stem)
        extra = [word for word in _words(stem) if word not in {*shared, *SPLIT_WORDS[split], "matched"}]
        names["_".join([split, *extra])] = str(path)
    if split not in names or len(names) < len(paths) or (split == "train" and len(paths) > 1):
        raise UserError(
            f"{paths[0].parent} has several {split} files: {listing([path.name for path in paths])}. "
            f"Name one with --set tasks.NAME.{split}=..., or join them."
        )
    return names
