"""`mtl-jax glue-submit`: the zip that the GLUE server takes.

It writes `CoLA`, `SST-2`, `MRPC`, `STS-B`, `QQP`, `MNLI-m`, `MNLI-mm`, `QNLI`, `RTE`, `WNLI` and `AX`, and
the server requires all eleven. STS-B is clipped to 0 to 5, MNLI answers `AX`, and RTE answers `WNLI` in a
run without that task. A file whose task or rows are missing is left out, and the reason is printed.
"""

import argparse
import logging
from pathlib import Path

import mtl_jax
from mtl_jax.cli.options import add_module_argument

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder with GLUE tasks, or its export")
    parser.add_argument("--out", required=True, metavar="FILE.zip", help="the zip to write")
    add_module_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    from mtl_jax.evaluation.glue_submission import write_submission

    model = mtl_jax.load(arguments.run, modules=arguments.module)
    written, missing = write_submission(model, Path(arguments.out).expanduser())
    for name, rows in written.items():
        print(f"{name:<12} {rows:>7,} rows")
    print(f"Wrote {len(written)} of {len(written) + len(missing)} files to {arguments.out}.")
    for name, cause in missing.items():
        logger.warning("%s is missing. %s", name, cause)
    if missing:
        logger.warning("The server scores only a zip with all the files. Add: %s.", ", ".join(missing))
