"""Telling what kind of file this is, by its content first and its name second."""

import collections
import itertools
import re
from pathlib import Path

from mtl_jax.config import TaskConfig
from mtl_jax.data.files.names import names_text
from mtl_jax.data.files.notes import Notes
from mtl_jax.data.files.text import TextFile, first_lines, read_head
from mtl_jax.errors import UserError

CONLL_FORMATS = ("conll", "conllu")
NESTED_FORMATS = ("json", "jsonl", "yaml")
PLAIN_FORMATS = ("csv", "tsv", "xlsx", "parquet", *NESTED_FORMATS, *CONLL_FORMATS)  # The others are layouts.
_CONLL_SUFFIXES = (".conll", ".conllu", ".conllx", ".conll03", ".iob", ".iob2", ".bio")
_BY_SUFFIX = {".parquet": "parquet", ".yml": "yaml", ".yaml": "yaml"}
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "is an old .xls workbook, or one with a password. Save it as xlsx or CSV",
    b"%PDF-": "is a PDF. Save the table as CSV",
    b"BZh91AY": "is packed with bzip2. Unpack it, or use gzip",
    b"\xfd7zXZ": "is packed with xz. Unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "is packed with zstd. Unpack it, or use gzip",
    b"\x1f\x8b": "is gzipped twice. Unpack it once",
    b"{\\rtf": "is rich text. Save it as plain text",
    b"version https://git-lfs": "is a Git LFS pointer. Fetch the data with `git lfs pull`",
}
TREEBANK_LINE = re.compile(r"[0-9]+(?:[-.][0-9]+)?(?:\t[^\t]*){7}|[0-9]+(?:[-.][0-9]+)?(?: +[^ \t]+){9}$")


def suffix_of(path: Path) -> str:
    """Returns the file's suffix in lower case, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_file(path: Path) -> None:
    """Raises a `UserError` unless the path is a regular file."""
    try:
        if path.is_dir():
            raise UserError(f"{path} is a folder. Name one file in it.")
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        if not path.is_file():
            raise UserError(f"{path} is a pipe or a device. Save its content to a file first.")
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}.") from None


def identify(path: Path, settings: TaskConfig, words: bool, notes: Notes) -> tuple[str, TextFile | None]:
    """Returns the format, and the file's text unless it is binary.

    `words` says that tagged words are expected.
    """
    check_file(path)
    head = read_head(path)
    for start, cause in _UNREADABLE.items():
        if head.startswith(start):
            raise UserError(f"{path} {cause}.")
    if head[257:262] == b"ustar" and b"\0" in head[:257]:
        raise UserError(f"{path} is a tar archive. Unpack it and name a file or folder in it.")
    binary = "xlsx" if head.startswith(b"PK\x03\x04") else "parquet" if head.startswith(b"PAR1\x15") else None
    form = settings.format or binary or _BY_SUFFIX.get(suffix_of(path))
    text = None
    if form not in ("xlsx", "parquet"):
        text = TextFile(path, head, settings.encoding, notes)
        form = form or _json_format(text.start, path)
        form = form or _text_format(text, settings, words)
    notes.decisions["format"] = form
    if text:
        notes.decisions["encoding"] = text.encoding
    return form, text


def _json_format(start: str, path: Path) -> str | None:
    start, named = start.lstrip("\ufeff \t\r\n"), suffix_of(path) in (".json", ".jsonl", ".ndjson")
    if re.match(r"\[.*]\s*\n\[", start) and named:  # A list on each line.
        return "jsonl"
    if re.match(r"\[\s*\{", start) or (named and start.startswith("[")):
        return "json"
    first, _, rest = start.partition("\n")
    if first.rstrip() == "{":
        return "json"
    if start.startswith("{") and suffix_of(path) not in (".jsonl", ".ndjson"):  # One object, or one a line?
        unclosed = first.count("{") > first.count("}") and not rest.startswith("{")
        if re.match(r'\{\s*"[^"]*"\s*:\s*\[\s*\{', first) and first.count("[") > first.count("]") and named:
            return "json"
        if named and (unclosed or not rest.strip()):
            return "json"
    return "jsonl" if named or re.match(r'\{\s*"[^"\n]*"\s*:', start) else None


def _text_format(text: TextFile, settings: TaskConfig, words: bool) -> str:
    sample = [line.rstrip(" \t") for _, line in first_lines(text.lines())]
    rows = [line for line in sample if line and not line.startswith(("#", "-DOCSTART-"))]
    if rows and re.match(r"(?i)\s*<(!doctype|html|\?xml)", rows[0]):
        raise UserError(f"{text.path} is a web page or XML, not a table. Save the data as CSV.")
    named = suffix_of(text.path) in _CONLL_SUFFIXES
    if settings.separator and not (named or words):
        return "csv"
    numbered = bool(rows) and _share(rows, TREEBANK_LINE) >= 0.7
    if numbered and (named or words or 2 * sum("\t_\t" in row for row in rows) > len(rows)):
        return "conllu"
    if named:
        return "conll"
    if suffix_of(text.path) == ".csv" or settings.kind in ("classification", "regression"):
        return "csv"
    return "conll" if _one_word_a_line(sample, rows, words) else "csv"


def _share(rows: list[str], pattern: re.Pattern[str]) -> float:
    return sum(bool(pattern.match(row)) for row in rows) / len(rows)


def _one_word_a_line(sample: list[str], rows: list[str], words: bool) -> bool:
    """Returns whether the lines are in blocks, each line a word and as many tags as the others have."""
    if not rows:
        return False
    tabs = 2 * sum("\t" in row for row in rows) > len(rows)
    split = [row.split("\t") if tabs else row.split() for row in rows]
    width, alike = collections.Counter(map(len, split)).most_common(1)[0]
    phrases = sum(any(" " in cell.strip() for cell in cells) for cells in split)
    if alike < 0.8 * len(rows) or phrases > 0.1 * len(rows) or _share(rows, re.compile(".*[,;|]")) > 0.9:
        return False
    breaks = sum(not line and bool(before) for before, line in itertools.pairwise(sample))
    if words:
        return breaks > 0 or tabs or width <= 4
    header = any(names_text(cell) and cell.lower() not in ("tokens", "words") for cell in split[0][:50])
    tags = [cell for cells in split for cell in cells[1:]]
    tags = tags if "O" in tags else [cells[-1] for cells in split if cells]
    spans = any(tag.startswith(("B-", "I-")) for tag in tags)
    return width > 1 and (spans or (not (header and tabs) and 0 < breaks <= 0.75 * len(rows) and any(sample)))
