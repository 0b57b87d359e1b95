"""What a report is made of. Users' text reaches the page through the template alone, which escapes it."""

import dataclasses
import importlib.resources
import re
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import jinja2

# In pixels, and on the generous side: the page's width, and a character's in a table.
_WIDTH, _CHARACTER = 1120, 8.4
_PADDING, _WIDEST_NAME, _WIDEST_HEADING = 20, 220, 110
_UPRIGHT_CHARACTERS, _LINE = 16, 18  # An upright heading's line holds so many, and is so wide.


class Number(NamedTuple):
    """A table's cell that holds a number, with its format. None leaves it empty."""

    value: float | None
    form: str = ".4f"
    shade: float = 0.0  # From -1, the deepest orange, to 1, the deepest blue.
    strong: bool = False
    note: str = ""  # Shown under the pointer.

    def __str__(self) -> str:
        return "" if self.value is None else format(self.value, self.form)


class Bar(NamedTuple):
    """A gain and its interval, in percent of the width that they are drawn in."""

    low: float
    value: float
    high: float
    zero: float
    verdict: str


class Marked(NamedTuple):
    """A table's cell that holds a text, some of whose spans are labelled."""

    stretches: Sequence[tuple[str, str, bool]]  # Words, their label or "", and whether it is in dispute.

    def __str__(self) -> str:
        return " ".join(f"[{words}]({label})" if label else words for words, label, _ in self.stretches)


Cell = str | Number | Marked


@dataclasses.dataclass(frozen=True)
class Table:
    """A table of a report, with what the page needs to lay it out."""

    kind: ClassVar[str] = "table"
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    file: str | None = None  # With a name, it is also written to `tables/`.
    bars: Sequence[Bar] = ()  # One per row, in the page only.
    matrix: bool = False  # Narrow, shaded cells.
    ticks: Sequence[tuple[float, str]] = ()  # Of the bars' axis, each at a percentage of its width.

    @property
    def numeric(self) -> list[bool]:
        """Whether each column holds numbers."""
        return [any(isinstance(row[at], Number) for row in self.rows) for at in range(len(self.header))]

    @property
    def upright(self) -> bool:
        """Whether the headings of its numbers are turned, to keep their columns narrow."""
        return self.matrix and len(self.header) > 9 and max(map(len, self.header[1:])) > 4

    def parts(self) -> list["Table"]:
        """Splits the table into ones that fit the page. Each repeats the columns before the first number."""
        numeric = self.numeric
        keys = numeric.index(True) if True in numeric else len(numeric)
        if not all(numeric[keys:]):  # Its text wraps instead.
            return [self]
        room = _WIDTH - sum(self._width(at, False) for at in range(keys))
        groups: list[list[int]] = [[]]
        used = 0.0
        for at in range(keys, len(numeric)):
            if (used := used + (width := self._width(at, True))) > room and groups[-1]:
                groups.append([])
                used = width
            groups[-1].append(at)
        return [self._only([*range(keys), *group]) for group in groups]

    def _width(self, at: int, numeric: bool) -> float:
        cells, heading = max((len(str(row[at])) for row in self.rows), default=0), len(self.header[at])
        if not numeric:
            return min(max(cells, heading) * _CHARACTER, _WIDEST_NAME) + _PADDING
        if self.upright:
            return max(cells * _CHARACTER, _LINE * -(-heading // _UPRIGHT_CHARACTERS)) + _PADDING / 2
        return max(cells * _CHARACTER, min(heading * _CHARACTER, _WIDEST_HEADING)) + _PADDING

    def _only(self, columns: list[int]) -> "Table":
        rows = [[row[at] for at in columns] for row in self.rows]
        return dataclasses.replace(self, header=[self.header[at] for at in columns], rows=rows)


@dataclasses.dataclass(frozen=True)
class Chart:
    kind: ClassVar[str] = "chart"
    title: str
    image: str  # A data URL.


@dataclasses.dataclass(frozen=True)
class Gallery:
    """Charts or tables side by side."""

    kind: ClassVar[str] = "gallery"
    items: Sequence[Chart | Table]
    legend: Sequence[tuple[str, str]] = ()  # Names and colours.


@dataclasses.dataclass(frozen=True)
class Folded:
    """A table that opens on a click."""

    kind: ClassVar[str] = "folded"
    table: Table


@dataclasses.dataclass(frozen=True)
class Filed:
    """A table that is only written to `tables/`."""

    kind: ClassVar[str] = "filed"
    table: Table


@dataclasses.dataclass(frozen=True)
class Notice:
    """A paragraph that must not be missed."""

    kind: ClassVar[str] = "notice"
    text: str


Block = str | Notice | Table | Gallery | Folded | Filed


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def tables_in(sections: Sequence[Section]) -> Iterator[Table]:
    """Yields every table in the sections, the folded and filed ones too."""
    for block in (block for section in sections for block in section.blocks):
        for item in block.items if isinstance(block, Gallery) else [block]:
            if isinstance(item, Folded | Filed):
                yield item.table
            elif isinstance(item, Table):
                yield item


def _pieces(text: str) -> list[str]:
    """Splits a text where it may wrap: in a long word after its punctuation, and failing that anywhere."""
    parts = re.split(r"(\S{14,})", text)  # The long ones are at the odd places.
    return [
        piece
        for at, part in enumerate(parts)
        for piece in (re.findall(r"[^,.=_/]{1,13}[,.=_/]?|.", part) if at % 2 else [part])
        if piece
    ]


def render(title: str, sections: Sequence[Section]) -> str:
    """Returns the report as one self-contained HTML page."""
    files = importlib.resources.files("mtl_jax.report")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["pieces"] = _pieces
    template = environment.from_string((files / "page.html.jinja").read_text("utf-8"))
    return template.render(title=title, sections=sections, style=(files / "page.css").read_text("utf-8"))
