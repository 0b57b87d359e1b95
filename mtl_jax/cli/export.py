"""`mtl-jax export`: writes a small folder for inference."""

import argparse
import logging

from mtl_jax.cli.options import add_module_argument

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder")
    add("--out", required=True, metavar="DIR", help="a new or empty folder, or an export to replace")
    add_module_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    from mtl_jax.runs.export import export

    manifest = export(arguments.run, arguments.out, arguments.module)
    logger.info(f"Exported {', '.join(manifest['tasks'])} to {arguments.out}.")
