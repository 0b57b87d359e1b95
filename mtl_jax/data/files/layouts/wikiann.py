"""WikiANN's files, which put the language before each word: `en:Paris<TAB>B-LOC`."""

import re

from mtl_jax.config import TaskConfig
from mtl_jax.data.files.conll import WordFile
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.records import cell_text
from mtl_jax.data.files.table import Table
from mtl_jax.data.files.text import TextFile

_LANGUAGE = re.compile(r"^[a-z][a-z-]{1,14}:(?=.)")


def recognises(lines: list[str]) -> bool:
    return sum(bool(_LANGUAGE.match(line)) for line in lines) >= 0.9 * len(lines)


def table(file: TextFile, notes: Notes) -> Table:
    rows = (
        (line, (cell_text([_LANGUAGE.sub("", w[0]) for w in words]), cell_text([w[-1] for w in words])))
        for line, words in WordFile(file, False, TaskConfig(), notes).sentences()
    )
    return Table(["words", "tags"], rows, labels=["tags"])
