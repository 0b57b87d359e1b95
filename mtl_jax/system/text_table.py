"""Tables for the terminal."""

from collections.abc import Sequence


def text_table(rows: Sequence[Sequence[str]], right: Sequence[bool] = ()) -> str:
    """Returns the rows as lines, with their cells in aligned columns.

    `right` tells for each column whether it is aligned to the right. By default none is.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if to_right else str.ljust for to_right in right or [False] * len(widths)]
    lines = (
        "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True))
        for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)
