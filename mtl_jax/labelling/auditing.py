"""`audit`: ranks labelled rows by how likely their label is wrong."""

import collections
import dataclasses
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mtl_jax.config import Config
from mtl_jax.config.loading import import_modules
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.describe import describe_task
from mtl_jax.data.examples import Examples, TaskData, concatenate
from mtl_jax.data.files.labelled import label_set, respell
from mtl_jax.data.files.reading import Target
from mtl_jax.data.identity import text_keys
from mtl_jax.data.loading import task_columns
from mtl_jax.data.sources import Source, read_sources
from mtl_jax.errors import UserError, require
from mtl_jax.evaluation.mistakes import shown_spans
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.tagging import NO_SPAN
from mtl_jax.labelling.features import featured_rows
from mtl_jax.linear.fitting import Part, out_of_fold
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

_FOLDS, _FOLDS_OF_MANY, _MANY = 5, 3, 50_000  # Texts or words.
_C, _FEWEST_ROWS = 10.0, 10
_WRONG_LABELS = 0.05  # The share that is assumed beforehand. It moves the scores, and never their order.
_CONFUSED_SHARE, _CONFUSED_ROWS = 0.25, 5


class Confusion(NamedTuple):
    """Two classes or types of span that a model cannot tell apart."""

    task: str
    first: str
    second: str
    share: float  # Of the rows or spans that have one of the two, those that get the other.


@dataclasses.dataclass(frozen=True)
class Audit:
    """What `audit` found."""

    rows: list[dict[str, Any]]  # Every labelled row of every task, the most doubtful first.
    confusions: list[Confusion]


def audit(config: Config) -> Audit:
    """Judges each label in a config's files by a linear model that was fitted without that row.

    Args:
        config: The tasks. Their train, dev and test files are all read, and none is changed.

    Returns:
        The rows, each a dict of `task`, `line`, `text`, `label`, `suggested`, `score`, `file` and `conflict`,
        and the classes that cannot be told apart. `score` is the probability that the label is wrong.

    Example:
        print(mtl_jax.audit(mtl_jax.load_config("quickstart")).rows[:20])
    """
    require(config, Config, "audit takes an mtl_jax.Config, such as load_config gives")
    import_modules(config.modules)
    tasks, data, places = {}, {}, {}
    for name, (source, target) in task_columns(read_sources(config)).items():
        examples, places[name] = _all_rows(source, target)
        entry = source.name if len(source.readings["train"].targets) > 1 else None
        data[name] = TaskData(target.kind, {"train": examples}, source=entry)
        task = describe_task(name, data[name], config.tasks[source.name], config)
        if kind_of(task).linear_model(_C) is None:
            logger.warning(f"{name} is left out, since its kind {task.kind} has no linear model.")
        elif len(np.unique(data[name].keys["train"])) < _FEWEST_ROWS:
            logger.warning(f"{name} is left out, since it has fewer than {_FEWEST_ROWS} different texts.")
        else:
            tasks[name] = dataclasses.replace(task, class_weights=())
    if not tasks:
        raise UserError("No task is left to audit. Give one with classes, label sets, scores or tags.")
    rows, confusions = list[dict[str, Any]](), list[Confusion]()
    for name, part in featured_rows(config, Corpus(tasks, {name: data[name] for name in tasks})).items():
        logger.info(f"{name}: judging {len(part.examples):,} rows.")
        doubts, outcome = doubts_of(part, config.seed)
        rows += _records(part, places[name], doubts, outcome)
        confusions += _confusions(part.task, outcome)
    rows.sort(key=lambda row: -row["score"])
    return Audit([row | {"score": float(f"{row['score']:.6g}")} for row in rows], confusions)


def doubts_of(part: Part, seed: int) -> tuple[np.ndarray, Outcome]:
    """Returns the probability [examples] that each label is wrong, and the out-of-fold predictions."""
    task, kind = part.task, kind_of(part.task)
    (scores,) = out_of_fold([part], [], _C, _FOLDS if part.inputs.shape[0] < _MANY else _FOLDS_OF_MANY, seed)
    odds = kind.label_odds(task, scores, kind.gold(task.labels, part.examples))
    doubts = np.zeros(len(part.examples))  # A text is as doubtful as its most doubtful word.
    np.maximum.at(doubts, part.owners, 1 / (1 + odds * (1 - _WRONG_LABELS) / _WRONG_LABELS))
    predictions = kind.linear_predictions(task, scores, part.examples)
    return doubts, Outcome.of(kind.tuned(task, part.examples, predictions), part.examples, predictions)


def _all_rows(source: Source, target: Target) -> tuple[Examples, list[tuple[str, int]]]:
    """Returns a task's labelled rows from all of its files, with the file and the line of each."""
    parts, places, known = [], [], label_set(target.labels, target.kind)
    for split, reading in {id(each): (split, each) for split, each in source.readings.items()}.values():
        for column in (column for column in reading.targets if column.position == target.position):
            parts.append(respell(reading.examples(column), target.kind, known))
            file = reading.notes.path if source.from_files else f"{reading.notes.path}, {split}"
            lines = zip(reading.lines or range(1, len(reading.texts) + 1), column.labels, strict=True)
            places += [(file, line) for line, label in lines if label is not None]
    return concatenate(parts), places


def _records(
    part: Part, places: list[tuple[str, int]], doubts: np.ndarray, outcome: Outcome
) -> Iterator[dict[str, Any]]:
    task, examples = part.task, part.examples
    labels, suggested = (_shown(task, examples, outcome, side) for side in (outcome.gold, outcome.predicted))
    keys = text_keys(Examples(examples.texts))
    if examples.seconds:  # Here the order of a pair's texts counts.
        keys = keys * np.uint64(3) + text_keys(Examples(examples.seconds))
    first_with: dict[int, dict[str, int]] = collections.defaultdict(dict)  # By text and label.
    for row, key in enumerate(keys.tolist()):
        first_with[key].setdefault(str(labels[row]).casefold(), row)
    for row, (key, text, (file, line)) in enumerate(zip(keys.tolist(), examples.texts, places, strict=True)):
        others = (at for label, at in first_with[key].items() if label != str(labels[row]).casefold())
        other = next(others, None)
        yield {
            "task": task.name,
            "line": line,
            "text": text if isinstance(text, str) else " ".join(text),
            **({"second_text": examples.seconds[row]} if examples.seconds else {}),
            "label": labels[row],
            "suggested": suggested[row],
            "score": float(doubts[row]),
            "file": file,
            "conflict": "" if other is None else f"{labels[other]} at {places[other][0]}:{places[other][1]}",
        }


def _shown(task: Task, examples: Examples, outcome: Outcome, answers: np.ndarray) -> list[Any]:
    """Returns each example's label or prediction as a spreadsheet's cell."""
    if outcome.offsets is None:
        cells = (kind_of(task).shown(task.labels, answer) for answer in answers)
        return [float(f"{cell:.6g}") if isinstance(cell, float) else cell for cell in cells]
    sentences = zip(examples.texts, np.split(answers, outcome.offsets[1:-1]), strict=True)
    return ["; ".join(shown_spans(task, words, tags).values()) or "(none)" for words, tags in sentences]


def _confusions(task: Task, outcome: Outcome) -> list[Confusion]:
    picture = kind_of(task).picture(task.labels, outcome.gold, outcome.predicted, outcome.offsets)
    if picture is None or picture.labels is None:
        return []
    sizes = np.bincount(picture.gold, minlength=len(picture.labels))
    pairs = np.sort(np.stack([picture.gold, picture.predicted], 1)[picture.gold != picture.predicted])
    confusions = [
        Confusion(
            task.name,
            picture.labels[first],
            picture.labels[second],
            float(count / sizes[[first, second]].sum()),
        )
        for (first, second), count in zip(*np.unique(pairs, axis=0, return_counts=True), strict=True)
        if count >= _CONFUSED_ROWS and picture.labels[second] != NO_SPAN
    ]
    return sorted(
        (each for each in confusions if each.share >= _CONFUSED_SHARE), key=lambda each: -each.share
    )
