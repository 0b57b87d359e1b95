"""A run's results as tables for the terminal."""

import logging
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

logger = logging.getLogger(__name__)

TaskScores = Mapping[str, Mapping[str, float]]  # By task and metric.
SplitScores = Mapping[str, TaskScores]
_LINE_WIDTH = 100


def print_results(results: dict[str, Any]) -> None:
    """The tables of a `results.json` go to standard output, and its warnings to the log."""
    from mtl_jax.runs.folder import split_scores

    parts = [score_table(split_scores(results), results.get("majority"))]
    if moved := results.get("moved"):
        parts.append(_moved_table(moved))
    if auto := results.get("auto"):
        parts.append(_trials_table(auto["trials"]))
        parts.append(
            "\n".join(textwrap.fill(own, _LINE_WIDTH, break_on_hyphens=False) for own in auto["reasons"])
        )
    print("\n\n".join(filter(None, parts)), flush=True)  # Before the warnings, where both go to one file.
    for warning in results.get("warnings", ()):
        logger.warning(warning)


def score_table(scores: SplitScores, majority: TaskScores | None = None) -> str:
    """`majority` is a last column: the test scores of always giving the commonest answer."""
    columns = {**scores, **({"majority": majority} if majority else {})}
    pairs = dict.fromkeys((task, metric) for own in scores.values() for task in own for metric in own[task])
    rows = [["task", "metric", *columns]]
    shown = set()
    for task, metric in pairs:
        cells = (_score(own.get(task, {}).get(metric)) for own in columns.values())
        rows.append(["" if task in shown else task, metric, *cells])
        shown.add(task)
    return _aligned(rows)


def _moved_table(moved: Mapping[str, Mapping[str, Any]]) -> str:
    rows = [
        [
            task,
            own["metric"],
            _score(own["before"]),
            _score(own["after"]),
            f"{own['after'] - own['before']:+.4f}",
        ]
        for task, own in moved.items()
    ]
    return _aligned([["earlier task", "metric", "test before", "test after", "change"], *rows])


def _trials_table(trials: Sequence[Mapping[str, Any]]) -> str:
    """Scores are means over a trial's tasks. The report has each task's."""

    def mean(scores: Mapping[str, float] | None) -> str:
        return _score(sum(scores.values()) / len(scores) if scores else None)

    tasks = {task for trial in trials for task in (*(trial["dev"] or ()), *trial["serves"])}
    rows = [["trial", "seconds", "dev", "cross-validated", "serves", "what it is"]]
    for trial in trials:
        seconds = "" if trial["seconds"] is None else f"{trial['seconds']:,.0f}"
        serves = "all tasks" if len(trial["serves"]) == len(tasks) > 1 else ", ".join(trial["serves"])
        about = trial["description"] + f" ({trial['note']})" * bool(trial["note"])
        rows.append(
            [trial["name"], seconds, mean(trial["dev"]), mean(trial["cross_validated"]), serves, about]
        )
    return _aligned(
        list(zip(*(column for column in zip(*rows, strict=True) if any(column[1:])), strict=True))
    )


def _score(score: float | None) -> str:
    return "" if score is None else f"{score:.4f}"


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
