"""Text with a separator between cells.

Python's `csv` module lets one stray quote swallow all the rows after it, and its sniffer is misled
by prose. Here a quote opens a cell only if it also closes properly; otherwise it is text.
"""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from mtl_jax.data.files import limits
from mtl_jax.data.files.names import name_key, names_label, names_text
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.text import Line, TextFile, first_lines

Row = tuple[int, Sequence[str]]

SEPARATORS = "\t;|,"  # Among equals the first wins: the later ones are commoner inside texts and numbers.
NO_SEPARATOR = "\n"  # No line holds one, so the table has a single column.
STRAY_QUOTE = "a quote that does not wrap a whole cell was kept as text"
_WRAPPED = re.compile(r'"(?:[^"]++|"")*+"')
_QUOTED_CELL = re.compile(r'(?:^|(?<=[\t;|,])) ?"(?:[^"]++|"")*+"(?= ?[\t;|,]|$)', re.MULTILINE)


def guess_separator(sample: list[Line], expected: Iterable[str], likely: str | None) -> str:
    """Returns the separator that splits most lines alike. `expected` holds names that the header may have."""
    text = _QUOTED_CELL.sub(lambda cell: re.sub(r'[\t;|,\n"]', "", cell[0]), "\n".join(s for _, s in sample))
    lines = [line for line in text.split("\n") if line.strip()]
    keys = {name_key(name) for name in expected}

    def is_name(cell: str) -> bool:
        return len(cell) < 60 and (name_key(cell) in keys or names_text(cell) or names_label(cell))

    def is_header(line: str, separator: str) -> bool:
        cells = line.split(separator)
        others = [other for other in SEPARATORS if other != separator]
        return len(cells) > 1 and any(is_name(c) and not any(o in c for o in others) for c in cells[:200])

    def score(separator: str) -> float:
        counts = [line.count(separator) for line in lines]
        split = [count for count in counts if count]
        if not split:
            return 0
        alike = collections.Counter(split).most_common(1)[0][1]
        header = any(is_header(line, separator) and len(line) < 2000 for line in lines[:20])
        spaced = separator != "\t" and text.count(separator + " ") > 0.9 * sum(split)
        if spaced and not header and alike < 0.9 * len(lines):  # Punctuation in prose.
            return 0
        return (len(split) + alike) / (2 * len(lines)) + 0.5 * header + 0.1 * (separator == likely == "\t")

    scores = {separator: score(separator) for separator in SEPARATORS}
    best = max(scores.values())
    separator = next(separator for separator in SEPARATORS if scores[separator] >= best - 0.05)
    lone_name = bool(lines) and is_name(lines[0]) and not any(other in lines[0] for other in SEPARATORS)
    if lone_name and not any(is_header(line, separator) for line in lines[1:20]):
        # A name alone on the first line heads a single column, unless it is the title of a regular table.
        regular = len({line.count(separator) for line in lines[2:]}) == 1 and best > 0.8
        if name_key(lines[0]) in keys | {"text", "sentence"} or not regular:
            return NO_SEPARATOR
    return separator if best >= 0.5 else NO_SEPARATOR


def guess_quoting(file: TextFile, separator: str) -> bool:
    """Returns whether quotes wrap cells. Tab-separated files may instead have them as part of the text."""
    if separator != "\t":
        return True
    lines = file.lines()
    bare = 0
    for first in lines:
        if first[1].startswith('"') or '\t"' in first[1]:
            break
        bare += '"' in first[1]
        if bare > 100:
            return False
    else:
        return False
    sample = first_lines(itertools.chain([first], lines))
    notes = Notes(str(file.path))
    quoted = [row for row in split_rows(iter(sample), separator, True, notes) if row[1]]
    raw = [row for row in split_rows(iter(sample), separator, False, notes) if row[1]]
    raw_odd, quoted_odd = _irregular(raw), _irregular(quoted)
    stray = notes.counts.get(STRAY_QUOTE, 0)
    if raw_odd != quoted_odd and stray <= 1 + max(raw_odd - quoted_odd, 0):
        return quoted_odd < raw_odd
    cells = [cell.strip() for _, row in raw for cell in row]
    wrapped = [cell for cell in cells if _WRAPPED.fullmatch(cell)]
    # A CSV writer leaves no quote outside a wrapped cell, and wraps either where it must or always.
    commas = all(_WRAPPED.fullmatch(cell) for cell in cells if "," in cell)  # Excel thinks that it must.
    needed = sum('""' in cell[1:-1] or "\r" in cell or (commas and "," in cell) for cell in wrapped)
    always = len(wrapped) >= 0.9 * len(raw) and len(raw) > max(1, first[0] - 1)
    loose = sum('"' in cell for cell in cells) - len(wrapped) if len(quoted) == len(raw) else 0
    return always or needed > bare + stray + loose


def single_quoted(sample: list[Line], separator: str) -> bool:
    """Returns whether every `'` wraps a cell or is doubled inside one, and some cell has need of that."""
    mark, wrapped = re.escape(separator), r"'(?:[^']++|'')*+'"
    cell = rf"(?:{wrapped}|[^'{mark}]*+)"
    lines = [line for _, line in sample if "'" in line]
    if len(lines) < 2 or not all(re.fullmatch(f"{cell}(?:{mark}{cell})*+", line) for line in lines):
        return False
    inner = [cell[1:-1] for line in lines for cell in re.findall(wrapped, line)]
    return len(lines) >= len(sample) - 1 > 2 or any("''" in cell or separator in cell for cell in inner)


def split_single_quoted(lines: Iterator[Line], separator: str, notes: Notes) -> Iterator[Row]:
    swap = str.maketrans("'\"", "\"'")
    rows = split_rows(((number, line.translate(swap)) for number, line in lines), separator, True, notes)
    return ((number, [cell.translate(swap) for cell in row]) for number, row in rows)


def _irregular(rows: list[Row]) -> int:
    widths = collections.Counter(len(row) for _, row in rows)
    return widths.total() - max((count for width, count in widths.items() if width > 1), default=0)


def split_rows(lines: Iterator[Line], separator: str, quoting: bool, notes: Notes) -> Iterator[Row]:
    """Yields each row with the number of its first line. A blank line is a row of no cells."""
    splitter = _QuotedSplitter(lines, separator, notes)
    ahead = splitter.ahead
    while line := (ahead.popleft() if ahead else next(lines, None)):
        number, text = line
        if not text or text.isspace():
            yield number, ()
        else:
            yield number, splitter.split(number, text) if quoting and '"' in text else text.split(separator)


class _QuotedSplitter:
    def __init__(self, lines: Iterator[Line], separator: str, notes: Notes) -> None:
        self.lines, self.separator, self.notes = lines, separator, notes
        self.ahead: collections.deque[Line] = collections.deque()  # Looked at, and not yet used.
        space = "" if separator == " " else " *+"
        end = rf"{space}(?={re.escape(separator)}|\Z)" if separator != NO_SEPARATOR else r" *\Z"
        self.opening = re.compile(f'{space}"')
        self.doubled = re.compile(f'((?:[^"]++|"")*+)"{end}')
        self.escaped = re.compile(rf'((?:[^"\\]++|\\.)*+)"{end}')

    def split(self, number: int, text: str) -> list[str]:
        cells: list[str] = []
        position = size = 0
        while position <= len(text):
            cell = None
            if opening := self.opening.match(text, position):
                if match := self.doubled.match(text, opening.end()):
                    cell, position = match[1].replace('""', '"'), match.end() + 1
                elif continued := self._continue(text[opening.end() :]):
                    cell, text, position = continued
                    size += len(cell)
                elif match := self.escaped.match(text, opening.end()):
                    cell, position = re.sub(r'\\(["\\])', r"\1", match[1]), match.end() + 1
                else:
                    self.notes.keep(number, STRAY_QUOTE)
            if cell is None:
                end = text.find(self.separator, position)
                end = len(text) if end < 0 else end
                cell, position = text[position:end], end + 1
            cells.append(cell)
            if size > limits.MAX_ROW_CHARACTERS:
                raise limits.row_too_long(self.notes.place(number))
            if len(cells) > 10 * limits.MAX_COLUMNS:
                raise limits.too_many_columns(self.notes.place(number))
        return cells

    def _continue(self, start: str) -> tuple[str, str, int] | None:
        """Returns a cell that closes on a later line, that line, and where its next cell begins."""
        taken: list[Line] = []
        last, size = start, len(start)
        while '"' not in last.replace('""', "") and size <= limits.MAX_ROW_CHARACTERS:
            line = self.ahead.popleft() if self.ahead else next(self.lines, None)
            if line is None:
                break
            taken.append(line)
            last = line[1]
            size += len(last) + 1
        if taken and (match := self.doubled.match(last)):
            parts = [start, *(text for _, text in taken[:-1]), match[1]]
            return "\n".join(parts).replace('""', '"'), last, match.end() + 1
        self.ahead.extendleft(reversed(taken))
        return None
