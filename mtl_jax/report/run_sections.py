"""The parts of a report about one run's scores, training and errors."""

from typing import Any

import numpy as np

from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.evaluation.results import final_split
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Tally
from mtl_jax.report.charts import COLOURS, Curve, chart, colours, logged
from mtl_jax.report.page import Block, Cell, Chart, Folded, Gallery, Notice, Number, Section, Table
from mtl_jax.runs.files import MISTAKES
from mtl_jax.runs.stage_tasks import fine_tuned_tasks
from mtl_jax.study.analysis.usefulness import judged
from mtl_jax.study.folder import Run
from mtl_jax.tasks import Task

_MOST_LABELS, _MOST_DOTS = 15, 500
_TERMS = {
    "loss": "all weighted terms of a step",
    "orthogonality": "D's loss",
    "overlap": "of shared and private states",
    "adversarial": "E's loss",
    "distance": "between tasks' activations",
    "anchor": "JMT's penalty",
}


def opening_sections(run: Run) -> list[Section]:
    """Returns a run's warnings and then its scores, so that no score is read without the warnings."""
    warnings, majority = judged(run)
    notices = [Notice(str(warning)) for warning in warnings]
    return [
        *([Section("Warnings", notices)] if notices else []),
        _scores_section(run, majority),
        *([_moved_section(moved)] if (moved := run.results.moved) else []),
    ]


def _scores_section(run: Run, majority: dict[str, dict[str, float]]) -> Section:
    splits = run.results.scores
    columns = splits | ({"majority": majority} if majority else {})
    scored = [name for name in run.tasks if any(name in by_task for by_task in splits.values())]
    rows: list[list[Cell]] = [
        [name, metric, *(Number(by_task.get(name, {}).get(metric)) for by_task in columns.values())]
        for name in scored
        for metric in run.tasks[name].metrics
    ]
    about = _how_trained(run)
    if kept := [name for name in run.main if name not in scored]:
        about += f" Kept from an earlier run, and not scored here: {', '.join(kept)}."
    if majority:
        source = "dev" if run.results.diagnostics is None else "training"
        split = final_split(splits)
        about += f" The majority is the {split} score of always giving the commonest {source} answer."
    if run.config.synthetic:
        about += " These scores are on synthetic data."
    stepped = not run.results.auto and run.results.train["steps"]
    title = "At the best checkpoint" if stepped else "By task"
    scores = Table(title, ["task", "metric", *columns], rows, "scores")
    return Section("Scores", [about, scores, *_calibration(run.results.calibration)])


def _how_trained(run: Run) -> str:
    if run.results.auto:
        return "These are the scores of the models that `mtl-jax auto` chose on dev."
    training = run.results.train
    about = f"Method {run.config.method}, seed {run.config.seed}: {training['parameters']:,} parameters, "
    if not training["steps"]:
        return f"{about}fitted in {training['seconds']:,.0f} s."
    about += (
        f"{training['steps']:,} steps in {training['seconds']:,.0f} s. Each task's first metric picked the "
        f"checkpoint. One run cannot tell whether sharing helps; `mtl-jax compare` can."
    )
    if first := training.get("first_stage"):
        about += (
            f" The first stage took {first['steps']:,} of those steps, and reached {first['dev']:.3f} on "
            f"dev. Then {', '.join(fine_tuned_tasks(run.config, run.tasks))} went on alone, each from that "
            f"checkpoint. What this page says about sharing is measured in the first stage."
        )
    return about


def _moved_section(moved: dict[str, dict[str, Any]]) -> Section:
    rows: list[list[Cell]] = []
    for name, scores in moved.items():
        before, after = scores["before"], scores["after"]
        rows.append([name, scores["metric"], Number(before), Number(after), Number(after - before, "+.4f")])
    title = "Test scores of the earlier run's tasks, before and after this training"
    table = Table(title, ["task", "metric", "before", "after", "change"], rows, "moved")
    return Section("Earlier tasks", [table])


def _calibration(by_task: dict[str, Any]) -> list[Block]:
    rows: list[list[Cell]] = [
        [
            name,
            Number(entry["temperature"], ".2f"),
            *(Number(error, ".3f") for error in entry["test"].values()),
        ]
        for name, entry in by_task.items()
        if "test" in entry
    ]
    title = "Calibration error on test: the mean gap between confidence and accuracy"
    return [Table(title, ["task", "temperature", "before", "after"], rows, "calibration")] if rows else []


def training_blocks(run: Run) -> list[Block]:
    """Returns the charts of a run's log, or nothing if it has no log."""
    if not run.lines:
        return []
    palette = colours(run.tasks)
    by_task = {
        "Dev score": {name: f"dev/{name}/{task.metric}" for name, task in run.tasks.items()},
        "Training loss": {name: f"loss/{name}" for name in run.tasks},
        "The balancer's weight": {name: f"weight/{name}" for name in run.tasks},
    }
    charts = []
    for title, keys in by_task.items():
        if curves := [curve for name, key in keys.items() for curve in logged(run.lines, key, palette[name])]:
            charts.append(chart(title, curves))
    terms = dict.fromkeys(key for line in run.lines for key in line if "/" not in key)
    others = [
        chart(f"{key}: {_TERMS[key]}" if key in _TERMS else key, logged(run.lines, key))
        for key in terms
        if key not in ("step", "epoch", "dev")
    ]
    return [Gallery(charts + others, list(palette.items()))]


def errors_section(run: Run) -> Section:
    """Returns the section with each task's confusion matrix, scores by label and worst mistakes."""
    split = final_split(run.outcomes)
    tested = [name for name in run.main if name in run.outcomes[split]]
    pictures = [_picture(run.tasks[name], run.outcomes[split][name]) for name in tested]
    blocks: list[Block] = [f"On the {split} split."]
    if any(pictures):
        blocks = [
            f"On the {split} split. In a matrix, rows are the right labels and columns the predicted ones.",
            Gallery([picture for picture in pictures if picture]),
        ]
    for number, name in enumerate(tested, 1):
        outcome, kind = run.outcomes[split][name], kind_of(run.tasks[name])
        if tally := kind.tally(outcome.labels.tolist(), outcome.gold, outcome.predicted, outcome.offsets):
            blocks.append(_by_label(run.tasks[name], tally, f"by_label{number}"))
    if not run.store.exists(MISTAKES):
        return Section("Errors", [*blocks, f"The mistakes cannot be shown, as the run's {MISTAKES} is gone."])
    mistakes = run.store.read_json(MISTAKES)
    if tables := [Folded(_mistakes(name, mistakes[name])) for name in run.main if mistakes.get(name)]:
        blocks += [
            "The most confident mistakes, from dev. Wrong labels in the data often show here.",
            *tables,
        ]
    return Section("Errors", blocks)


def _by_label(task: Task, tally: Tally, file: str) -> Table:
    """Returns each label's precision, recall and F1, the commonest first. A share of nothing is empty."""

    def share(top: int, bottom: int) -> Number:
        return Number(top / bottom if bottom else None, ".3f")

    thresholds = dict(zip(task.labels, task.thresholds, strict=False))
    header = [tally.heading, "precision", "recall", "F1", "support", "predicted"]
    if thresholds:
        header.append("threshold")
    rows: list[list[Cell]] = []
    for at in np.argsort(-tally.gold, kind="stable"):
        gold, predicted, hits = int(tally.gold[at]), int(tally.predicted[at]), int(tally.hits[at])
        scores = [share(hits, predicted), share(hits, gold), share(2 * hits, gold + predicted)]
        rows.append([tally.names[at], *scores, Number(gold, ",d"), Number(predicted, ",d")])
        if thresholds:
            rows[-1].append(Number(thresholds.get(tally.names[at]), ".3f"))
    return Table(f"{task.name}, by {tally.heading}", header, rows, file)


def _picture(task: Task, outcome: Outcome) -> Table | Chart | None:
    if (picture := kind_of(task).picture(outcome.gold, outcome.predicted)) is None:
        return None
    gold, predicted, classes = picture
    if not classes:
        shown = slice(None, None, -(-len(gold) // _MOST_DOTS))
        dots = Curve(gold[shown], predicted[shown], COLOURS[0])
        return chart(f"{task.name}: predicted score", [dots], "right score", dots=True)
    return confusion(task.name, gold, predicted, outcome.labels.tolist())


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


def _mistakes(task: str, mistakes: list[dict[str, Any]]) -> Table:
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
