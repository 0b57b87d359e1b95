"""From bytes to numbered lines: compression, encodings and line ends."""

import codecs
import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TypeVar, cast

from mtl_jax.data.files import limits
from mtl_jax.data.files.notes import Notes, option
from mtl_jax.errors import UserError

Line = tuple[int, str]
Item = TypeVar("Item")

HEAD_BYTES = 1 << 20
_GZIP = b"\x1f\x8b"
_MARKS = {  # UTF-32's mark begins with UTF-16's, so it is tried first.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
SURROGATE = re.compile("[\ud800-\udfff]")
# `surrogateescape` turns each byte that is not UTF-8 into one of these code points.
_AS_WINDOWS = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, unpacked if it is gzipped, whatever its name."""
    try:
        with path.open("rb") as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == _GZIP else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is a damaged or incomplete gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None


def read_head(path: Path) -> bytes:
    """The first bytes. An archive is also run through once, to refuse a damaged or huge one early."""
    with open_bytes(path) as file:
        head = file.read(HEAD_BYTES)
        size = len(head)
        while isinstance(file, gzip.GzipFile) and (block := file.read(8 * HEAD_BYTES)):
            size += len(block)
            limits.check_unpacked(path, size)
    return head


def marked_encoding(head: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None)


def guess_encoding(path: Path, head: bytes) -> str:
    if marked := marked_encoding(head):
        return marked
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 20 and min(even, odd) <= max(even, odd) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    if len(re.findall(rb"[\x00-\x08\x0e-\x19]", head[:8192])) > 2 + len(head[:8192]) / 20:
        raise UserError(f"{path} is not text, xlsx or Parquet. If it is text, give its {option('encoding')}.")
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(head)
    bad = len(SURROGATE.findall(text))
    good = len(text) - len(text.encode("ascii", "ignore")) - bad
    if bad > 20 and bad > good and len(re.findall(rb"[\x80-\xff]{4}", head)) > bad / 16:
        # Western text has accents here and there. Whole words of high bytes are another script.
        raise UserError(
            f"{path} is neither UTF-8 nor Windows-1252. Save it as UTF-8, or name its encoding, "
            f"such as cp1251, gbk or shift_jis, with {option('encoding')}."
        )
    return "cp1252" if bad > max(good, 2) and good <= bad / 20 and _few_lines_are_utf8(text) else "utf-8"


def _few_lines_are_utf8(text: str) -> bool:
    """Windows-1252 forms valid UTF-8 only by rare accident, as in `É”`, and never forms `é` or `’`."""
    return not re.search("[\xa0-\xff\u2010-\u2027]", text)


class TextFile:
    """A text file that can be gone through several times."""

    def __init__(self, path: Path, head: bytes, encoding: str | None) -> None:
        self.path = path
        self.encoding = encoding or guess_encoding(path, head)
        self.guessed = encoding is None
        start = head.decode(self.encoding, "replace")
        # Where lines end in LF, a stray CR is part of a text.
        bare_returns = start.count("\r") - start.count("\r\n") - start.count("\r\r\n")
        self.newline = "" if 3 * bare_returns > start.count("\n") else "\n"

    def check_length(self) -> None:
        """Refuse too many lines at the speed of counting them, before any is held in memory."""
        count = 0
        with open_bytes(self.path) as file:
            while block := file.read(8 * HEAD_BYTES):
                count += block.count(b"\n" if self.newline else b"\r")
                if count > limits.MAX_ROWS:
                    raise limits.too_many_rows(self.path)

    def lines(self, notes: Notes | None = None, limit: int = limits.MAX_ROW_CHARACTERS) -> Iterator[Line]:
        notes = notes or Notes(str(self.path))
        if self.guessed and self.encoding == "cp1252":
            notes.remarks.append(f"not UTF-8, so read as Windows-1252. If not, give {option('encoding')}.")
        with open_bytes(self.path) as file:
            yield from decode_lines(file, self.encoding, self.newline, notes, limit)


def decode_lines(
    file: IO[bytes], encoding: str, newline: str, notes: Notes, limit: int = limits.MAX_ROW_CHARACTERS
) -> Iterator[Line]:
    """Lines without their ends. Only CR and LF end one: U+0085 and U+2028 are text."""
    utf8 = codecs.lookup(encoding).name.startswith("utf-8")
    reader = io.TextIOWrapper(file, encoding, "surrogateescape" if utf8 else "replace", newline)
    number = 0
    try:
        while line := reader.readline(limit + 2):
            number += 1
            if len(line) > limit + 1:
                raise limits.row_too_long(notes.place(number))
            if not line.isascii():
                line = line.lstrip("\ufeff")  # Files that were joined have a mark on later lines too.
                if SURROGATE.search(line):
                    line = SURROGATE.sub("\ufffd", line.translate(_AS_WINDOWS))
                    notes.keep(number, "bytes that are not UTF-8 were read as Windows-1252")
                elif not utf8 and "\ufffd" in line:
                    notes.keep(number, f"bytes that are not {encoding} were read as U+FFFD")
            if line != "\x1a":  # The end-of-file mark of DOS.
                yield number, line.rstrip("\r\n")
    except UnicodeError as error:
        raise UserError(f"{notes.path} is not {encoding} ({error}). Give its {option('encoding')}.") from None
    finally:
        if not file.closed:
            reader.detach()  # The caller owns the file, which may be standard input.


def first_lines(lines: Iterator[Line]) -> list[Line]:
    return bounded_sample(lines, 2000, lambda line: len(line[1]))


def bounded_sample(items: Iterator[Item], count: int, characters: Callable[[Item], int]) -> list[Item]:
    """The first items, to guess from: at most `count`, and fewer if they are long."""
    sample, size = [], 0
    for item in items:
        sample.append(item)
        size += characters(item)
        if len(sample) >= count or (size > HEAD_BYTES and len(sample) >= 5):
            break
    return sample
