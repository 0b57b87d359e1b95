"""A folder for each class, and in it a file for each text, as IMDb and 20 Newsgroups come.

Files in `unsup/` have no label.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.names import split_of
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.table import Table
from mtl_jax.data.files.text import read_text, shared_encoding

_UNLABELLED = "unsup"  # IMDb's name for the reviews that have no class.


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__")))


def files(path: Path) -> list[Path]:
    folders = [folder for folder in _visible(path) if folder.is_dir()] if path.is_dir() else []
    return [file for folder in folders for file in _visible(folder) if file.name.lower() != "thumbs.db"]


def recognises(path: Path) -> bool:
    paths = files(path)
    folders = {file.parent.name for file in paths}
    texts = all(re.fullmatch(r"|\.txt|\.\d+", file.suffix.lower()) and file.is_file() for file in paths)
    splits = any(map(split_of, folders)) or any(split_of(file.stem) == "train" for file in paths)
    return texts and len(folders) > 1 and not splits


def table(path: Path, encoding: str | None, notes: Notes) -> Table:
    paths = [file for file in files(path) if file.is_file()]
    encoding = encoding or shared_encoding(paths, notes)
    notes.unit, notes.decisions["encoding"] = "file", encoding

    def rows() -> Iterator[Row]:
        for number, file in enumerate(paths, 1):
            lines = read_text(file, encoding, number, notes).split("\n")
            text = "\n".join(line.rstrip("\r") for line in lines)
            label = "" if file.parent.name == _UNLABELLED else file.parent.name
            yield number, (text, label, file.relative_to(path).as_posix())

    return Table(["text", "label", "file"], rows(), labels=["label"])
