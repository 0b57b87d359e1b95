"""Writes the results page from `benchmarks/scores/`: `python -m benchmarks.results`."""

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

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "results.md"
_SMOOTHING = 5  # Li et al.'s Figure 8 takes means of five epochs.
_PUBLISHED = {
    claims.AMAZON: published.LI_AMAZON
    | {"A-syntax": published.LI_AMAZON["A"], "E-printed": published.LI_AMAZON["E"]},
    claims.GLUE: published.means(published.LI_GLUE),
    claims.MINILM: published.means(published.YANG),
}


def lone_runs(name: str) -> dict[str, Any]:
    """Returns the test scores of stored `train` runs that differ in their seed: by task, and as means."""
    runs = [json.loads(path.read_text()) for path in sorted(unpacked(name).glob(f"*/{RESULTS}"))]
    by_task = [{task: next(iter(own.values())) for task, own in run["test"].items()} for run in runs]
    scores = [statistics.mean(run.values()) for run in by_task]
    return {"by_task": by_task, "scores": scores, "mean": statistics.mean(scores)}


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
        "mean": statistics.mean,
        "std": lambda values: statistics.stdev(values) if len(values) > 1 else None,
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
        two_cores=[json.loads(path.read_text()) for path in sorted(KEPT.glob("defaults/two_cores/*.json"))],
        distilled=json.loads((KEPT / "amazon_distilled" / "speed.json").read_text()),
        **{name: json.loads((KEPT / f"{name}.json").read_text()) for name in ("labelling", "questions")},
        parser=json.loads((KEPT / "ewt_parser" / RESULTS).read_text()),
        controls={path.stem: json.loads(path.read_text()) for path in KEPT.glob("controls/*.json")},
        timings={path.stem: path.read_text().strip() for path in KEPT.glob("timings/*.md")},
        published=published,
        li_claims=judged(claims.LI),
        yang_claims=judged(claims.YANG),
        fall=statistics.mean(map(fall, _single_runs("overfitting_small"))),
        sizes=counts,
        size_verdict=claims.HOLDS if smaller else claims.FAILS,
    )
    return re.sub(r"\n{3,}", "\n\n", text) + "\n"


def draw_sharing(table: Table, linear: dict[str, Any], path: Path) -> None:
    """Draws each Amazon domain's accuracy with a model of its own and with one for all domains."""
    series = {
        "A small network for each product": (table["single-stack"].summary, "o", "#7b8494"),
        "One small network for all six": (table["hard"].summary, "o", "#1a5fa8"),
        "A linear model for each product": (linear["tfidf"], "x", "#7b8494"),
        "One linear model for all six": (linear["tfidf-pooled"], "x", "#1a5fa8"),
    }
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    scores = {
        name: [100 * task["mean"] for task in entry["tasks"].values()] for name, (entry, *_) in series.items()
    }
    domains = list(linear["tfidf"]["tasks"])
    names = list(series)
    for alone, shared, shift in zip(names[::2], names[1::2], (-0.15, 0.15), strict=True):
        rows = np.arange(len(domains)) + shift
        axes.hlines(rows, scores[alone], scores[shared], color="#d3d8e0", zorder=0)
        for name in (alone, shared):
            axes.scatter(scores[name], rows, marker=series[name][1], color=series[name][2], label=name)
    axes.set_yticks(range(len(domains)), domains)
    axes.invert_yaxis()
    axes.set_title("Is a review positive? One model for all products does better", fontsize=11)
    axes.set_xlabel("Reviews that are judged rightly, in percent")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    kept = kept_tables()
    PAGE.write_text(page(kept))
    linear = json.loads((KEPT / claims.AMAZON / SUMMARY).read_text())["linear"]
    draw_sharing(kept[claims.AMAZON], linear, PAGE.parents[1] / "images" / "study.png")
