"""`mtl-jax report`: writes the report of a run or a study."""

import argparse

from mtl_jax.cli.options import add_module_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN|STUDY", help="the --workdir of `train` or of `compare`")
    add_gradients_argument(parser)
    add_module_argument(parser)


def add_gradients_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-gradients",
        dest="gradients",
        action="store_false",
        help="do not measure the cosines of the tasks' gradients, which compiles the model again",
    )


def run(arguments: argparse.Namespace) -> None:
    from mtl_jax.report.reporting import report

    print(report(arguments.folder, gradients=arguments.gradients, modules=arguments.module))
