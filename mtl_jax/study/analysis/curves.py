"""Learning curves: the gain from sharing against the rows that a task has, and the labels that it saves."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mtl_jax.methods import LINEAR_BASELINES
from mtl_jax.study.folder import Study

Point = dict[str, Any]


def curves_of(study: Study, entries: Mapping[str, Mapping[str, Any]]) -> dict[str, list[Point]]:
    """Returns the points of each method's and linear model's curve, or nothing if all have one size.

    A point names its `entry` in the summary. Its `rows` are the mean over the tasks that are sampled, and
    `rows_alone` are those that its baseline needs for the same score, or None if that is off the curve.
    """
    places = {name: (arm.curve, arm.rows) for name, arm in study.arms.items()}
    if len({rows for _, rows in places.values()}) < 2:
        return {}
    for method in LINEAR_BASELINES:
        places |= {name: (method, rows) for name, (rows, _) in study.linear_fits(method).items()}
    sizes = [study.train_rows[task] for task in study.config.data.sampled_tasks or study.train_rows]
    curves: dict[str, list[Point]] = {}
    for name, (curve, most) in places.items():
        if name in entries:
            rows = round(statistics.mean(min(size, most or size) for size in sizes))
            curves.setdefault(curve, []).append({"entry": name, "rows": rows, "mean": entries[name]["mean"]})
    for points in curves.values():
        points.sort(key=lambda point: point["rows"])
        for point in points:
            baseline = entries[point["entry"]].get("baseline", point["entry"])
            alone = curves.get(places[baseline][0], []) if baseline != point["entry"] else []
            point["rows_alone"] = rows_needed(alone, point["mean"])
    return curves


def rows_needed(curve: Sequence[Point], score: float) -> int | None:
    """Returns where a curve first reaches a score, by linear interpolation over the logarithm of the rows."""
    ordered = sorted(curve, key=lambda point: point["rows"])
    if not ordered or score < ordered[0]["mean"]:
        return None
    for low, high in zip([ordered[0], *ordered], ordered, strict=False):
        if score <= high["mean"]:
            ends = np.log([low["rows"], high["rows"]])
            return round(float(np.exp(np.interp(score, [low["mean"], high["mean"]], ends))))
    return None
