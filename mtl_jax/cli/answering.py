"""What `predict` and `suggest` share: the flags for their output, and answering rows into it."""

import argparse
import dataclasses
import io
import itertools
import logging
import operator
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mtl_jax.cli.file_options import add_file_arguments, settings_from
from mtl_jax.cli.options import add_module_argument
from mtl_jax.errors import UserError

if TYPE_CHECKING:
    from mtl_jax.cli.answer_files import Answered
    from mtl_jax.data.files.inputs import Inputs
    from mtl_jax.inference.answerer import Answerer
    from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)


def add_output_arguments(parser: argparse.ArgumentParser, required: bool = False) -> None:
    add = parser.add_argument
    add("--task", action="append", metavar="NAME", help="give it once for each task; by default all")
    add("--keep", action="append", default=[], metavar="COLUMN", help="copy a column to the output")
    add("--top-k", type=int, metavar="K", help="give only the K most probable classes")
    add(
        "--out",
        required=required,
        metavar="FILE",
        help="write .csv, .tsv, .xlsx or .parquet with the input's columns, or .jsonl",
    )
    add("--out-format", choices=["label-studio", "doccano"], help="write what that tool imports")
    add("--overwrite", action="store_true", help="let --out replace a file")
    add_module_argument(parser)
    add_file_arguments(parser)


@dataclasses.dataclass
class Output:
    """Where and in which form the command line asks for answers."""

    arguments: argparse.Namespace
    confidence: bool = False
    abstain: bool | float = False
    further_suffixes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        from mtl_jax.cli import answer_files

        arguments = self.arguments
        if arguments.top_k is not None and arguments.top_k < 1:
            raise UserError(f"--top-k takes a number from 1 up, not {arguments.top_k}.")
        self.path: Path | None = None
        self.tool = arguments.out_format
        if arguments.out is not None:
            self.path = answer_files.checked_target(
                arguments.out, arguments.file, arguments.overwrite, self.tool, further=self.further_suffixes
            )
        self.has_columns = answer_files.is_table(self.path) or self.tool is not None  # The input's.

    def inputs(self, asked: list["Task"], all_columns: bool, texts: list[str] | None = None) -> "Inputs":
        """Returns the rows of FILE, or the one of these `texts`, for those of the tasks that fit them."""
        from mtl_jax.cli.annotation_tools import with_texts
        from mtl_jax.data.files.inputs import fitting, from_texts, open_inputs
        from mtl_jax.kinds.ranking import joined_candidates

        arguments, named = self.arguments, self.arguments.task is not None
        keep = list(dict.fromkeys(arguments.keep)) or (None if all_columns else [])
        ranking = [task for task in asked if task.kind == "ranking"]
        if texts and texts[1:] and ranking and (texts[2:] or ranking == asked):
            asked, texts = (asked if named else ranking), [texts[0], joined_candidates(texts[1:])]
        if texts:
            tasks = fitting(asked, len(texts) > 1, named)
            for task in tasks:
                if len(texts) != 1 + task.pair:
                    wanted = "two texts" if task.pair else "one text"
                    raise UserError(f"Task {task.name} takes {wanted}, each after --text.")
            inputs = from_texts(tasks, iter([(texts[0], texts[1]) if texts[1:] else texts[0]]), keep)
        else:
            inputs = open_inputs(arguments.file, asked, keep, settings_from(arguments), named)
        self.tasks = [task for task in asked if any(task in view for view in inputs.views)]
        if left_out := [task.name for task in asked if task not in self.tasks]:
            logger.warning(
                f"Left out {', '.join(left_out)}, for which the input has too many texts or too few."
            )
        return with_texts(inputs) if self.tool else inputs

    def answered(self, model: "Answerer", inputs: "Inputs") -> "Answered":
        """Yields each row's kept cells, and its answers by task."""
        # A table shows no probabilities, and naming thousands for each row would take most of the time.
        details: dict[str, Any] = {"top_k": self.arguments.top_k or (1 if self.has_columns else None)}
        details |= {"confidence": self.has_columns or self.confidence, "abstain": self.abstain}
        views = [[task.name for task in view] for view in inputs.views]
        if self.arguments.file == "-" and sys.stdin.isatty():  # Someone who types wants each answer at once.
            yield from (
                (cells, next(model.stream_all(items, views[0], **details))) for items, cells in inputs.rows
            )
            return
        for_output, *for_views = itertools.tee(inputs.rows, 1 + len(views))
        streams = [
            model.stream_all(map(operator.itemgetter(at), (items for items, _ in rows)), views[at], **details)
            for at, rows in enumerate(for_views)
        ]
        for *answers, (_, cells) in zip(*streams, for_output, strict=True):
            yield cells, {name: answer for by_task in answers for name, answer in by_task.items()}

    def write(self, names: list[str], rows: "Answered") -> None:
        """Writes the answered rows, whose cells have these `names`."""
        from mtl_jax.cli import annotation_tools, answer_files, treebank_output
        from mtl_jax.data.files.inputs import treebank_text

        arguments, abstains = self.arguments, bool(self.abstain)
        if self.tool:
            lines = annotation_tools.WRITERS[self.tool](names, self.tasks, rows)
        elif self.path and self.path.suffix.lower() == treebank_output.SUFFIX:
            original = treebank_text(arguments.file, settings_from(arguments)) if arguments.file else None
            lines = treebank_output.treebank_lines(self.tasks, rows, original)
        elif self.path and self.has_columns:
            further = [
                key for key, asked in (("familiarity", self.confidence), ("abstain", abstains)) if asked
            ]
            ranked = arguments.top_k is not None
            return answer_files.write_table(
                self.path, names, self.tasks, rows, ranked, arguments.overwrite, further
            )
        else:
            nested = len(arguments.task or ()) != 1
            lines = answer_files.json_lines(names, self.tasks, rows, nested, self.confidence or abstains)
        if self.path:
            return answer_files.write_lines(self.path, lines, arguments.overwrite)
        if isinstance(sys.stdout, io.TextIOWrapper):  # JSON is UTF-8 in any locale.
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        for line in lines:
            print(line, flush=True)
        return None
