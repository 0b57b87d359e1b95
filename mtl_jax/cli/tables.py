"""Scores as a table for the terminal."""

from collections.abc import Mapping

SplitScores = Mapping[str, Mapping[str, Mapping[str, float]]]  # By split, task and metric.


def score_table(scores: SplitScores) -> str:
    pairs = dict.fromkeys((task, metric) for own in scores.values() for task in own for metric in own[task])
    rows = [["task", "metric", *scores]]
    shown = set()
    for task, metric in pairs:
        cells = (f"{own[task][metric]:.4f}" if task in own else "" for own in scores.values())
        rows.append(["" if task in shown else task, metric, *cells])
        shown.add(task)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
