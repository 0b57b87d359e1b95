"""The part of a study's report on its learning curves over training rows."""

import numpy as np

from mtl_jax.report.charts import Curve, colours, curve_chart
from mtl_jax.report.page import Cell, Gallery, Number, Section, Table
from mtl_jax.report.study_sections import GAIN, gain_cells
from mtl_jax.study.analysis.conclusion import compared
from mtl_jax.study.analysis.summary import Summary


def curve_sections(summary: Summary) -> list[Section]:
    """Returns the section on scores and gains by the number of rows, if the study has `--rows`."""
    if not (curves := summary["curves"]):
        return []
    palette, sharing = colours(curves), compared(summary)
    scores, gains, intervals = [], [], []
    for name, points in curves.items():
        sizes, means = np.array([(point["rows"], point["mean"]) for point in points]).T
        scores.append(Curve(sizes, means, palette[name]))
        entries = {point["rows"]: sharing[point["entry"]] for point in points if point["entry"] in sharing}
        if entries:
            means = np.array([entry["gain"] for entry in entries.values()])
            gains.append(Curve(np.array(list(entries)), means, palette[name]))
        for rows, entry in entries.items():
            intervals.append(Curve(np.full(2, rows), np.array(entry["gain_interval"]), palette[name]))
    charts = [curve_chart("The mean test score", scores)]
    if gains:
        charts.append(curve_chart("The gain from sharing, with 95% intervals", gains, intervals))
    about = (
        "Each seed draws a new sample of the training rows. The column `rows alone` has the rows that the "
        "unshared baseline needs for the same score. It is empty where that is off its curve."
    )
    return [Section("Scores by rows", [Gallery(charts, list(palette.items())), about, curve_table(summary)])]


def curve_table(summary: Summary) -> Table:
    """Returns each method's score and gain at each number of rows."""
    entries = summary["methods"] | summary["linear"]
    rows: list[list[Cell]] = []
    for name, points in summary["curves"].items():
        for point in points:
            entry = entries[point["entry"]]
            scores = [Number(point["rows"], ",d"), Number(entry["mean"]), Number(entry["std"])]
            rows.append([name, *scores, Number(point["rows_alone"], ",d"), *gain_cells(entry)])
    return Table(
        "The mean over tasks", ["method", "rows", "test", "std", "rows alone", *GAIN], rows, "curves"
    )
