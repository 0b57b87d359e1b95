"""A table with a word in each row, and a column that says which sentence it is in.

That column is `Sentence #` or `sentence_id`, beside `Word` or `token`. Each other column gives a tagging
task, or a classification if it is constant within each sentence.
"""

import itertools
from collections.abc import Iterator, Sequence

from mtl_jax.data.files.delimited import Row
from mtl_jax.data.files.names import name_key, names_identifier, names_label, names_metadata
from mtl_jax.data.files.notes import Notes, listing
from mtl_jax.data.files.records import ListCell, cell_text
from mtl_jax.data.files.table import Table
from mtl_jax.data.files.text import bounded_sample
from mtl_jax.errors import UserError

_SENTENCE = {stem + end for stem in ("sentence", "sent") for end in ("#", "id", "idx", "no", "nr", "number")}
_WORD = {"word", "words", "token", "tokens"}


def _places(names: Sequence[str]) -> list[int | None]:
    keys = [name_key(name.strip('"')) for name in names]
    return [next((at for at, key in enumerate(keys) if key in known), None) for known in (_SENTENCE, _WORD)]


def heads(names: Sequence[str]) -> bool:
    """Returns whether the names include those of a sentence's id and of a word."""
    return None not in _places(names)


def recognises(names: Sequence[str], sample: list[Row]) -> bool:
    """Returns whether the rows hold single words, and not whole sentences beside their ids."""
    sentence, word = _places(names)
    rows = [row for _, row in sample if len(row) == len(names)]
    if sentence is None or word is None:
        return False
    phrases = sum(isinstance(row[word], ListCell) or " " in row[word].strip() for row in rows)
    return phrases < 0.1 * len(rows) and len({row[sentence] for row in rows}) < len(rows)


def table(source: Table, notes: Notes) -> Table:
    """Returns a row for each sentence. A column that is constant within each labels the whole."""
    names = list(source.names)
    sentence, word = _places(names)
    if sentence is None or word is None:
        raise UserError(f"{notes.path} has the columns {listing(names)}. Name two `sentence_id` and `word`.")
    sentences = _sentences(source.rows, len(names), sentence, notes)
    sample = bounded_sample(sentences, 1000, lambda words: sum(len(cell) for row in words[1] for cell in row))
    whole, constant = {sentence}, set()
    for at in set(range(len(names))) - {word}:
        values = [{row[at] for row in rows} - {""} for _, rows in sample]
        if all(len(distinct) <= 1 and "O" not in distinct for distinct in values):
            whole.add(at)
        if len(set().union(*values)) < 2:
            constant.add(at)

    def rows() -> Iterator[Row]:
        for line, words in itertools.chain(sample, sentences):
            columns = list(map(list, zip(*words, strict=True)))
            if any(len(set(columns[at]) - {""}) > 1 for at in whole):
                notes.keep(line, "a sentence's own column changes within it, and its first value was taken")
            row = [next(filter(None, c), "") if at in whole else cell_text(c) for at, c in enumerate(columns)]
            yield line, row

    others = [
        name for at, name in enumerate(names) if at not in (sentence, word, *constant) and not name.isdigit()
    ]
    labels = [name for name in others if not (names_identifier(name) or names_metadata(name))]
    if len(labels) > 3:  # Features of the words, such as their lemmas and shapes.
        labels = [name for name in labels if names_label(name)]
    return Table(names, rows(), text=names[word], labels=labels)


def _sentences(
    rows: Iterator[Row], width: int, at: int, notes: Notes
) -> Iterator[tuple[int, list[list[str]]]]:
    """Yields each sentence's first line and rows. Its id may stand in each row, or only in the first."""
    start, words = 0, list[list[str]]()
    for line, row in rows:
        if not row:
            continue
        if "".join(row[width:]).strip():
            notes.skip(line, "a word's row has too many cells; a separator that is a word needs quotes")
            continue
        cells = [cell.strip() for cell in [*row, *[""] * width][:width]]
        if words and cells[at] not in ("", words[0][at]):
            yield start, words
            words = []
        start = start if words else line
        words.append(cells)
    if words:
        yield start, words
