"""fastText's lines: `__label__good __label__cheap the text`."""

import re
from collections.abc import Iterator

from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.records import cell_text
from mtl_jax.data.files.table import Table
from mtl_jax.data.files.text import TextFile

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
# With only a tab or a comma after the label, the file is an ordinary table.
_SURE = re.compile(r"\s*__label__[^\s,;|]+ |[^\t]* __label__\S+$")


def recognises(lines: list[str]) -> bool:
    return 2 * sum("__label__" in line for line in lines) > len(lines) and any(map(_SURE.match, lines))


def table(file: TextFile, notes: Notes) -> Table:
    def rows() -> Iterator[Row]:
        for number, line in file.lines(notes):
            if line.strip():
                text = line.partition(" __comment__")[0]  # doccano adds its annotators' comments.
                labels = _LABEL.findall(text)
                yield number, (cell_text(labels or None), _LABEL.sub("", text))

    return Table(["label", "text"], rows(), labels=["label"])
