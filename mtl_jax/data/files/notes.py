"""What a reader decided about a file, and what it found odd."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

logger = logging.getLogger(__name__)

LISTED_LINES = 1000  # Per cause. Further rows are counted only, which bounds memory.


@dataclasses.dataclass
class Notes:
    """Plain data, so that it can be cached as JSON and its warnings given again."""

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
        """Record an odd row that was kept."""
        self._record(self.odd, line, cause)

    def skip(self, line: int, cause: str) -> None:
        """Record a row that was left out."""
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
        return f"{self.path}, {self.unit}{'s' * (count > 1)} {', '.join(map(str, shown))}{more}"


def option(key: str) -> str:
    """The flag and the config key that settle a guess, for messages."""
    flag = f"{key}-column" if key in ("text", "label") else key.replace("_", "-")
    return f"--{flag} (to train: --set tasks.NAME.{key}=...)"


def listing(names: Sequence[str], most: int = 20) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
