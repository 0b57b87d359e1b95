"""Progress on standard error: a bar on a terminal, plain lines elsewhere."""

import logging
import sys
import time

from tqdm import tqdm

from mtl_jax.runs.logs import Line

logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 10


class Display:
    def __init__(self, title: str, step: int, steps: int) -> None:
        self._title, self._steps = title, steps
        shown = sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
        layout = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{postfix}"
        self._bar = tqdm(
            desc=title,
            initial=step,
            total=steps,
            disable=not shown,
            leave=False,
            bar_format=layout,
            dynamic_ncols=True,
        )
        self._last_line = -float("inf")

    def advance(self) -> None:
        self._bar.update()

    def set_total(self, steps: int) -> None:
        self._steps = self._bar.total = steps

    def show(self, line: Line, tokens_per_second: float, seconds_left: float) -> None:
        left = tqdm.format_interval(seconds_left)
        status = f"loss {line['loss']:.3f}, {tokens_per_second:,.0f} tokens/s, {left} left"
        if not self._bar.disable:
            self._bar.set_postfix_str(status)
        elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            logger.info(f"{self._title}: step {line['step']}/{self._steps}, {status}")
            self._last_line = time.monotonic()

    def show_score(self, line: Line, best: bool) -> None:
        logger.info(f"{self._title}: epoch {line['epoch']:.3g}, dev {line['dev']:.4f}{' (best)' * best}")

    def close(self) -> None:
        self._bar.close()
