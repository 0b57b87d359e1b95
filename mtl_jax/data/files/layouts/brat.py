"""brat's standoff files: each `NAME.txt` has its spans in `NAME.ann`.

Each document is a row. Relations and events are not used.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.records import cell_text
from mtl_jax.data.files.table import Table
from mtl_jax.data.files.text import read_text, shared_encoding

_SPAN = re.compile(r"T\S*\t(\S+) ([0-9]{1,9} [0-9]{1,9}(?:;[0-9]{1,9} [0-9]{1,9})*)(?:\t(.*))?")


def files(path: Path) -> list[Path]:
    """Returns each document's text and then its annotations. `path` is a folder, or one `.ann` file."""
    annotations = sorted(path.glob("[!.]*.ann")) if path.is_dir() else [path] if path.suffix == ".ann" else []
    pairs = [(ann.with_suffix(".txt"), ann) for ann in annotations]
    return [file for pair in pairs if pair[0].is_file() for file in pair]


def recognises(path: Path) -> bool:
    return bool(files(path))


def table(path: Path, encoding: str | None, notes: Notes) -> Table:
    paths = files(path)
    encoding = encoding or shared_encoding(paths, notes)
    notes.unit, notes.decisions["encoding"] = "document", encoding
    if path.is_dir() and (alone := set(path.glob("*.txt")) - set(paths)):
        notes.remarks.append(
            f"{len(alone):,} texts without an .ann file, such as {min(alone).name}, are not used."
        )

    def rows() -> Iterator[Row]:
        for number, (text, annotations) in enumerate(zip(paths[::2], paths[1::2], strict=True), 1):
            spans, causes = [], set()
            lines = read_text(annotations, encoding, number, notes).split("\n")
            for line in filter(None, map(str.strip, lines)):
                if match := _SPAN.fullmatch(line):
                    parts = [part.split() for part in match[2].split(";")]
                    quoted = {"text": match[3]} if match[3] and len(parts) == 1 else {}
                    spans += [
                        {"start": start, "end": end, "label": match[1]} | quoted for start, end in parts
                    ]
                    if len(parts) > 1:
                        causes.add("each part of a discontinuous span became a span")
                elif not line.startswith("#"):
                    causes.add("annotations other than spans, such as relations, are not used")
            for cause in sorted(causes):
                notes.keep(number, cause)
            yield number, (read_text(text, encoding, number, notes), cell_text(spans), text.name)

    return Table(["text", "entities", "file"], rows(), labels=["entities"])
