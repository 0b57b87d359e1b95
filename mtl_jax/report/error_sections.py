"""The parts of a report about what a model gets wrong, and how well it knows that."""

from typing import Any

import numpy as np

from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.evaluation.results import final_split
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Tally
from mtl_jax.report.charts import COLOURS, Curve, chart, colours
from mtl_jax.report.page import Block, Cell, Chart, Folded, Gallery, Marked, Notice, Number, Section, Table
from mtl_jax.runs.files import MISTAKES
from mtl_jax.study.folder import Run
from mtl_jax.tasks import Task

_MOST_LABELS, _MOST_DOTS, _MOST_UNFOLDED = 15, 500, 45
_PRECISIONS_SHOWN = (0.8, 0.9, 0.95, 0.99)


def abstaining_sections(run: Run) -> list[Section]:
    """Returns the section on what `--abstain` keeps of the test rows, if the run has measured that."""
    curves = {name: run.results.calibration.get(name, {}).get("abstaining") for name in run.main}
    if not (curves := {name: curve for name, curve in curves.items() if curve}):
        return []
    palette = colours(curves)
    lines = [
        Curve(
            np.array([point["coverage"] for point in curve]),
            np.array([point["precision"] for point in curve]),
            palette[name],
        )
        for name, curve in curves.items()
    ]
    rows: list[list[Cell]] = [
        [
            name,
            Number(point["asked"], ".2f"),
            Number(point["coverage"], ".3f"),
            Number(point["precision"], ".3f"),
        ]
        for name, curve in curves.items()
        for point in curve
        if point["asked"] in _PRECISIONS_SHOWN
    ]
    about = (
        "`predict --abstain` marks the answers that a person should check. On test, coverage is the share "
        "that it leaves unmarked, and precision the share of those that are wholly right. A precision that "
        "dev's rows cannot vouch for is not listed."
    )
    table = Table(
        "By the precision asked for", ["task", "asked", "coverage", "precision"], rows, "abstaining"
    )
    picture = chart("Precision", lines, "coverage")
    return [Section("Abstaining", [about, Gallery([picture, table], list(palette.items()))])]


def errors_section(run: Run) -> Section:
    """Returns the section with each task's confusion matrix, scores by label and worst mistakes."""
    split = final_split(run.outcomes)
    tested = [name for name in run.main if name in run.outcomes[split]]
    tallies = {name: _tally(run.tasks[name], run.outcomes[split][name]) for name in tested}
    blocks: list[Block] = [
        notice
        for name, tally in tallies.items()
        if tally and (notice := _never_predicted(name, tally, split))
    ]
    pictures = [
        picture for name in tested if (picture := _picture(run.tasks[name], run.outcomes[split][name]))
    ]
    matrices = " In a matrix, rows are the right labels and columns the predicted ones."
    blocks += (
        [f"On the {split} split.{matrices}", Gallery(pictures)] if pictures else [f"On the {split} split."]
    )
    for number, (name, tally) in enumerate(tallies.items(), 1):
        if tally:
            table = _by_label(run.tasks[name], tally, f"by_label{number}")
            repeats_matrix = tally.heading == "class" and len(tally.names) <= _MOST_LABELS
            blocks.append(Folded(table) if repeats_matrix or len(table.rows) > _MOST_UNFOLDED else table)
    if not run.store.exists(MISTAKES):
        return Section("Errors", [*blocks, f"The mistakes cannot be shown, as the run's {MISTAKES} is gone."])
    mistakes = run.store.read_json(MISTAKES)
    if tables := [Folded(_mistakes(name, mistakes[name])) for name in run.main if mistakes.get(name)]:
        blocks += [
            "The most confident mistakes, from dev. Wrong labels in the data often show here.",
            *tables,
        ]
    return Section("Errors", blocks)


def _tally(task: Task, outcome: Outcome) -> Tally | None:
    return kind_of(task).tally(outcome.labels.tolist(), outcome.gold, outcome.predicted, outcome.offsets)


def _never_predicted(task: str, tally: Tally, split: str) -> Notice | None:
    missed = [
        at for at in np.argsort(-tally.gold, kind="stable") if tally.gold[at] and not tally.predicted[at]
    ]
    if not missed:
        return None
    names = ", ".join(f"{tally.names[at]} ({tally.gold[at]:,})" for at in missed[:_MOST_LABELS])
    more = f" and {len(missed) - _MOST_LABELS:,} more" if missed[_MOST_LABELS:] else ""
    return Notice(f"{task} never predicts these, which occur so often in {split}: {names}{more}.")


def _by_label(task: Task, tally: Tally, file: str) -> Table:
    """Returns each label's precision, recall and F1: first those never predicted, then the commonest."""

    def share(top: int, bottom: int) -> Number:
        return Number(top / bottom if bottom else None, ".3f")

    thresholds = dict(zip(task.labels, task.thresholds, strict=False))
    header = [tally.heading, "precision", "recall", "F1", "support", "predicted"]
    if thresholds:
        header.append("threshold")
    rows: list[list[Cell]] = []
    for at in np.lexsort((-tally.gold, (tally.predicted > 0) | (tally.gold == 0))):
        gold, predicted, hits = int(tally.gold[at]), int(tally.predicted[at]), int(tally.hits[at])
        scores = [share(hits, predicted), share(hits, gold), share(2 * hits, gold + predicted)]
        rows.append([tally.names[at], *scores, Number(gold, ",d"), Number(predicted, ",d")])
        if thresholds:
            rows[-1].append(Number(thresholds.get(tally.names[at]), ".3f"))
    return Table(f"{task.name}, by {tally.heading}", header, rows, file)


def _picture(task: Task, outcome: Outcome) -> Table | Chart | None:
    picture = kind_of(task).picture(outcome.labels.tolist(), outcome.gold, outcome.predicted, outcome.offsets)
    if picture is None:
        return None
    gold, predicted, labels = picture
    if labels is None:
        shown = slice(None, None, -(-len(gold) // _MOST_DOTS))
        dots = Curve(gold[shown], predicted[shown], COLOURS[0])
        return chart(f"{task.name}: predicted score", [dots], "right score", dots=True)
    return confusion(task.name, gold, predicted, list(labels))


def confusion(title: str, gold: np.ndarray, predicted: np.ndarray, labels: list[str]) -> Table:
    """Returns the confusion matrix of class indices [N]. Of many labels, the rarest are merged."""
    if len(labels) > _MOST_LABELS:
        commonest = np.argsort(-np.bincount(gold, minlength=len(labels)), kind="stable")
        kept = np.sort(commonest[: _MOST_LABELS - 1])
        merged = np.full(len(labels), len(kept))
        merged[kept] = np.arange(len(kept))
        labels = [*(labels[at] for at in kept), f"({len(labels) - len(kept)} others)"]
        gold, predicted = merged[gold], merged[predicted]
    counts = np.zeros((len(labels), len(labels)), int)
    np.add.at(counts, (gold, predicted), 1)
    shades = counts / np.maximum(counts.sum(1, keepdims=True), 1) * (2 * np.eye(len(labels)) - 1)
    rows: list[list[Cell]] = [
        [label, *(Number(count, "d", shade) for count, shade in zip(row, shades[at].tolist(), strict=True))]
        for at, (label, row) in enumerate(zip(labels, counts.tolist(), strict=True))
    ]
    return Table(title, ["", *labels], rows, matrix=True)


def _marked(words: list[str], spans: list[list[Any]], others: list[list[Any]]) -> Marked:
    """Returns the words with their spans. Those that are not among the `others` are in dispute."""
    stretches, done = [], 0
    for first, after, label in spans:
        disputed = [first, after, label] not in others
        stretches += [
            (" ".join(words[done:first]), "", False),
            (" ".join(words[first:after]), label or "span", disputed),
        ]
        done = after
    return Marked([each for each in (*stretches, (" ".join(words[done:]), "", False)) if each[0]])


def _mistakes(task: str, mistakes: list[dict[str, Any]]) -> Table:
    if "words" in mistakes[0]:
        marked: list[list[Cell]] = [
            [
                _marked(row["words"], row["gold"], row["predicted"]),
                _marked(row["words"], row["predicted"], row["gold"]),
                Number(row["confidence"], ".3f"),
            ]
            for row in mistakes
        ]
        return Table(task, ["right", "predicted", "confidence"], marked)

    def answer(value: str | float) -> Cell:
        return value if isinstance(value, str) else Number(value, ".3g")

    rows: list[list[Cell]] = [
        [*row["texts"], answer(row["gold"]), answer(row["predicted"]), Number(row["confidence"], ".3f")]
        for row in mistakes
    ]
    header = [*["text", "second text"][: len(mistakes[0]["texts"])], "right", "predicted", "confidence"]
    if mistakes[0]["confidence"] is None:
        return Table(task, header[:-1], [cells[:-1] for cells in rows])
    return Table(task, header, rows)
