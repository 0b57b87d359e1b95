"""`mtl-jax predict`: labels new text with a run or an export.

With one `--task`, a JSON line is that task's answer. Otherwise it is `{TASK: answer, ...}`.

- Classification and ordinal: `{"label": "pos", "probabilities": {"neg": 0.1, "pos": 0.9}}`
- Multi-label: `{"labels": ["late"], "probabilities": {"broken": 0.1, "late": 0.8}}`
- Regression: `{"score": 3.8}`
- Tagging: `{"words": [...], "tags": [...]}`. Raw text also gets `spans`, each with `start`, `end`, `label`
  and `text`.
- Span: `{"text": "Paris", "start": 4, "end": 9}`
- Ranking: `{"best": 1, "scores": [-2.1, 3.4, 0.2]}`
- Parsing: `{"words": [...], "heads": [...], "relations": [...]}`. Heads count from 1, and 0 is the root.

A table has the input's columns, or those of `--keep`, and then `TASK` and `TASK_confidence`. Label sets,
spans and other structured answers are JSON. `--top-k` adds the runners-up as `TASK_2`, `TASK_2_confidence`
and so on, and a multi-label task's from `TASK_1`. `--confidence` adds `TASK_familiarity`, and `--abstain`
adds `TASK_abstain`. An input column whose name is taken becomes `input_NAME`.

- The input's cells keep their types, and an id keeps its leading zeros. Nested fields become columns such
  as `meta.topic`. Of a workbook's styles only the number formats are copied, and no formula or other sheet.
- CSV and TSV are UTF-8 with a byte order mark, which Excel needs. A text that begins like a formula gets a
  leading `'`, which mtl_jax removes again on reading.
- In xlsx no cell is a formula. A cell is cut at 32,767 characters, with a warning, and a sheet holds
  1,048,576 rows.
- In Parquet no cell is escaped or cut. A column of mixed types is text.
- `--out FILE.conllu` fills each task's column, and puts tags that have none into `MISC`. All else in a
  CoNLL-U input stays as it was.

`--out-format` leaves blank rows out.

- For `label-studio`, set the project up with `<Text name="text" value="$text"/>` and a control named for
  each task: `Choices` for classes, `Labels` for spans and `Number` for scores. A pair's other text is
  `$second_text`.
- `doccano` gets one task as `label`, or a task of classes as `cats` and one of spans as `entities`.
"""

import argparse
import functools
import logging
import sys

from mtl_jax.cli.answering import Output, add_output_arguments
from mtl_jax.cli.file_options import settings_from
from mtl_jax.cli.options import add_out_of_scope_argument, model_from, with_out_of_scope
from mtl_jax.errors import UserError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder or an export")
    add("file", nargs="?", metavar="FILE", help="a file of inputs, or - for one per line on stdin")
    add("--text", action="append", help="a text to label; give two for a pair")
    add("--confidence", action="store_true", help="add calibrated confidences and the text's familiarity")
    add("--abstain", action="store_true", help="mark the answers that a person should check")
    add("--precision", type=float, metavar="P", help="of the answers that --abstain keeps (default: 0.95)")
    add_out_of_scope_argument(parser)
    add_output_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if (arguments.file is None) == (arguments.text is None) or (arguments.text and arguments.keep):
        raise UserError("Give either a FILE (or - for standard input) or --text. --keep goes with a FILE.")
    if not arguments.abstain and (arguments.precision is not None or arguments.out_of_scope):
        raise UserError("--precision and --out-of-scope go with --abstain.")
    if arguments.abstain and arguments.out_format:
        raise UserError("An annotation tool has no place for --abstain. Write a table, or use `suggest`.")
    from mtl_jax.cli.progress import with_progress
    from mtl_jax.cli.treebank_output import SUFFIX
    from mtl_jax.data.files.inputs import count_rows
    from mtl_jax.inference.answers import Details

    details = Details(abstain=arguments.abstain if arguments.precision is None else arguments.precision)
    output = Output(arguments, arguments.confidence, details.abstain, (SUFFIX,))
    model = with_out_of_scope(model_from(arguments), arguments.out_of_scope, arguments.task)
    asked = model.select(arguments.task)
    inputs = output.inputs(asked, output.has_columns, arguments.text)
    if (output.has_columns or output.confidence) and not any(
        task.temperature for task in model.tasks.values()
    ):
        logger.info(f"{arguments.run} has no temperatures, so any confidence is the model's own probability.")
    rows = output.answered(model, inputs)
    if output.path or not sys.stdout.isatty():  # A bar would be torn by the answers.
        count = functools.partial(count_rows, arguments.file, asked, settings_from(arguments))
        rows = with_progress(rows, None if arguments.file == "-" else count)
    output.write(inputs.names, rows)
