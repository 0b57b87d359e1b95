"""`mtl-jax group`: says which tasks help which, and trains the best grouping.

The folder has the `results.json` and `report.html` of any run, each run that was trained in `runs/`, and
`transfer.json`, with these keys.

- `gain.TARGET.SOURCE`, `interval.TARGET.SOURCE` and `verdict.TARGET.SOURCE`: what the target gains on dev
  from the source. A pair that there was no time for is missing.
- `design`: `pairs` or `subsets`.
- `groups`: the chosen grouping, as a list of lists of tasks.
- `groupings`: each one that was compared, with its `groups` and its mean on `dev` and `test`.
- `reasons`, `runs` and `seconds`: the printed conclusion, the number of runs, and the time spent.
"""

import argparse
import textwrap

from mtl_jax.cli.compare import add_executor_arguments, prepare_for_many_runs
from mtl_jax.cli.options import add_config_arguments, config_from
from mtl_jax.cli.tables import LINE_WIDTH, print_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add = parser.add_argument
    add("--workdir", required=True, metavar="FOLDER", help="serves like a run; one that exists is resumed")
    add("--minutes", type=float, default=30, metavar="M", help="the time that it may take (default: 30)")
    add("--seeds", type=int, default=3, metavar="N", help="the most rounds of measuring (default: 3)")
    add_executor_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    config = config_from(arguments)
    prepare_for_many_runs(arguments)

    from mtl_jax.evaluation.results import Results
    from mtl_jax.grouping.run import group
    from mtl_jax.report.reporting import REPORT
    from mtl_jax.report.tables import as_text
    from mtl_jax.report.transfer_sections import groupings_table, transfer_table
    from mtl_jax.runs.storage import open_store

    keys = ("seeds", "devices", "jobs", "executor", "sbatch")
    transfer = group(
        config, arguments.workdir, arguments.minutes, **{key: getattr(arguments, key) for key in keys}
    )
    store = open_store(arguments.workdir)
    print_results(Results.read(store).to_json())
    tables = [as_text(table) for table in (transfer_table(transfer), groupings_table(transfer)) if table.rows]
    reasons = [*transfer["reasons"], *(["These scores are on synthetic data."] if config.synthetic else [])]
    words = textwrap.fill(" ".join(reasons), LINE_WIDTH, break_on_hyphens=False)
    print("\n" + "\n\n".join([*tables, words, f"The report is {store / REPORT}"]))
