"""`mtl-jax compare`: trains several methods, and says which helps.

The study's folder holds these files.

- `study.json`: each method's config and seeds, and checksums of the data.
- `METHOD-seedN/`, `tfidf/`, `tfidf-pooled/`, `frozen/`: run folders, which `predict`, `export` and `report`
  take.
- `tuning/`: `METHOD.json`, with each trial's settings and dev score, and the trials' folders without
  checkpoints.
- `failures/`: the error of each failed run.
- `summary.json`, `report.html`, `tables/`: written anew by each `compare` and `report`.

To archive a study without checkpoints and texts, keep `study.json`, `tuning/*.json`, and each run's
`config.json`, `model.json`, `results.json`, `predictions.npz` and `metrics.jsonl`. It resumes from those,
and gives the same summary. The report's pictures also need `relations.json` and `probes.json`.

`summary.json` has these keys.

- `methods.NAME`: `mean`, `std`, `scores`, `seeds`, `dev`, `parameters`, `seconds`, `baseline`, the dev
  scores of any `auxiliary` tasks, and the four keys of a gain. Those are `gain`, `gain_interval`,
  `verdict`, and `p_value`, which is two-sided and not corrected. They are null until the baseline has a
  run. If that learnt only some tasks, `where_learnt` has them for those tasks.
- `methods.NAME.tasks.TASK`: the same scores and gain for one task, with all its `metrics` and whether it
  was `learnt`.
- `linear.NAME`: the same for a linear model, whose gain is `over` the first baseline. `servable` says
  whether its `folder` is a run.
- `leader`, `recommended` and `best`: the best method on dev, the method to use, and that or a linear model
  of all tasks that is ahead of it on dev.
- `recommended_over.NAME`: the recommended method's gain over each other model.
- `curves.NAME`: under `--rows`, points with `rows`, `mean`, `rows_alone` and the name of their `entry`.
- `tuning.NAME`: the number of `trials`, the `chosen` settings, and the `edges` among them.
- `tasks.TASK`, with `metric` and `test_examples`; `majority`, `warnings` and `diagnostics`, as in a run.
- `comparisons`, the number that intervals are corrected for; `unfinished`, with the `method`, `seed` and
  `error` of each missing run; `conclusion`; and `synthetic`, which says whether any data are generated.
"""

import argparse
import json
import logging
import os
import re
import textwrap
from typing import Any

from mtl_jax.cli.options import add_config_arguments, config_from, split_pair
from mtl_jax.cli.report import add_gradients_argument
from mtl_jax.cli.tables import LINE_WIDTH
from mtl_jax.config import Config
from mtl_jax.errors import RunError, UserError
from mtl_jax.study.executors import NAMES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add = parser.add_argument
    add("--workdir", required=True, metavar="STUDY", help="the study folder; one that exists is resumed")
    add_study_arguments(parser)
    add("--grid", action="append", default=[], metavar="KEY=V1,V2", help="compare each value on test")
    add("--shard", default="0/1", metavar="I/N", help="train only part I of N, counted from 0")
    add_executor_arguments(parser)
    add("--dry-run", action="store_true", help="list the runs, and train none")
    add("--no-baselines", dest="baselines", action="store_false", help="skip tfidf, tfidf-pooled and frozen")
    add_gradients_argument(parser)


def add_executor_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that say where runs train."""
    add = parser.add_argument
    add("--executor", choices=NAMES, help="train in a worker for each core, GPU or chip, or on a cluster")
    add("--jobs", type=int, metavar="N", help="train N runs at a time, each on its own cores, GPUs or chips")
    add("--sbatch", action="append", default=[], metavar="FLAG", help="for Slurm, as in --sbatch=--gpus=1")
    add("--devices", type=int, metavar="N", help="give a run only so many of the local devices")


def add_study_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that replace a config's `study` keys, which `study_config` reads."""
    add = parser.add_argument
    add("--methods", action="append", metavar="M1,M2", help="methods or variants; their baselines are added")
    add("--seeds", type=int, metavar="N", help="how many seeds of each to train (default: 3)")
    add("--tune", action="append", default=[], metavar="KEY=V1,V2", help="choose on dev; or KEY=LOW:HIGH")
    add("--trials", type=int, metavar="N", help="how many settings each method tries")
    add("--rows", metavar="N1,N2", help="a learning curve over so many training rows a task; `all` is one")


def study_config(config: Config, arguments: argparse.Namespace) -> Config:
    from mtl_jax.study.outline import with_study_keys

    methods = arguments.methods and _split(",".join(arguments.methods))
    tune = _by_key(arguments.tune, "--tune") or None
    rows = None if arguments.rows is None else _split(arguments.rows)
    return with_study_keys(config, methods, arguments.seeds, tune, arguments.trials, rows)


def run(arguments: argparse.Namespace) -> int:
    config = config_from(arguments)
    grid = {
        key: _split(text) if isinstance(text, str) else text
        for key, text in _by_key(arguments.grid, "--grid").items()
    }
    if not (shard := re.fullmatch(r"(\d+)/(\d+)", arguments.shard)):
        raise UserError(f"--shard takes I/N, such as 0/4, not {arguments.shard!r}.")
    config = study_config(config, arguments)
    if arguments.dry_run:
        return _list_runs(config, grid)

    from mtl_jax.report.curve_sections import curve_table
    from mtl_jax.report.reporting import REPORT
    from mtl_jax.report.study_sections import gains_table, methods_table
    from mtl_jax.report.tables import as_text
    from mtl_jax.runs.storage import open_store
    from mtl_jax.study.running import compare

    prepare_for_many_runs(arguments)
    summary = compare(
        config,
        arguments.workdir,
        grid=grid,
        shard=(int(shard[1]), int(shard[2])),
        devices=arguments.devices,
        gradients=arguments.gradients,
        baselines=arguments.baselines,
        jobs=arguments.jobs,
        executor=arguments.executor,
        sbatch=arguments.sbatch,
    )
    shown = [curve_table(summary)] if summary["curves"] else [gains_table(summary), methods_table(summary)]
    tables = [as_text(table) for table in shown if table.rows]
    words = [
        textwrap.fill(paragraph, LINE_WIDTH, break_on_hyphens=False) for paragraph in summary["conclusion"]
    ]
    print(*tables, *words, f"The report is {open_store(arguments.workdir) / REPORT}", sep="\n\n")
    return RunError.status if any(run["error"] for run in summary["unfinished"]) else 0


def _list_runs(config: Config, grid: dict[str, Any]) -> int:
    from mtl_jax.study.outline import Outline

    outline = Outline.of(config, grid)
    for name, arm in outline.arms.items():
        role = "baseline" if arm.baseline == name else f"against {arm.baseline}"
        space = outline.spaces.get(name)
        print(f"{name}: {role}" + (f", {space.trials} trials of {', '.join(space.keys)}" if space else ""))
    print(outline.description)
    return 0


def prepare_for_many_runs(arguments: argparse.Namespace) -> None:
    """Leaves the GPUs' memory to any workers, and drops repeated log lines about the data."""
    from mtl_jax.study.executors.local import ABOUT_DATA

    if arguments.executor or (arguments.jobs or 1) > 1:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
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


def _by_key(texts: list[str], flag: str) -> dict[str, Any]:
    """Returns a flag's values by key: as typed, or as a list if they are JSON, which may hold commas."""
    by_key = {}
    for text in texts:
        key, values = split_pair(text, flag, "KEY=V1,V2")
        if key in by_key:
            raise UserError(f"{flag} names {key} twice. List all its values at once.")
        try:
            by_key[key] = json.loads(values) if values.startswith("[") else values
        except ValueError as error:
            raise UserError(f"{flag} {key}: {values} is not a JSON list ({error}).") from None
    return by_key
