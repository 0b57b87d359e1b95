"""`mtl-jax predict`: labels new text with a run or an export."""

import argparse
import functools
import io
import itertools
import logging
import operator
import sys
from typing import TYPE_CHECKING

from mtl_jax.cli.file_options import add_file_arguments, settings_from
from mtl_jax.cli.options import add_module_argument
from mtl_jax.errors import UserError

if TYPE_CHECKING:
    from mtl_jax.cli.answer_files import Answered
    from mtl_jax.data.files.inputs import Inputs
    from mtl_jax.inference.model import Model
    from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder or an export")
    add("file", nargs="?", metavar="FILE", help="a file of inputs, or - for one per line on stdin")
    add("--task", action="append", metavar="NAME", help="give it once for each task; by default all")
    add("--text", action="append", help="a text to label; give two for a pair")
    add("--keep", action="append", default=[], metavar="COLUMN", help="copy a column to the output")
    add("--top-k", type=int, metavar="K", help="give only the K most probable classes")
    add("--confidence", action="store_true", help="add the calibrated confidence to JSON lines")
    add(
        "--out",
        metavar="FILE",
        help="write .csv, .tsv, .xlsx or .parquet with the input's columns, or .jsonl",
    )
    add("--out-format", choices=["label-studio", "doccano"], help="write what that tool imports")
    add("--overwrite", action="store_true", help="let --out replace a file")
    add_module_argument(parser)
    add_file_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if (arguments.file is None) == (arguments.text is None) or (arguments.text and arguments.keep):
        raise UserError("Give either a FILE (or - for standard input) or --text. --keep goes with a FILE.")
    if arguments.top_k is not None and arguments.top_k < 1:
        raise UserError(f"--top-k takes a number from 1 up, not {arguments.top_k}.")
    from mtl_jax.cli import annotation_tools, answer_files
    from mtl_jax.cli.progress import with_progress
    from mtl_jax.data.files.inputs import count_rows
    from mtl_jax.inference.model import load

    out, overwrite, tool = None, arguments.overwrite, arguments.out_format
    if arguments.out is not None:
        out = answer_files.checked_target(arguments.out, arguments.file, overwrite, tool)
    table = answer_files.is_table(out) or tool is not None  # These hold the input's columns.
    model = load(arguments.run, arguments.module)
    asked = model.select(arguments.task)
    inputs = _inputs(arguments, asked, table)
    if tool:
        inputs = annotation_tools.with_texts(inputs)
    tasks = [task for task in asked if any(task in view for view in inputs.views)]
    if left_out := [task.name for task in asked if task not in tasks]:
        logger.warning(f"Left out {', '.join(left_out)}, for which the input has too many texts or too few.")
    if (table or arguments.confidence) and not any(task.temperature for task in model.tasks.values()):
        logger.info(f"{arguments.run} has no temperatures, so any confidence is the model's own probability.")
    # A table shows no probabilities, and naming thousands of them for each row would take most of the time.
    rows = _answered(model, inputs, arguments, arguments.top_k or (1 if table else None), table)
    if out or not sys.stdout.isatty():  # A bar would be torn by the answers.
        count = functools.partial(count_rows, arguments.file, asked, settings_from(arguments))
        rows = with_progress(rows, None if arguments.file == "-" else count)
    if tool:
        lines = annotation_tools.WRITERS[tool](inputs.names, tasks, rows)
    elif out and table:
        ranked = arguments.top_k is not None
        return answer_files.write_table(out, inputs.names, tasks, rows, ranked, overwrite)
    else:
        nested = len(arguments.task or ()) != 1
        lines = answer_files.json_lines(inputs.names, tasks, rows, nested, arguments.confidence)
    if out:
        return answer_files.write_lines(out, lines, overwrite)
    if isinstance(sys.stdout, io.TextIOWrapper):  # JSON is UTF-8 in any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    for line in lines:
        print(line, flush=True)


def _inputs(arguments: argparse.Namespace, tasks: list["Task"], table: bool) -> "Inputs":
    """Returns the rows of FILE or of `--text`. For a `table`, all columns are kept by default."""
    from mtl_jax.data.files.inputs import fitting, from_texts, open_inputs

    named, texts = arguments.task is not None, arguments.text
    keep = list(dict.fromkeys(arguments.keep)) or (None if table else [])
    if not texts:
        return open_inputs(arguments.file, tasks, keep, settings_from(arguments), named)
    tasks = fitting(tasks, len(texts) > 1, named)
    for task in tasks:
        if len(texts) != 1 + task.pair:
            raise UserError(
                f"Task {task.name} takes {'two texts' if task.pair else 'one text'}, each after --text."
            )
    return from_texts(tasks, iter([tuple(texts) if texts[1:] else texts[0]]), keep)


def _answered(
    model: "Model", inputs: "Inputs", arguments: argparse.Namespace, top_k: int | None, table: bool
) -> "Answered":
    """Yields each row's kept cells, and its answers by task."""
    stream = functools.partial(model.stream_all, top_k=top_k, confidence=table or arguments.confidence)
    views = [[task.name for task in view] for view in inputs.views]
    if arguments.file == "-" and sys.stdin.isatty():  # Someone who types wants each answer at once.
        yield from ((cells, next(stream(items, views[0]))) for items, cells in inputs.rows)
        return
    for_output, *for_views = itertools.tee(inputs.rows, 1 + len(views))
    streams = [
        stream(map(operator.itemgetter(at), (items for items, _ in rows)), views[at])
        for at, rows in enumerate(for_views)
    ]
    for *answers, (_, cells) in zip(*streams, for_output, strict=True):
        yield cells, {name: answer for by_task in answers for name, answer in by_task.items()}
