"""Small charts as SVG images. Titles and legends are the page's, so no user's text is drawn here."""

import base64
import contextlib
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mtl_jax.report.page import Bar, Chart
from mtl_jax.runs.logs import Line

_TAB20 = [matplotlib.colors.to_hex(matplotlib.colormaps["tab20"](at)) for at in range(20)]
COLOURS = _TAB20[::2] + _TAB20[1::2]  # The strong ones first.
_MOST_POINTS = 300
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mtl_jax",  # The same report each time.
    "text.usetex": False,
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3b2",
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-3, 5),
}


class Curve(NamedTuple):
    """The points of one line: x [n] and y [n]."""

    x: np.ndarray
    y: np.ndarray
    colour: str


def colours(names: Iterable[str]) -> dict[str, str]:
    """Returns a colour for each name."""
    return dict(zip(names, itertools.cycle(COLOURS)))


def logged(lines: Sequence[Line], key: str, colour: str = "#1d2430") -> list[Curve]:
    """Returns the curves of a logged value by epoch: one for each stage, since each starts at epoch 0."""
    points = np.array([(line["epoch"], line[key]) for line in lines if key in line], float).reshape(-1, 2)
    curves = []
    for segment in np.split(points, np.flatnonzero(np.diff(points[:, 0]) < 0) + 1):
        if len(segment) > _MOST_POINTS:
            segment = np.array([part.mean(0) for part in np.array_split(segment, _MOST_POINTS)])
        if len(segment):
            curves.append(Curve(segment[:, 0], segment[:, 1], colour))
    return curves


def chart(title: str, curves: Sequence[Curve], across: str = "epoch", dots: bool = False) -> Chart:
    """Draws the curves as lines or `dots`. `across` labels the x axis."""
    with _axes(across) as (axes, content):
        for x, y, colour in curves:
            marker = "." if dots or len(x) < 4 else ""
            line, alpha = ("", 0.4) if dots else ("-", 0.9)
            axes.plot(x, y, color=colour, marker=marker, linestyle=line, linewidth=1.1, alpha=alpha)
    return _as_chart(title, content)


def curve_chart(title: str, curves: Sequence[Curve], ranges: Sequence[Curve] = ()) -> Chart:
    """Draws scores against training rows, on a logarithmic axis. `ranges` are the lines of intervals."""
    with _axes("training rows of a task") as (axes, content):
        for x, y, colour in curves:
            axes.plot(x, y, color=colour, marker=".", linewidth=1.1)
        for x, y, colour in ranges:
            axes.plot(x, y, color=colour, linewidth=1.1, alpha=0.5)
        if ranges:
            axes.axhline(0, color="#1d2430", linewidth=0.6)
        axes.set_xscale("log")
        rows = sorted({int(count) for curve in curves for count in curve.x})
        axes.set_xticks(rows, [f"{count:,}" for count in rows])
        axes.minorticks_off()
    return _as_chart(title, content)


def interval_bars(
    figures: Sequence[Sequence[float]], verdicts: Sequence[str]
) -> tuple[list[Bar], list[tuple[float, str]]]:
    """Returns a bar for each gain with its interval's two ends, and the ticks of their scale."""
    low, high = min(0, *map(min, figures)), max(0, *map(max, figures))

    def place(value: float) -> float:
        return round(5 + 90 * (value - low) / (high - low or 1), 1)

    bars = [
        Bar(place(start), place(gain), place(end), place(0), verdict)
        for (gain, start, end), verdict in zip(figures, verdicts, strict=True)
    ]
    values = np.round(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high), 9).tolist()
    ticks = {place(value): f"{value:+.3g}" if value else "0" for value in values}
    return bars, [tick for tick in ticks.items() if 4 <= tick[0] <= 96]


@contextlib.contextmanager
def _axes(across: str) -> Iterator[tuple[Axes, io.BytesIO]]:
    """Yields axes to draw on, and the file that afterwards holds their SVG."""
    with matplotlib.rc_context(_STYLE):
        figure, content = Figure(figsize=(2.75, 1.85)), io.BytesIO()
        axes = figure.add_axes((0.18, 0.21, 0.79, 0.71))
        for axis, most in ((axes.xaxis, 5), (axes.yaxis, 7)):
            axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10]))
        axes.grid(axis="y", color="#eceef2")
        axes.set_xlabel(across, labelpad=2)
        yield axes, content
        figure.savefig(content, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))


def _as_chart(title: str, svg: io.BytesIO) -> Chart:
    return Chart(title, "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode())
