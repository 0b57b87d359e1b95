"""What a reader decided about a file, and what it found odd."""

import contextlib
import dataclasses
import json
import logging
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mtl_jax.errors import UserError

logger = logging.getLogger(__name__)

Choice = Mapping[str, str | bool | Sequence[str]]  # Settings that together choose one reading.
LISTED_LINES = 1000  # Per cause. Further rows are counted only, which bounds memory.


@dataclasses.dataclass
class Notes:
    """The decisions and warnings about one file. It is plain data, so that it can be cached as JSON."""

    path: str
    unit: str = "line"  # What rows are numbered in: lines of text, or rows of a sheet.
    decisions: dict[str, Any] = dataclasses.field(default_factory=dict)
    remarks: list[str] = dataclasses.field(default_factory=list)
    odd: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    skipped: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    counts: dict[str, int] = dataclasses.field(default_factory=dict)

    def place(self, line: int) -> str:
        return f"{self.path}, {self.unit} {line}"

    def keep(self, line: int, cause: str) -> None:
        """Records an odd row that was kept."""
        self._record(self.odd, line, cause)

    def skip(self, line: int, cause: str) -> None:
        """Records a row that was left out."""
        self._record(self.skipped, line, cause)

    def _record(self, causes: dict[str, list[int]], line: int, cause: str) -> None:
        self.counts[cause] = self.counts.get(cause, 0) + 1
        if self.counts[cause] <= LISTED_LINES:
            causes.setdefault(cause, []).append(line)

    @property
    def skipped_count(self) -> int:
        return sum(self.counts[cause] for cause in self.skipped)

    def warnings(self) -> list[str]:
        return [
            *(f"{self.path}: {remark}" for remark in self.remarks),
            *(f"{self._places(cause, lines)}: {cause}." for cause, lines in self.odd.items()),
            *(f"{self._places(cause, lines)}: skipped, {cause}." for cause, lines in self.skipped.items()),
        ]

    def warn(self) -> None:
        for warning in self.warnings():
            logger.warning("%s", warning)

    def _places(self, cause: str, lines: list[int]) -> str:
        count, shown = self.counts[cause], lines[:10]
        more = f" and {count - len(shown):,} more" if count > len(shown) else ""
        unit = f"{self.unit}s" if count > 1 else self.unit
        return f"{self.path}, {unit} {', '.join(map(str, shown))}{more}"


def _flag(key: str) -> str:
    return f"--{key}-column" if key in ("text", "label", "split") else f"--{key.replace('_', '-')}"


def option(key: str) -> str:
    """Returns the flag and the config key that settle a guess, for messages."""
    return f"{_flag(key)} (to train: --set tasks.NAME.{key}=...)"


def ask(notes: Notes, doubt: str, readings: Mapping[str, Choice], shown: Sequence[str] = ()) -> UserError:
    """Returns the error that stops on a doubt, with the `shown` rows and the options for each reading."""
    lines = [f"{notes.path}: {doubt}"]
    if shown:
        lines += ["Its first rows would be read as:", *(f"  {row}" for row in shown)]
    lines.append("Add the option for the reading that you mean:")
    for meaning, choice in readings.items():
        flags, keys = [], []
        for key, value in choice.items():
            if isinstance(value, bool):
                flags.append(f"--{key}" if value else f"--no-{key}")
                value = json.dumps(value)
            else:
                parts = [value] if isinstance(value, str) else value
                flags += [f"{_flag(key)}{'=' if p.startswith('-') else ' '}{_quoted(p)}" for p in parts]
                value = json.dumps(parts) if parts[1:] and "," in "".join(parts) else ",".join(parts)
            keys.append(f"--set tasks.NAME.{key}={_quoted(value)}")
        lines += [f"  For {meaning}:", f"    {' '.join(flags)} (to train: {' '.join(keys)})"]
    return UserError("\n".join(map(printable, lines)))


def _quoted(word: str) -> str:
    """Returns the word as a shell needs it, in double quotes if that spares escaping an apostrophe."""
    return f'"{word}"' if "'" in word and not set(word) & set('"$`\\!') else shlex.quote(word)


def printable(line: str) -> str:
    """Returns the line with its control characters escaped, so that they do not reach the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)


def listing(names: Sequence[str], most: int = 20) -> str:
    """Returns the first names, quoted and joined, for a message."""
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


@contextlib.contextmanager
def quiet_readers() -> Iterator[None]:
    """Silences the readers, for files about which they have said all there is to say."""
    readers = logging.getLogger("mtl_jax.data")
    level = readers.level
    readers.setLevel(logging.ERROR)
    try:
        yield
    finally:
        readers.setLevel(level)
