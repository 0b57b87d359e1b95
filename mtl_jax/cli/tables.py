"""A run's results as tables for the terminal."""

import logging
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from mtl_jax.system.text_table import text_table

logger = logging.getLogger(__name__)

TaskScores = Mapping[str, Mapping[str, float]]  # By task and metric.
SplitScores = Mapping[str, TaskScores]
LINE_WIDTH = 100


def print_results(tree: dict[str, Any]) -> None:
    """Prints the tables of a `results.json` to standard output, and logs its warnings."""
    from mtl_jax.evaluation.results import Results

    results = Results.from_json(tree)
    parts = [score_table(results.scores, results.majority)]
    if results.moved:
        parts.append(_moved_table(results.moved))
    if results.auto:
        reasons = (
            textwrap.fill(reason, LINE_WIDTH, break_on_hyphens=False) for reason in results.auto["reasons"]
        )
        parts += [_trials_table(results.auto["trials"]), "\n".join(reasons)]
    print("\n\n".join(filter(None, parts)), flush=True)  # Before the warnings, where both go to one file.
    for warning in results.diagnostics or ():
        logger.warning(str(warning))


def comparison_table(tasks: Mapping[str, Mapping[str, Any]]) -> str:
    """Returns the table of two runs' scores, with a sentence that says how to read it."""
    rows = [["task", "metric", "rows", "first", "second", "gain", "95% interval", "verdict"]]
    for name, entry in tasks.items():
        interval = "{:+.4f} to {:+.4f}".format(*entry["gain_interval"])
        scores = [*map(_score, entry["scores"]), f"{entry['gain']:+.4f}"]
        rows.append([name, entry["metric"], f"{entry['rows']:,}", *scores, interval, entry["verdict"]])
    return f"{text_table(rows)}\n\nThe verdicts are about the second run, on rows that neither has seen."


def score_table(scores: SplitScores, majority: TaskScores | None = None) -> str:
    """Returns the scores as a table. A last column has those of always giving the commonest answer."""
    columns = {**scores, **({"majority": majority} if majority else {})}
    pairs = dict.fromkeys(
        (task, metric) for split in scores.values() for task in split for metric in split[task]
    )
    rows = [["task", "metric", *columns]]
    shown = set()
    for task, metric in pairs:
        cells = (_score(split.get(task, {}).get(metric)) for split in columns.values())
        rows.append(["" if task in shown else task, metric, *cells])
        shown.add(task)
    return text_table(rows)


def _moved_table(moved: Mapping[str, Mapping[str, Any]]) -> str:
    rows = [["earlier task", "metric", "test before", "test after", "change"]]
    for task, scores in moved.items():
        before, after = scores["before"], scores["after"]
        rows.append([task, scores["metric"], _score(before), _score(after), f"{after - before:+.4f}"])
    return text_table(rows)


def _trials_table(trials: Sequence[Mapping[str, Any]]) -> str:
    """Returns the table of `auto`'s trials, with mean scores over tasks and without empty columns."""

    def mean(scores: Mapping[str, float] | None) -> str:
        return _score(sum(scores.values()) / len(scores) if scores else None)

    tasks = {task for trial in trials for task in (*(trial["dev"] or ()), *trial["serves"])}
    rows = [["trial", "seconds", "dev", "cross-validated", "serves", "what it is"]]
    for trial in trials:
        seconds = "" if trial["seconds"] is None else f"{trial['seconds']:,.0f}"
        serves = "all tasks" if len(trial["serves"]) == len(tasks) > 1 else ", ".join(trial["serves"])
        about = f"{trial['description']} ({trial['note']})" if trial["note"] else trial["description"]
        scores = [mean(trial["dev"]), mean(trial["cross_validated"])]
        rows.append([trial["name"], seconds, *scores, serves, about])
    filled = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return text_table(list(zip(*filled, strict=True)))


def _score(score: float | None) -> str:
    return "" if score is None else f"{score:.4f}"
