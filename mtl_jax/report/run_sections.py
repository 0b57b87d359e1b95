"""The parts of a report about one run's scores and training."""

import dataclasses
from typing import Any

import numpy as np

from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.evaluation.results import final_split
from mtl_jax.evaluation.statistics import resample
from mtl_jax.report.charts import chart, colours, logged
from mtl_jax.report.page import Block, Cell, Gallery, Notice, Number, Section, Table
from mtl_jax.runs.stage_tasks import fine_tuned_tasks
from mtl_jax.study.analysis.usefulness import judged
from mtl_jax.study.folder import Run
from mtl_jax.tasks import Task

_RESAMPLES = 400
_TERMS = {
    "loss": "all weighted terms of a step",
    "orthogonality": "D's loss",
    "overlap": "of shared and private states",
    "adversarial": "E's loss",
    "shared_spread": "of the shared features; 0 is a collapse",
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
    final = final_split(splits)
    rows: list[list[Cell]] = [
        [
            name,
            metric,
            *(Number(by_task.get(name, {}).get(metric)) for by_task in columns.values()),
            *_interval(run.tasks[name], metric, run.outcomes.get(final, {}).get(name)),
        ]
        for name in scored
        for metric in run.tasks[name].metrics
    ]
    about = _how_trained(run)
    if kept := [name for name in run.main if name not in scored]:
        about += f" Kept from an earlier run, and not scored here: {', '.join(kept)}."
    if majority:
        source = "dev" if run.results.diagnostics is None else "training"
        about += f" The majority is the {final} score of always giving the commonest {source} answer."
    about += f" Each {final} score has a 95% interval, which covers the choice of rows but not of the seed."
    if run.config.synthetic:
        about += " These scores are on synthetic data."
    stepped = not (run.results.auto or run.results.group) and run.results.train["steps"]
    title = "At the best checkpoint" if stepped else "By task"
    scores = Table(title, ["task", "metric", *columns, f"{final} from", f"{final} to"], rows, "scores")
    return Section("Scores", [about, scores, *_calibration(run.results.calibration)])


def _interval(task: Task, metric: str, outcome: Outcome | None) -> list[Number]:
    """Returns the ends of a score's 95% interval, by the bootstrap."""
    if outcome is None:
        return [Number(None)] * 2
    scorer = outcome.scorer(dataclasses.replace(task, metrics=(metric,)))
    sample = resample({"": {task.name: [scorer]}}, {task.name: outcome.text_keys}, _RESAMPLES)[""][task.name]
    ends = sample.mean + np.quantile(sample.shifts, [0.025, 0.975])
    return [Number(float(end) if metric == "mae" else min(float(end), 1.0)) for end in ends]


def _how_trained(run: Run) -> str:
    if run.results.auto or run.results.group:
        command = "auto" if run.results.auto else "group"
        return f"These are the scores of the models that `mtl-jax {command}` chose on dev."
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
        if key not in ("step", "epoch", "dev", "learning_rate")
    ]
    return [Gallery(charts + others, list(palette.items()))]
