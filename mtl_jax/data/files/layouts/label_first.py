"""A label, a space and the text, as in TREC's `NUM:date When was it?` and SST's `3 a fine film`.

Name this format if the labels are plain words.
"""

import re
from collections.abc import Iterator

from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.table import Table
from mtl_jax.data.files.text import TextFile

_CODE = re.compile(r"(?:[+-]?[0-9]{1,3}|[A-Z]+:[\w-]+)(?:[ \xa0]+[^\t]*)?")


def recognises(lines: list[str]) -> bool:
    """Returns whether lines begin with a code. A word could begin a text, so that needs `--format`."""
    parted = 2 * sum(bool(re.match(r"\S+ +[,;|]", line)) for line in lines) > len(lines)
    coded = sum(bool(_CODE.fullmatch(line)) for line in lines) >= 0.9 * len(lines)
    return coded and plausible(lines) and not parted


def plausible(lines: list[str]) -> bool:
    """Returns whether a few first words recur, before texts that have no quotes around them."""
    words = [line.split() for line in lines]
    quoted = 2 * sum(line.rstrip().endswith('"') for line in lines) > len(lines)
    return 1 < len({line[0] for line in words}) <= len(lines) / 2 and max(map(len, words)) > 2 and not quoted


def table(file: TextFile, notes: Notes) -> Table:
    def rows() -> Iterator[Row]:
        for number, line in file.lines(notes):
            if cells := line.split(None, 1):
                yield number, (*cells, "")[:2]

    return Table(["label", "text"], rows(), labels=["label"])
