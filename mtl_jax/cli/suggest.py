"""`mtl-jax suggest`: picks the unlabelled rows that are most worth labelling."""

import argparse
import dataclasses
import logging

from mtl_jax.cli.answering import Output, add_output_arguments
from mtl_jax.cli.options import model_from
from mtl_jax.errors import UserError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder or an export")
    add("file", metavar="FILE", help="a file of unlabelled rows")
    add("--count", type=int, required=True, metavar="N", help="how many rows to pick")
    add_output_arguments(parser, required=True)


def run(arguments: argparse.Namespace) -> None:
    from mtl_jax.labelling.suggesting import check_count, most_useful, texts_labelled_for

    check_count(arguments.count)
    output, model = Output(arguments), model_from(arguments)
    inputs = output.inputs(model.select(arguments.task), all_columns=True)
    if len(inputs.views) > 1:
        raise UserError("These tasks read different columns. Choose those of one text with --task.")
    rows, names = ((row[0][0], row) for row in inputs.rows), [task.name for task in output.tasks]
    chosen = most_useful(model, rows, arguments.count, names, texts_labelled_for(arguments.run))
    output.write(inputs.names, output.answered(model, dataclasses.replace(inputs, rows=iter(chosen))))
    logger.info(f"Wrote {len(chosen):,} rows to {output.path}, the most useful first.")
