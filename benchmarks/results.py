"""Writes docs/results.md from `benchmarks/scores/`: `python -m benchmarks.results`."""

import json
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from benchmarks import claims, published
from benchmarks.archive import KEPT, unpacked
from benchmarks.defaults.sets import SETS
from benchmarks.rows import Table, commands, gains, kept_tables
from benchmarks.sizes import sizes
from mtl_jax.methods import method_of
from mtl_jax.runs.folder import MODEL, RESULTS
from mtl_jax.study.folder import SUMMARY, Run, Study

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
_SMOOTHING = 5  # Li et al.'s Figure 8 takes means of five epochs.
_PUBLISHED = {
    claims.TABLE2: published.LI_AMAZON,
    claims.AMAZON: published.LI_AMAZON,
    claims.GLUE: published.means(published.LI_GLUE),
    claims.MINILM: published.means(published.YANG),
}


def lone_runs(name: str) -> dict[str, Any]:
    """Runs of `train` that differ in their seed: each task's deciding metric, as a mean over the tasks."""
    runs = [json.loads(path.read_text()) for path in sorted(unpacked(name).glob(f"*/{RESULTS}"))]
    scores = [statistics.mean(next(iter(task.values())) for task in run["test"].values()) for run in runs]
    return {"scores": scores, "mean": statistics.mean(scores)}


def default_rows() -> list[dict[str, Any]]:
    """Returns a row for each set of `benchmarks.defaults` and each of its tasks, or their mean if alike."""
    rows = []
    for name, data_set in SETS.items():
        files = sorted((KEPT / "defaults").glob(f"{name}.*.json"))
        runs = {path.stem.removeprefix(f"{name}."): json.loads(path.read_text()) for path in files}
        metrics = {task: next(iter(scores)) for run in runs.values() for task, scores in run["test"].items()}
        for metric in dict.fromkeys(metrics.values()):
            tasks = [task for task in metrics if metrics[task] == metric]
            cells = {who: _cell(run, tasks, metric) for who, run in runs.items() if tasks[0] in run["test"]}
            trials = runs["auto"]["auto"]["trials"] if "auto" in runs else []
            chosen = [trial["description"] for trial in trials if set(trial["serves"]) & set(tasks)]
            rows.append({"name": name, "set": data_set, "metric": metric, "cells": cells, "chosen": chosen})
    return rows


def _cell(run: dict[str, Any], tasks: list[str], metric: str) -> str:
    """Returns a mean test score with its seconds. A peer's is marked if it beats `auto` beyond noise."""
    ahead = any(run["lead"][task][1] > 0 for task in tasks) if "lead" in run else False
    score = statistics.mean(run["test"][task][metric] for task in tasks)
    return f"{score:.3f}{' †' if ahead else ''} ({run['seconds']})"


def fall(run: Run) -> float:
    """How far STS-B's smoothed dev score ends below its peak, as a share of the peak."""
    curve = [line["dev/stsb/pearson"] for line in run.lines if "dev/stsb/pearson" in line]
    smooth = np.convolve(curve, np.ones(_SMOOTHING) / _SMOOTHING, "valid")
    return float(1 - smooth[-1] / smooth.max())


def _single_runs(name: str) -> list[Run]:
    study = Study.find(unpacked(name))
    assert study is not None
    return list(study.finished["single"].values())


def _sizes() -> dict[int, dict[str, int]]:
    run = _single_runs(claims.AMAZON)[0]
    width = run.store.read_json(MODEL)["embedding_size"]
    return {tasks: sizes(run.config, tasks, width) for tasks in (2, 5, 20)}


def page(tables: dict[str, Table]) -> str:
    def judged(some: Sequence[claims.Claim]) -> list[tuple[str, str, list[claims.Measured]]]:
        measured = [claim.measure(tables, _PUBLISHED) for claim in some]
        return [(claim.words, claim.verdict(own), own) for claim, own in zip(some, measured, strict=True)]

    counts = _sizes()
    smaller = all(own["htan-spd"] < own["soft sharing"] for tasks, own in counts.items() if tasks > 4)
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {
        "score": lambda value: "" if value is None else f"{value:.3f}",
        "gain": lambda value: "" if value is None else f"{value:+z.3f}",
        "fraction": lambda percent: None if percent is None else percent / 100,
        "count": "{:,}".format,
    }
    template = environment.from_string(Path(__file__).with_name("results.md.jinja").read_text())
    text = template.render(
        tables=tables,
        method_of=method_of,
        summaries={path.parent.name: json.loads(path.read_text()) for path in KEPT.glob(f"*/{SUMMARY}")},
        commands=lambda name: commands(name, tables[name]),
        gains=gains,
        lone_runs=lone_runs,
        default_rows=default_rows(),
        distilled=json.loads((KEPT / "amazon_distilled" / "speed.json").read_text()),
        published=published,
        li_claims=judged(claims.LI),
        yang_claims=judged(claims.YANG),
        fall=statistics.mean(map(fall, _single_runs("overfitting_small"))),
        sizes=counts,
        size_verdict=claims.HOLDS if smaller else claims.FAILS,
    )
    return re.sub(r"\n{3,}", "\n\n", text) + "\n"


def draw_gains(table: Table, path: Path) -> None:
    found = sorted(gains(table).items(), key=lambda item: item[1])
    figure = Figure(figsize=(7, 0.9 + 0.22 * len(found)), layout="constrained")
    axes = figure.subplots()
    for method, (gain, low, high) in found:
        colour = "#1a5fa8" if low > 0 or high < 0 else "#7b8494"
        axes.errorbar(gain, method, xerr=[[gain - low], [high - gain]], fmt="o", color=colour)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel("Gain in mean test accuracy over training each task alone, with 95% intervals")
    axes.grid(axis="x", color="#e3e6ea")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    kept = kept_tables()
    PAGE.write_text(page(kept))
    draw_gains(kept[claims.AMAZON], PAGE.parent / "images" / "study.png")
