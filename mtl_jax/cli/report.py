"""`mtl-jax report`: writes the report of a run or a study.

`report.html` is one file that needs no network and holds no script. It quotes the texts of some mistakes.
`tables/` has its tables as Markdown, CSV and LaTeX.

A study's page has the gains with their intervals, the conclusion, the scores and curves, and then the page
of its best sharing run. A run's page has the sections that apply to it.

- Its warnings, its scores with intervals, and its training curves.
- The cosines of the tasks' gradients on the shared parameters, on 256 training rows at the best checkpoint.
  They need the training files. They predict transfer poorly, so use `group` to learn which tasks help.
- Mechanism B's gates, the similarities of mechanism C's labels, and HTAN's activations and distances.
- For taggers of the same sentences, the covariance of their labels by position.
- The labels that are never predicted, confusion matrices, scores by label, and the most confident mistakes.
- Precision against the share of answers that abstaining keeps.

The page of `auto` or `group` shows what was tried in the place of the training. Give `report` one of their
runs for the rest.
"""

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
