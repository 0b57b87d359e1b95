"""`mtl-jax evaluate`: scores one model, or compares two, on rows that they have not seen.

With `--json`, a file's scores are under `file`, and the counts of the rows that were left out under
`seen_rows`. For two runs, each task has `rows`, both `scores`, and the second's `gain`, `gain_interval` and
`verdict`.

In the file of `--errors`, a tagger's `label` has the entities that it missed, and `predicted` those that it
made up.

A run with `data.overlap=keep` may have test texts among its training rows, so it also gets the split
`test_unseen`. A run of format 1 or 2 has no record of its texts, so its files are read again. If they have
changed, only its dev and test texts count as unseen among rows that seem to come from them.
"""

import argparse
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mtl_jax.cli.file_options import add_file_arguments, settings_from
from mtl_jax.cli.options import add_module_argument, add_step_argument
from mtl_jax.cli.tables import comparison_table, score_table
from mtl_jax.errors import UserError

if TYPE_CHECKING:
    from mtl_jax.data.examples import Examples
    from mtl_jax.evaluation.outcomes import Outcome
    from mtl_jax.inference.model import Model
    from mtl_jax.runs.folder import Folder
    from mtl_jax.tasks import Task

    Splits = dict[str, dict[str, Examples]]  # By split and task.
    Outcomes = dict[tuple[str, str], list[Outcome]]  # By split and task, one for each model.

logger = logging.getLogger(__name__)

_WITHOUT_ITS_DATA = "To score without the run's own data, give --file FILE."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder or an export")
    add("second", nargs="?", metavar="RUN2", help="another, to say whether it is better than the first")
    add("--split", choices=["dev", "test"], help="by default both")
    add("--task", action="append", metavar="NAME", help="give it once for each task; by default all")
    add("--file", help="score the unseen rows of this labelled file instead")
    add("--errors", metavar="FILE", help="write every mistake, as .csv, .tsv, .xlsx, .parquet or .jsonl")
    add("--overwrite", action="store_true", help="replace the file of --errors if it exists")
    add("--json", action="store_true", help="print the scores as JSON")
    add_step_argument(parser)
    add_module_argument(parser)
    add_file_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.split and (arguments.file or (arguments.second and arguments.split == "dev")):
        raise UserError("--split goes without --file, and two runs are compared on test rows alone.")

    from mtl_jax.cli import answer_files
    from mtl_jax.experiment.held_out import unseen_rows
    from mtl_jax.inference.model import load
    from mtl_jax.runs.folder import Folder

    errors = arguments.errors and answer_files.checked_target(
        arguments.errors, arguments.file, arguments.overwrite, flag="--errors"
    )
    folders = [Folder(place) for place in (arguments.run, arguments.second) if place]
    models = [load(folder.store, arguments.module, arguments.step) for folder in folders]
    tasks = _tasks(models, arguments)
    known, seen = dict[str, Any](), dict[str, int]()
    if arguments.file or arguments.second:
        rows, seen = unseen_rows(folders, _candidate_rows(folders, tasks, arguments), arguments.file)
        if not rows:
            raise UserError(
                f"All {max(seen.values()):,} rows were seen in training, so a score on them would be too "
                f"high. Give --file a file of new rows."
            )
        splits = {"file" if arguments.file else "test": rows}
    else:
        splits, known = _own_splits(folders[0], models[0], tasks, arguments.split or "")
    outcomes = {
        (split, name): [model.outcome(name, examples) for model in models]
        for split, by_task in splits.items()
        for name, examples in by_task.items()
    }
    if errors:
        _write_mistakes(errors, models, splits, outcomes, arguments)
    if arguments.second:
        report = {"tasks": _compared(tasks, outcomes)}
        table = comparison_table(report["tasks"])
    else:
        report = {split: known.get(split, {}) for split in sorted({*splits, *known})}
        for (split, name), (outcome,) in outcomes.items():
            report[split][name] = outcome.scores(tasks[name])
        table = score_table(report)
    print(json.dumps(report | {"seen_rows": seen} if seen else report, indent=2) if arguments.json else table)
    for name, count in seen.items():
        if count:
            left = len(next(iter(splits.values())).get(name, ()))
            logger.warning(
                f"{name}: scored {left:,} rows, and left out {count:,} whose texts were seen in training."
            )


def _tasks(models: list["Model"], arguments: argparse.Namespace) -> dict[str, "Task"]:
    """Returns the tasks to score. Those of two models have the metric by which they are compared."""
    from mtl_jax.evaluation.paired import common_metric

    with_auxiliary = not (arguments.task or arguments.file or arguments.second)
    tasks = models[-1].tasks.values() if with_auxiliary else models[-1].select(arguments.task)
    if not arguments.second:
        return {task.name: task for task in tasks}
    if not (shared := [task for task in tasks if arguments.task or task.name in models[0].tasks]):
        raise UserError(f"{arguments.run} and {arguments.second} have no task of the same name.")
    return {task.name: common_metric(models[0].task(task.name), task) for task in shared}


def _candidate_rows(
    folders: list["Folder"], tasks: dict[str, "Task"], arguments: argparse.Namespace
) -> dict[str, "Examples"]:
    from mtl_jax.experiment.held_out import file_rows, test_rows_of

    if arguments.file:
        return file_rows(arguments.file, list(tasks.values()), settings_from(arguments), bool(arguments.task))
    try:
        rows = test_rows_of(folders, tasks)
    except UserError as error:
        raise UserError(f"{error}\n{_WITHOUT_ITS_DATA}") from None
    if not rows:
        raise UserError(f"Neither run has test rows. {_WITHOUT_ITS_DATA}")
    return rows


def _own_splits(
    folder: "Folder", model: "Model", tasks: dict[str, "Task"], wanted: str
) -> tuple["Splits", dict[str, Any]]:
    """Returns the run's own rows to score, and the dev scores that must come from its cross-validation."""
    from mtl_jax.evaluation.results import Results
    from mtl_jax.experiment.held_out import held_out_rows
    from mtl_jax.runs.files import RESULTS

    try:
        held_out = held_out_rows(folder, tasks)
    except UserError as error:
        raise UserError(f"{error}\n{_WITHOUT_ITS_DATA}") from None
    splits = {split: rows for split, rows in held_out.splits.items() if split.startswith(wanted)}
    known: dict[str, Any] = {}
    for name in list(splits.get("dev", ())) if held_out.unchanged else ():
        if model.trained_on_dev(name):
            del splits["dev"][name]
            if folder.store.exists(RESULTS):
                known.setdefault("dev", {})[name] = Results.read(folder.store).scores["dev"][name]
                logger.info(f"{name} was fitted on dev too, so its dev score is that of cross-validation.")
    splits = {split: rows for split, rows in splits.items() if rows}
    if not (splits or known):
        raise UserError(
            f"There are no unseen {wanted or 'dev'} rows for {', '.join(tasks)}. {_WITHOUT_ITS_DATA}"
        )
    return splits, known


def _compared(tasks: dict[str, "Task"], outcomes: "Outcomes") -> dict[str, Any]:
    from mtl_jax.evaluation.paired import paired_comparison

    return {
        name: paired_comparison(tasks[name], first, second, len(outcomes))
        for (_, name), (first, second) in outcomes.items()
    }


def _write_mistakes(
    path: Path, models: list["Model"], splits: "Splits", outcomes: "Outcomes", arguments: argparse.Namespace
) -> None:
    from mtl_jax.cli.answer_files import write_records
    from mtl_jax.evaluation.mistakes import mistakes

    def records() -> Iterator[dict[str, Any]]:
        for (split, name), each in outcomes.items():
            for place, model, outcome in zip((arguments.run, arguments.second), models, each, strict=False):
                for mistake in mistakes(model.tasks[name], splits[split][name], outcome):
                    texts = dict(zip(("text", "second_text"), mistake.pop("texts"), strict=False))
                    yield (
                        {"run": place, "split": split, "task": name, "label": mistake.pop("gold")}
                        | texts
                        | mistake
                    )

    columns = ["run", "split", "task", "text", "second_text", "label", "predicted", "confidence"]
    if not any(models[0].tasks[name].pair for _, name in outcomes):
        columns.remove("second_text")
    write_records(path, columns if arguments.second else columns[1:], records(), arguments.overwrite)
