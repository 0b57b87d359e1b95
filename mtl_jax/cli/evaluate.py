"""`mtl-jax evaluate`"""

import argparse
import json
import logging
from typing import TYPE_CHECKING

from mtl_jax.cli.file_options import add_file_arguments, settings_from
from mtl_jax.cli.options import add_module_argument
from mtl_jax.cli.tables import score_table
from mtl_jax.config import override
from mtl_jax.errors import UserError

if TYPE_CHECKING:
    from mtl_jax.data.examples import Examples
    from mtl_jax.inference.model import Model

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder or an export")
    parser.add_argument("--split", choices=["dev", "test"], help="by default both")
    parser.add_argument("--task", metavar="NAME", help="score only this task")
    parser.add_argument("--file", help="score the task on this labelled file instead")
    parser.add_argument("--json", action="store_true", help="print scores by split, task and metric")
    add_module_argument(parser)
    add_file_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.file and (arguments.split or not arguments.task):
        raise UserError("--file goes with --task NAME, and without --split.")
    from mtl_jax.inference.model import load

    model = load(arguments.run, arguments.module)
    if arguments.task:
        model.task(arguments.task)
    splits = _from_file(model, arguments) if arguments.file else _from_config(model, arguments)
    scores = {
        split: {name: model.evaluate(name, examples) for name, examples in tasks.items()}
        for split, tasks in splits.items()
    }
    print(json.dumps(scores, indent=2) if arguments.json else score_table(scores))


def _from_file(model: "Model", arguments: argparse.Namespace) -> dict[str, dict[str, "Examples"]]:
    from mtl_jax.data.describe import warn_of_unseen_labels
    from mtl_jax.data.files import read_labelled

    task = model.task(arguments.task)
    examples = read_labelled(arguments.file, task, settings_from(arguments))
    warn_of_unseen_labels(task, examples, arguments.file)
    return {"file": {task.name: examples}}


def _from_config(model: "Model", arguments: argparse.Namespace) -> dict[str, dict[str, "Examples"]]:
    from mtl_jax.data.corpus import Corpus
    from mtl_jax.experiment.rereading import corpus_of
    from mtl_jax.experiment.resume import data_differences
    from mtl_jax.runs.folder import Folder

    try:
        corpus = corpus_of(Folder(arguments.run), model.config)
    except UserError as error:
        raise UserError(
            f"{error}\nTo score the run without its own data, give --task NAME --file FILE."
        ) from None
    if model.config.earlier_tasks and (kept := [name for name in model.tasks if name not in corpus.tasks]):
        try:
            corpus = Corpus.load(override(model.config, {"model.freeze": "none"}))
        except UserError:
            logger.warning(
                f"The data of {', '.join(kept)} is gone. Score such a task with --task and --file."
            )
    before = Folder(arguments.run).fingerprints()
    for difference in data_differences(before, {name: corpus.fingerprints.get(name, {}) for name in before}):
        logger.warning(f"Since training, {difference}. Rows that were trained on may now be scored.")
    names = [arguments.task] if arguments.task else model.tasks
    splits = {
        split: chosen
        for split in corpus.scored_splits
        if split.startswith(arguments.split or "")
        and (chosen := {name: examples for name, examples in corpus.split(split).items() if name in names})
    }
    for name in names if "dev" in splits else ():
        if model.trained_on_dev(name):
            logger.warning(f"{name} was fitted on dev too, so its dev score here is too high.")
    if not splits:
        raise UserError(
            f"There are no labelled {arguments.split or 'dev'} rows for {', '.join(names)}. "
            f"Choose another --split, or give --task NAME --file FILE."
        )
    return splits
