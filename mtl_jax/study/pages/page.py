"""What a report is made of. Users' text reaches the page through the template alone, which escapes it."""

import dataclasses
import importlib.resources
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import jinja2


class Number(NamedTuple):
    value: float | None
    form: str = ".4f"
    shade: float = 0.0  # From -1, the deepest orange, to 1, the deepest blue.

    def __str__(self) -> str:
        return "" if self.value is None else format(self.value, self.form)


class Bar(NamedTuple):
    """A gain and its interval, in percent of the width that they are drawn in."""

    low: float
    value: float
    high: float
    zero: float
    verdict: str


Cell = str | Number


@dataclasses.dataclass(frozen=True)
class Table:
    kind: ClassVar[str] = "table"
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    file: str | None = None  # With a name, it is also written to `tables/`.
    bars: Sequence[Bar | None] = ()  # One per row, in the page only.
    matrix: bool = False  # Narrow, shaded cells.

    @property
    def numeric(self) -> list[bool]:
        """By column."""
        return [any(isinstance(row[at], Number) for row in self.rows) for at in range(len(self.header))]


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


Block = str | Table | Gallery | Folded


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def tables_in(sections: Sequence[Section]) -> Iterator[Table]:
    for block in (block for section in sections for block in section.blocks):
        items = (
            block.items
            if isinstance(block, Gallery)
            else [block.table if isinstance(block, Folded) else block]
        )
        yield from (item for item in items if isinstance(item, Table))


def render(title: str, sections: Sequence[Section]) -> str:
    files = importlib.resources.files("mtl_jax.study.pages")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = environment.from_string((files / "page.html.jinja").read_text("utf-8"))
    return template.render(title=title, sections=sections, style=(files / "page.css").read_text("utf-8"))
