"""Files with one word per line and an empty line after each sentence: CoNLL, CoNLL-X and CoNLL-U."""

import collections
import re
from collections.abc import Iterator

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import limits
from mtl_jax.data.files.columns import Expected, require
from mtl_jax.data.files.labels import unify
from mtl_jax.data.files.lists import SPAN_TAG
from mtl_jax.data.files.names import find_column, name_key, wanted_columns
from mtl_jax.data.files.notes import Notes, ask, listing, option
from mtl_jax.data.files.reading import Reading, Target
from mtl_jax.data.files.text import TextFile, first_lines
from mtl_jax.errors import UserError

TREEBANK_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
LAST = "last"  # Names the last column, however many a file has.
_HEAD = TREEBANK_COLUMNS.index("head")
_WORD_HEADERS = ("word", "words", "token", "tokens", "form")
_TAG_HEADERS = ("tag", "tags", "label", "labels", "pos", "ner", "chunk", "entity", "nertags")


class WordFile:
    """A file with a word on each line, whose separator and columns are worked out from its start."""

    def __init__(self, file: TextFile, treebank: bool, settings: TaskConfig, notes: Notes) -> None:
        self.file, self.treebank, self.notes = file, treebank, notes
        self.skip = settings.skip_rows or 0
        sample = [(n, line) for n, line in first_lines(file.lines()) if n > self.skip and line.strip(" \t")]
        sample = [(n, line) for n, line in sample if not line.startswith(("#", "-DOCSTART-"))] or sample
        tabs = 2 * sum("\t" in line.strip() for _, line in sample) > len(sample)
        self.separator = settings.separator if settings.separator != " " else None
        self.separator = self.separator or ("\t" if tabs else None)
        rows = [self._split(line) for _, line in sample]
        widths = collections.Counter(map(len, rows))
        self.width = max(widths, key=lambda width: (widths[width], width), default=len(TREEBANK_COLUMNS))
        if treebank and rows and self.width <= _HEAD + 1:
            raise UserError(f"{file.path} lacks the ten columns of CoNLL-U. Give its {option('format')}.")
        numbers = [str(number) for number in range(1, self.width + 1)]
        self.names = [*TREEBANK_COLUMNS, *numbers[10:]][: self.width] if treebank else numbers
        if rows and not treebank and (_is_header(rows[0]) if settings.header is None else settings.header):
            self.names, self.skip, rows = (rows[0] + numbers[len(rows[0]) :]), sample[0][0], rows[1:]
            notes.decisions["header"] = True
        self.sample = rows
        counted = self.width > 1 and len(rows) > 1 and all(row[0].isdigit() for row in rows)
        self.word = 1 if treebank or counted else 0
        if wanted := wanted_columns(settings.text, self.names):
            self.word = require(self.names, wanted[0], option("text"), notes)

    def _split(self, line: str) -> list[str]:
        if self.separator and self.separator in line:
            return [cell.strip(" ") for cell in line.rstrip(" " + self.separator).split(self.separator)]
        return [cell for cell in line.replace("\t", " ").split(" ") if cell]

    def sentences(self) -> Iterator[tuple[int, list[list[str]]]]:
        """Yields each sentence's first line number and its words' cells. Broken ones are skipped."""
        words: list[list[str]] = []
        start, broken = 0, False
        for number, line in self.file.lines(self.notes):
            if not line.strip(" \t") or line.startswith("-DOCSTART-"):
                if words and not broken:
                    yield start, words
                words, broken = [], False
                continue
            cells = self._split(line)
            if number <= self.skip or (line[0] == "#" and self._is_comment(line, cells, bool(words))):
                continue
            if self.treebank and cells and re.fullmatch(r"[0-9]+[-.][0-9]+", cells[0]):
                continue  # A range of words, or an empty node.
            if self.treebank and words and cells[:1] == ["1"]:  # The empty line is missing.
                if not broken:
                    yield start, words
                words, broken = [], False
            if not broken and not self.fits(cells):
                self.notes.skip(number, f"the sentence has a line without {self.width} columns")
                broken = True
            start = start if words else number
            words.append(cells)
            if len(words) > limits.MAX_SENTENCE_WORDS:
                raise UserError(
                    f"{self.notes.place(start)}: the sentence is over the limit of "
                    f"{limits.MAX_SENTENCE_WORDS:,} words. Put an empty line after each sentence."
                )
        if words and not broken:
            yield start, words

    def fits(self, cells: list[str]) -> bool:
        return len(cells) == self.width and all(cells)

    def _is_comment(self, line: str, cells: list[str], inside: bool) -> bool:
        """Returns whether a line that begins with `#` is a comment. Outside treebanks `#` is also a word."""
        if self.treebank or inside:
            return self.treebank
        unlike = (
            self.word == 1 or len(cells) != self.width or bool(self.separator and self.separator not in line)
        )
        return unlike or bool(re.match(r"# ?[\w -]+(?::| =) ", line))

    def _tag_column(self, guessing: bool) -> tuple[str, int]:
        """Returns the last column, unless it is nearly empty beside one of spans. Asks if in doubt."""
        columns = list(zip(*(row for row in self.sample if self.fits(row)), strict=True))
        spans = [
            at
            for at, tags in enumerate(columns)
            if at > self.word and "O" in tags and all(map(SPAN_TAG.fullmatch, tags)) and len(set(tags)) > 1
        ]
        last = self.width - 1
        if not (others := [at for at in spans if at != last]):
            return LAST, last
        tagged = {at: sum(tag not in ("O", "-", "_") for tag in columns[at]) for at in (*spans, last)}
        blank = {"-", "_"} & set(columns[last]) and 2 * tagged[last] < len(columns[last])
        if blank and last not in spans and len(others) == 1:
            return self.names[others[0]], others[0]
        sparse = tagged[last] < 0.05 * len(columns[last]) and 2 * tagged[last] < max(tagged.values())
        if guessing and (last not in spans or sparse):
            shown = [" ".join(f"{row[self.word]}/{row[-1]}" for row in self.sample[:12])]
            raise ask(
                self.notes,
                f"the last column would give the tags, and column {self.names[others[0]]} has more spans.",
                {
                    f"tags such as {listing(sorted(set(columns[at])), 3)}": {"label": self.names[at]}
                    for at in (*others, last)
                },
                shown,
            )
        return LAST, last

    def label_columns(self, settings: TaskConfig, expected: Expected | None) -> list[tuple[str, int | None]]:
        """Returns the name and index of each tag column. The index is None if the file lacks it."""
        if wanted := wanted_columns(settings.label, self.names):
            key = option("label")
            indices = [
                self.width - 1 if n == LAST else require(self.names, n, key, self.notes) for n in wanted
            ]
            if self.word in indices:
                raise UserError(f"{self.notes.path}: column {self.word + 1} holds the words, not their tags.")
            return [(self.names[index], index) for index in indices]
        default = ("upos", 3) if self.treebank else self._tag_column(guessing=expected is None)
        columns: list[tuple[str, int | None]] = []
        for name, kind in expected.labels if expected else [(None, "tagging")]:
            index = find_column(self.names, "deprel" if kind == "parsing" else name or LAST)
            if index is None and kind != "parsing" and (not expected or len(expected.labels) == 1):
                name, index = default
            columns.append((name or "deprel", None if index == self.word else index))
        return columns


def _is_header(cells: list[str]) -> bool:
    return name_key(cells[0]) in _WORD_HEADERS and name_key(cells[-1]) in _TAG_HEADERS


def read_words(file: WordFile, settings: TaskConfig, expected: Expected | None, labelled: bool) -> Reading:
    """Returns the sentences of a CoNLL file, with a target for each tag column."""
    notes = file.notes
    parsing = (expected.labels[0][1] if expected else settings.kind) == "parsing"
    if parsing and not expected:
        settings = settings.model_copy(update={"label": "deprel"})
    if parsing and not file.treebank:
        raise UserError(f"{notes.path} has no heads and relations. Parsing needs a CoNLL-U or CoNLL-X file.")
    columns = file.label_columns(settings, expected) if labelled else []
    texts: list[list[str]] = []
    lines: list[int] = []
    heads: list[list[int]] = []
    tags: list[list[list[str]]] = [[] for _ in columns]
    shared: dict[str, str] = {}  # One object per distinct word or tag.
    for line, words in file.sentences():
        if parsing:
            numbers = [int(w[_HEAD]) if re.fullmatch("[0-9]{1,6}", w[_HEAD]) else -1 for w in words]
            if any(not 0 <= head <= len(words) or head == at for at, head in enumerate(numbers, 1)):
                notes.skip(line, "the sentence has a head that is not one of its other words")
                continue
            heads.append(numbers)
        lines.append(line)
        texts.append([shared.setdefault(cells[file.word], cells[file.word]) for cells in words])
        for column, (_, index) in zip(tags, columns, strict=True):
            if index is not None:
                column.append([shared.setdefault(cells[index], cells[index]) for cells in words])
    targets: list[Target] = []
    for position, (column, (name, _)) in enumerate(zip(tags, columns, strict=True)):
        counts = collections.Counter(tag for sentence in column for tag in sentence)
        if set(counts) - {"_"}:  # CoNLL-U's mark for a column that was left blank.
            usual = unify(counts, name, notes)
            labels: list[list[str] | None] = [[usual[tag] for tag in sentence] for sentence in column]
            if file.treebank and settings.missing is None and name in ("upos", "xpos", "deprel"):
                for at, sentence in enumerate(column):  # Some treebanks give punctuation no `xpos`.
                    if set(sentence) == {"_"} or ("_" in sentence and name != "xpos"):
                        labels[at] = None
                        notes.skip(lines[at], f"no label in {name!r}")
            targets.append(Target(name, "parsing" if parsing else "tagging", labels, position))
    if len(texts) == 1 and len(texts[0]) > 500 and not (settings.format or expected):
        raise ask(
            notes,
            f"it has no empty lines, so its {len(texts[0]):,} lines would be the words of one sentence.",
            {"an example on each line": {"format": "csv"}, "one sentence": {"format": "conll"}},
        )
    return Reading(
        notes, (file.names[file.word],), texts, targets, heads=heads if parsing else None, lines=lines
    )
