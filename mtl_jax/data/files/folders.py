"""Finding the train, dev and test files of a task."""

import re
from pathlib import Path

from mtl_jax.config import TaskConfig
from mtl_jax.data.files.formats import suffix_of
from mtl_jax.data.files.notes import listing
from mtl_jax.errors import UserError

_SPLIT_WORDS = {
    "train": ("train", "training"),
    "dev": ("dev", "devel", "development", "val", "valid", "validation", "trial", "testa"),
    "test": ("test", "testing", "testb"),
}
_NOT_DATA = (".md", ".py", ".sh", ".ipynb", ".log", ".bak", ".pdf", ".html", ".png", ".zip")


def split_files(settings: TaskConfig) -> dict[str, str]:
    """The file of each split that has one, `train` first."""
    given = {split: path for split in _SPLIT_WORDS if (path := getattr(settings, split))}
    found: dict[str, str] = {}
    if settings.path and Path(settings.path).expanduser().is_dir():
        found = _search(Path(settings.path).expanduser(), set(given))
    elif settings.path and settings.train:
        raise UserError("tasks.NAME.path and tasks.NAME.train both name a training file. Keep one.")
    elif settings.path:
        found = {"train": settings.path}
    files = found | given
    if "train" not in files:
        place = (
            f"{settings.path} has no file with 'train' in its name" if settings.path else "There is no data"
        )
        raise UserError(f"{place} for task NAME. Name a file or folder with --set tasks.NAME.path=...")
    return {"train": files["train"]} | dict(sorted(files.items()))


def _words(path: Path) -> list[str]:
    return re.findall("[a-z]+", path.name.lower())


def _search(folder: Path, settled: set[str]) -> dict[str, str]:
    try:
        paths = sorted(path for path in folder.iterdir() if path.is_file())
    except OSError as error:
        raise UserError(f"Cannot read {folder}: {error.strerror or error}.") from None
    candidates: dict[str, list[Path]] = {split: [] for split in _SPLIT_WORDS}
    for path in paths:
        # The last such word decides, as in `test_scores_train.csv`.
        splits = [split for word in _words(path) for split, words in _SPLIT_WORDS.items() if word in words]
        if splits and path.name[0] not in ".~" and path.name[-1] != "~" and suffix_of(path) not in _NOT_DATA:
            candidates[splits[-1]].append(path)
    files: dict[str, str] = {}
    for split, found in candidates.items():
        if found and split not in settled:
            files |= _name_splits(split, found)
    return files


def _name_splits(split: str, paths: list[Path]) -> dict[str, str]:
    """`dev_matched` and `dev_mismatched` become `dev` and `dev_mismatched`."""
    shared = set.intersection(*(set(_words(path)) for path in paths))
    names = {}
    for path in paths:
        stem = Path(Path(path.name.lower().removesuffix(".gz")).stem)
        own = [word for word in _words(stem) if word not in {*shared, *_SPLIT_WORDS[split], "matched"}]
        names["_".join([split, *own])] = str(path)
    if split not in names or len(names) < len(paths) or (split == "train" and len(paths) > 1):
        raise UserError(
            f"{paths[0].parent} has several {split} files: {listing([path.name for path in paths])}. "
            f"Name one with --set tasks.NAME.{split}=..., or join them."
        )
    return names
