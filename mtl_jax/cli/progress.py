"""How far `predict` is through a long file: a bar on a terminal, plain lines elsewhere."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from tqdm import tqdm

from mtl_jax.system.heartbeat import note_output

logger = logging.getLogger(__name__)
Row = TypeVar("Row")

_SECONDS_BETWEEN_LINES = 10
_FEW_ROWS = 500  # Their wait is mostly the compiler's.


def with_progress(rows: Iterator[Row], count: Callable[[], int] | None) -> Iterator[Row]:
    """Yields the rows, and shows how many are done.

    `count` gives the total. It takes time, so it is called only once the file has proved long.
    """
    last_line = time.monotonic()
    bar = None
    try:
        for done, row in enumerate(rows, 1):
            if done == _FEW_ROWS and sys.stderr.isatty():
                total = count() if count else None
                bar = tqdm(desc="predict", initial=done, total=total, unit=" rows", leave=False, smoothing=0)
            elif bar is not None:
                bar.update()
                note_output()
            elif done >= _FEW_ROWS and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                logger.info(f"Predicted {done:,} rows.")
                last_line = time.monotonic()
            yield row
    finally:
        if bar is not None:
            bar.close()
