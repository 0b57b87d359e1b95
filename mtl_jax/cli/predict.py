"""`mtl-jax predict`"""

import argparse
import itertools
import json
import sys
from collections.abc import Iterable
from typing import Any

from mtl_jax.cli.file_options import add_file_arguments, settings_from
from mtl_jax.cli.options import add_module_argument
from mtl_jax.errors import UserError

_OWN_KEYS = ("label", "labels", "probabilities", "score", "words", "tags", "spans", "heads", "relations")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder or an export")
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="a file of inputs, or - for one per line on stdin"
    )
    parser.add_argument("--task", required=True, metavar="NAME")
    parser.add_argument("--text", action="append", help="a text to label; give two for a pair")
    parser.add_argument(
        "--keep", action="append", default=[], metavar="COLUMN", help="copy a column to the output"
    )
    add_module_argument(parser)
    add_file_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if (arguments.file is None) == (arguments.text is None) or (arguments.text and arguments.keep):
        raise UserError("Give either a FILE (or - for standard input) or --text. --keep goes with a FILE.")
    from mtl_jax.runs.model import load

    model = load(arguments.run, arguments.module)
    task = model.task(arguments.task)
    rows: Iterable[tuple[Any, dict[str, str]]]
    if arguments.text:
        if len(arguments.text) != 1 + task.pair:
            raise UserError(
                f"Task {task.name} takes {'two texts' if task.pair else 'one text'}, each after --text."
            )
        rows = [(arguments.text if task.pair else arguments.text[0], {})]
    else:
        from mtl_jax.data.files import stream_inputs

        rows = stream_inputs(arguments.file, task, arguments.keep, settings_from(arguments))
    for_model, for_output = itertools.tee(rows)
    inputs = (item for item, _ in for_model)
    predictions: Iterable[dict[str, Any]]
    if arguments.file == "-" and sys.stdin.isatty():  # Someone who types wants each answer at once.
        predictions = (model.predict(task.name, [item])[0] for item in inputs)
    else:
        predictions = model.stream(task.name, inputs)
    names = {name: _output_name(name, arguments.keep) for name in arguments.keep}
    for prediction, (_, kept) in zip(predictions, for_output, strict=True):
        print(json.dumps({names[name]: value for name, value in kept.items()} | prediction), flush=True)


def _output_name(column: str, kept: list[str]) -> str:
    """A kept column must not pass for the prediction, or be lost under it or under another."""
    name = column
    while name in _OWN_KEYS or (name != column and name in kept):
        name = f"input_{name}"
    return name
