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
STRAY_BYTES = f"bytes that are not UTF-8 were read as Windows-1252. To change that, give {option('encoding')}"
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


def guess_encoding(head: bytes, notes: Notes) -> str:
    """From the first 200,000 bytes. A stray byte after those costs one character."""
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(head, encoding_era=era, prefer_superset=True, compat_names=False)
    encoding = found["encoding"]
    if encoding is None and b"\0" in head:
        raise UserError(f"{notes.path} is not text, xlsx or Parquet. For text, give {option('encoding')}.")
    if encoding in (None, "utf-8-sig") or (encoding == "cp1252" and found["confidence"] == 1):  # As ASCII is.
        return "utf-8"
    if not encoding.startswith(("utf-8", "utf-16")):
        notes.remarks.append(f"not UTF-8, and seems to be {encoding}. If not, give its {option('encoding')}.")
    return encoding


class TextFile:
    """A text file that can be gone through several times."""

    def __init__(self, path: Path, head: bytes, encoding: str | None, notes: Notes) -> None:
        self.path = path
        self.encoding = encoding or guess_encoding(head, notes)
        self.marked = head.startswith(codecs.BOM_UTF8)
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
                    notes.keep(number, STRAY_BYTES)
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
