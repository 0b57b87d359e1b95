"""xSID's files: each word's number, the word, the sentence's intent and the word's slot."""

from collections.abc import Iterator

from mtl_jax.config import TaskConfig
from mtl_jax.data.files.conll import WordFile
from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.notes import Notes, option
from mtl_jax.data.files.records import cell_text
from mtl_jax.data.files.table import Table
from mtl_jax.data.files.text import TextFile
from mtl_jax.errors import UserError


def recognises(lines: list[str]) -> bool:
    """Returns whether the intent is both a comment and the third column."""
    intents = {line[8:].strip(" :=") for line in lines if line.startswith("# intent")}
    first = next((line.split("\t") for line in lines if not line.startswith("#")), [])
    return len(first) == 4 and first[2] in intents


class _Words(WordFile):
    def fits(self, cells: list[str]) -> bool:
        """Returns whether the line is whole. Some Chinese sentences have a space as a word."""
        return len(cells) == self.width and all(cells[2:])


def table(file: TextFile, notes: Notes) -> Table:
    source = _Words(file, False, TaskConfig(), notes)
    if source.width != 4:
        raise UserError(f"{file.path} lacks the four columns of xSID. Give another {option('format')}.")

    def rows() -> Iterator[Row]:
        for count, (line, cells) in enumerate(source.sentences(), 1):
            if not all(word[1] for word in cells):
                notes.keep(line, "a word that is empty was left out of its sentence")
            words, intents, slots = ([word[at] for word in cells if word[1]] for at in (1, 2, 3))
            if len(set(intents)) > 1:
                notes.keep(line, "the words differ in their intent, and the first word's was taken")
            yield line, (str(count), cell_text(words), cells[0][2], cell_text(slots))

    return Table(["id", "words", "intent", "slots"], rows(), labels=["intent", "slots"])
