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
SURROGATE = re.compile("[\ud800-\udfff]")
_READ_AS = {"ascii": "utf-8", "utf-8-sig": "utf-8"}  # UTF-8 covers both, and whatever follows the sample.
# No decoder gives a lone surrogate, so this tells a stray byte from a U+FFFD that the file really has.
codecs.register_error("mark", lambda error: ("\udfff", cast(UnicodeDecodeError, error).end))
# For `encoding`: UTF-8 in which a stray byte is read as Windows-1252. The Amazon reviews have such bytes.
UTF8_WITH_WINDOWS_BYTES = "utf-8:windows-1252"


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("windows-1252", _as_windows)


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file's content, unpacked if it is gzipped, whatever its name."""
    try:
        with path.open("rb") as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == _GZIP else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is a damaged or incomplete gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None


def read_head(path: Path) -> bytes:
    """Returns the first bytes. An archive is also run through once, to refuse a damaged or huge one early."""
    with open_bytes(path) as file:
        head = file.read(HEAD_BYTES)
        size = len(head)
        while isinstance(file, gzip.GzipFile) and (block := file.read(8 * HEAD_BYTES)):
            size += len(block)
            limits.check_unpacked(path, size)
    return head


def guess_encoding(sample: bytes, notes: Notes) -> str:
    """Returns the encoding that chardet finds, and notes a guess that could spoil the texts."""
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    encoding = chardet.detect(sample, encoding_era=era, compat_names=False)["encoding"]
    if encoding is None:
        raise UserError(f"{notes.path} is not text, xlsx or Parquet. For text, give {option('encoding')}.")
    encoding = _READ_AS.get(encoding, encoding)
    harmless = len(sample) < HEAD_BYTES and sample.decode(encoding, "replace").isascii()
    if not (encoding.startswith(("utf-8", "utf-16")) or harmless):
        notes.remarks.append(f"not UTF-8, and seems to be {encoding}. If not, give its {option('encoding')}.")
    return encoding


def _telling_block(path: Path) -> bytes | None:
    """Returns the first block that is not all ASCII, which says nothing about the encoding of the rest."""
    with open_bytes(path) as file:
        return next((block for block in iter(lambda: file.read(200_000), b"") if not block.isascii()), None)


def shared_encoding(paths: list[Path], notes: Notes) -> str:
    """Returns one encoding for many files, since one short text says too little about its own."""
    return guess_encoding(b"\n".join(map(read_head, paths[:400])), notes)


def read_text(path: Path, encoding: str, number: int, notes: Notes) -> str:
    """Returns a file that is one text, with its line ends. Stray bytes are noted under `number`."""
    with open_bytes(path) as file:
        content = file.read(4 * limits.MAX_ROW_CHARACTERS + 1)
    codec, _, handler = encoding.partition(":")
    with _decoding(codec, notes):
        text = content.decode(codec, handler or "mark")
    if len(text) > limits.MAX_ROW_CHARACTERS:
        raise limits.row_too_long(str(path))
    return _without_marks(text, codec, number, notes)


class TextFile:
    """A text file that can be gone through several times."""

    def __init__(self, path: Path, head: bytes, encoding: str | None, notes: Notes) -> None:
        self.path = path
        self.encoding = encoding = encoding or guess_encoding(_telling_block(path) or head, notes)
        self.marked = head.startswith(codecs.BOM_UTF8)
        self.start = start = head.decode(encoding.partition(":")[0], "replace")
        # Where lines end in LF, a stray CR is part of a text.
        bare_returns = start.count("\r") - start.count("\r\n") - start.count("\r\r\n")
        self.newline = "" if 3 * bare_returns > start.count("\n") else "\n"

    def check_length(self) -> None:
        """Refuses too many lines at the speed of counting them, before any is held in memory."""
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
    """Yields numbered lines without their ends. Only CR and LF end one: U+0085 and U+2028 are text."""
    codec, _, handler = encoding.partition(":")
    reader = io.TextIOWrapper(file, codec, handler or "mark", newline)
    number = 0
    try:
        with _decoding(codec, notes):
            while line := reader.readline(limit + 2):
                number += 1
                if len(line) > limit + 1:
                    raise limits.row_too_long(notes.place(number))
                if not line.isascii():
                    line = _without_marks(line, codec, number, notes)
                if line != "\x1a":  # The end-of-file mark of DOS.
                    yield number, line.rstrip("\r\n")
    finally:
        if not file.closed:
            reader.detach()  # The caller owns the file, which may be standard input.


def _without_marks(text: str, codec: str, number: int, notes: Notes) -> str:
    """Returns the text with U+FFFD for each stray byte, and without a byte order mark at its start."""
    text, strays = SURROGATE.subn("\ufffd", text.lstrip("\ufeff"))
    if strays:
        notes.keep(number, f"bytes that are not {codec} were read as U+FFFD. See {option('encoding')}")
    return text


@contextlib.contextmanager
def _decoding(codec: str, notes: Notes) -> Iterator[None]:
    try:
        yield
    except (UnicodeError, LookupError) as error:
        raise UserError(f"{notes.path} is not {codec} ({error}). Give its {option('encoding')}.") from None


def first_lines(lines: Iterator[Line]) -> list[Line]:
    return bounded_sample(lines, 2000, lambda line: len(line[1]))


def bounded_sample(items: Iterator[Item], count: int, characters: Callable[[Item], int]) -> list[Item]:
    """Returns the first items, to guess from: at most `count`, and fewer if they are long."""
    sample, size = [], 0
    for item in items:
        sample.append(item)
        size += characters(item)
        if len(sample) >= count or (size > HEAD_BYTES and len(sample) >= 5):
            break
    return sample
