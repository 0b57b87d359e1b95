"""`mtl-jax compare`: trains several methods, and says which helps."""

import argparse
import json
import logging
import os
import re
import textwrap
from typing import Any

from mtl_jax.cli.options import add_config_arguments, config_from, split_pair
from mtl_jax.cli.report import add_gradients_argument
from mtl_jax.errors import RunError, UserError

_LINE_WIDTH = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add = parser.add_argument
    add("--workdir", required=True, metavar="STUDY", help="the study folder; one that exists is resumed")
    add(
        "--methods",
        action="append",
        metavar="M1,M2",
        help="methods or variants; their baselines are added (default: the config's method)",
    )
    add("--seeds", type=int, default=3, metavar="N", help="how many seeds of each to train (default: 3)")
    add("--grid", action="append", default=[], metavar="KEY=V1,V2", help="try each value of a config key")
    add("--shard", default="0/1", metavar="I/N", help="train only part I of N, counted from 0")
    add(
        "--jobs",
        type=int,
        default=1,
        metavar="N",
        help="train N runs at a time, each on its own cores or GPUs",
    )
    add("--devices", type=int, metavar="N", help="give a run only so many of the local devices")
    add("--no-baselines", dest="baselines", action="store_false", help="skip tfidf, tfidf-pooled and frozen")
    add_gradients_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    config, grid = config_from(arguments), _grid(arguments.grid)
    methods = arguments.methods and _split(",".join(arguments.methods))
    if not (shard := re.fullmatch(r"(\d+)/(\d+)", arguments.shard)):
        raise UserError(f"--shard takes I/N, such as 0/4, not {arguments.shard!r}.")
    if arguments.jobs > 1:  # The workers need the GPUs' memory.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    from mtl_jax.report.reporting import REPORT
    from mtl_jax.report.study_sections import gains_table, methods_table
    from mtl_jax.report.tables import as_text
    from mtl_jax.runs.storage import open_store
    from mtl_jax.study.running import compare

    _describe_data_once()
    summary = compare(
        config,
        arguments.workdir,
        methods,
        arguments.seeds,
        grid=grid,
        shard=(int(shard[1]), int(shard[2])),
        devices=arguments.devices,
        gradients=arguments.gradients,
        baselines=arguments.baselines,
        jobs=arguments.jobs,
    )
    tables = [as_text(table) for table in (gains_table(summary), methods_table(summary)) if table.rows]
    words = [
        textwrap.fill(paragraph, _LINE_WIDTH, break_on_hyphens=False) for paragraph in summary["conclusion"]
    ]
    print(*tables, *words, f"The report is {open_store(arguments.workdir) / REPORT}", sep="\n\n")
    return RunError.status if any(run["error"] for run in summary["unfinished"]) else 0


def _describe_data_once() -> None:
    """Drops repeated log lines about the data, since every run reads the same files."""
    from mtl_jax.study.workers import ABOUT_DATA

    logged = set()

    def is_new(record: logging.LogRecord) -> bool:
        if not record.name.startswith(ABOUT_DATA):
            return True
        known = record.getMessage() in logged
        logged.add(record.getMessage())
        return not known

    for handler in logging.getLogger("mtl_jax").handlers:
        handler.addFilter(is_new)


def _split(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _grid(texts: list[str]) -> dict[str, list[Any]]:
    """Returns the values of `--grid` by key. Values that hold commas are given as a JSON list."""
    grid = {}
    for text in texts:
        key, values = split_pair(text, "--grid", "KEY=V1,V2")
        if key in grid:
            raise UserError(f"--grid names {key} twice. List all its values at once.")
        try:
            grid[key] = json.loads(values) if values.startswith("[") else _split(values)
        except ValueError as error:
            raise UserError(f"--grid {key}: {values} is not a JSON list ({error}).") from None
    return grid
