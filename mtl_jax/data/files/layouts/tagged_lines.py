"""A sentence and its tags on each line, perhaps with an intent.

Its lines have one of these forms:

    BOS to Paris EOS<TAB>O O B-town travel
    to Paris<TAB>O B-town
    to:O Paris:B-town <=> travel
    to/ADP Paris/PROPN
"""

import re
from collections.abc import Iterator

from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.lists import SPAN_TAG
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.records import cell_text
from mtl_jax.data.files.table import Table
from mtl_jax.data.files.text import TextFile

_MARKED = re.compile(r"\s*+BOS (.*?) EOS\s++(.*)")
_TAG = re.compile(
    rf"{SPAN_TAG.pattern}|[A-Z][A-Z\d$+*-]{{0,9}}|[A-Z][a-z]|[a-z][a-z$+*-]{{0,9}}|\W{{1,2}}|-[A-Z]+-"
)
Sentence = tuple[list[str], list[str], str]  # The words, their tags, and the intent or an empty string.


def _parse(line: str) -> Sentence | None:
    if match := _MARKED.fullmatch(line):
        words, tags = match[1].split(), match[2].split()[1:]  # BOS has a tag, and that of EOS is the intent.
    elif len(halves := re.split(r"\t| \|\|\| ", line.strip())) == 2:
        words, tags = (half.split() for half in halves)
    else:
        return _parse_tagged_words(line)
    intent = tags.pop() if len(tags) == len(words) + 1 else ""
    fits = words and len(tags) == len(words) and all(map(SPAN_TAG.fullmatch, tags))
    return (words, tags, "" if intent == "O" else intent) if fits else None


def _parse_tagged_words(line: str) -> Sentence | None:
    sentence, _, intent = line.partition(" <=> ")
    for mark in ("###", ":", "/", "|", "_"):
        parts = [token.rpartition(mark) for token in sentence.split()]
        if parts and all(word and _TAG.fullmatch(tag) for word, _, tag in parts):
            return [word for word, _, _ in parts], [tag for _, _, tag in parts], intent.strip()
    return None


def recognises(lines: list[str]) -> bool:
    if "\t" in lines[0] and not _parse(lines[0]):  # A header, so a table.
        return False
    sentences = [parsed[0] for line in lines[:200] if (parsed := _parse(line))]
    return len(sentences) >= 0.9 * len(lines[:200]) and sum(map(len, sentences)) >= 3 * len(sentences)


def table(file: TextFile, notes: Notes) -> Table:
    def rows() -> Iterator[Row]:
        for number, line in file.lines(notes):
            if parsed := _parse(line):
                yield number, (cell_text(parsed[0]), parsed[2], cell_text(parsed[1]))
            elif line.strip():
                notes.skip(number, "not a sentence with a tag for each word")

    return Table(["words", "intent", "slots"], rows(), labels=["intent", "slots"])
