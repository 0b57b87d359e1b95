"""`mtl-jax auto`: finds the best model that fits in a given time.

The folder has the `results.json`, `predictions.npz` and `mistakes.json` of any run, and these.

- `auto.trials` and `auto.reasons` in `results.json`: the printed table and reasons.
- `parts` in `model.json`: the folder that serves each task.
- `trials/NAME/`: each trial, as a run without test scores, with its probabilities on dev in `dev.npz`. You
  may delete those that serve no task. An ensemble has a copy of each member in `members/`.
- `auto.json`: the time spent, and each trial's speed.
"""

import argparse
import logging
import time

from mtl_jax.cli.options import add_config_arguments, config_from
from mtl_jax.cli.tables import print_results

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add = parser.add_argument
    add("--workdir", required=True, metavar="RUN", help="the run folder; one that exists is resumed")
    add("--minutes", type=float, default=10, metavar="M", help="the time that it may take (default: 10)")
    add("--devices", type=int, metavar="N", help="use only so many of the local devices")


def run(arguments: argparse.Namespace) -> None:
    began, config = time.monotonic(), config_from(arguments)
    from mtl_jax.search.run import auto

    print_results(auto(config, arguments.workdir, arguments.minutes, devices=arguments.devices))
    if config.synthetic:
        print("These scores are on synthetic data.")
    logger.info(f"This took {time.monotonic() - began:.0f} s. The run is in {arguments.workdir}.")
