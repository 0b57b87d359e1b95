"""Writes docs/results.md from the scores in `results/`: `python -m benchmarks.results`."""

import collections
import json
import re
import statistics
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from benchmarks import auto, published
from benchmarks.claims import AMAZON, CLAIMS, FAILS, GLUE, HOLDS, MINILM, OVERFITTING
from benchmarks.keep import KEPT
from benchmarks.sizes import sizes
from mtl_jax.runs.folder import MODEL, RESULTS
from mtl_jax.study.analysis.statistics import Sample
from mtl_jax.study.analysis.summary import Summary, samples_of
from mtl_jax.study.folder import STUDY, SUMMARY, Run, Study

PAGE = KEPT.parent / "docs" / "results.md"
_SMOOTHING = 5  # Li et al.'s Figure 8 takes means of five epochs.
_PUBLISHED = {
    AMAZON: published.LI_AMAZON,
    GLUE: published.means(published.LI_GLUE),
    MINILM: published.means(published.YANG),
    OVERFITTING: published.LI_FALL,
}


def lone_runs(name: str) -> dict[str, Any]:
    """Runs of `train` that differ in their seed: each task's deciding metric, as a mean over the tasks."""
    runs = [json.loads(path.read_text()) for path in sorted((KEPT / name).glob(f"*/{RESULTS}"))]
    scores = [statistics.mean(next(iter(task.values())) for task in run["test"].values()) for run in runs]
    return {"scores": scores, "mean": statistics.mean(scores)}


def auto_rows() -> list[dict[str, Any]]:
    """For each set of `benchmarks.auto`: what `auto` did, and each method's test scores by task."""
    rows = []
    for name in auto.SETS:
        paths = sorted((KEPT / "auto").glob(f"{name}.*.json"))
        found = {path.stem.partition(".")[2]: json.loads(path.read_text()) for path in paths}
        scores = {
            method: [next(iter(task.values())) for task in own["test"].values()]
            for method, own in found.items()
        }
        if "auto" in found:
            chosen = [trial["description"] for trial in found["auto"]["auto"]["trials"] if trial["serves"]]
            rows.append({"name": name, "scores": scores, "chosen": chosen, **found["auto"]})
    return rows


def commands(name: str, summaries: dict[str, Summary]) -> list[str]:
    """Those that give the finished runs of a shipped config's study."""
    alike = collections.defaultdict(list)
    for row, own in summaries[name]["methods"].items():
        if own["baseline"] != row:
            method, *grid = row.split(",")
            alike["".join(f" --grid {each}" for each in grid), -len(own["seeds"])].append(method)
    start = f"mtl-jax compare {name} --workdir runs/{name}"
    return [
        f"{start} --seeds {-seeds} --methods {','.join(sorted(methods))}{grid}"
        for (grid, seeds), methods in sorted(alike.items())
    ]


def fall(run: Run) -> float:
    """How far STS-B's smoothed dev score ends below its peak, as a share of the peak."""
    curve = [line["dev/stsb/pearson"] for line in run.lines if "dev/stsb/pearson" in line]
    smooth = np.convolve(curve, np.ones(_SMOOTHING) / _SMOOTHING, "valid")
    return float(1 - smooth[-1] / smooth.max())


def _falls(study: Study) -> dict[str, Sample]:
    """Predictions are kept of the best epoch only, so these samples cover seeds and not examples."""
    falls = {method: np.array([*map(fall, runs.values())]) for method, runs in study.finished.items()}
    return {method: Sample(own, np.zeros((len(own), 2)), 2) for method, own in falls.items()}


def _means(study: Study) -> dict[str, Sample]:
    return {method: Sample.mean_of(list(own.values())) for method, own in samples_of(study).items()}


def _sizes(study: Study) -> dict[int, dict[str, int]]:
    run = next(iter(study.finished["single"].values()))
    width = run.store.read_json(MODEL)["embedding_size"]
    return {tasks: sizes(run.config, tasks, width) for tasks in (2, 5, 20)}


def page() -> str:
    folders = [path.parent for path in sorted(KEPT.glob(f"*/{STUDY}"))]
    studies = {folder.name: study for folder in folders if (study := Study.find(folder))}
    falls = _falls(studies[OVERFITTING])
    samples = {name: _means(studies[name]) for name in (AMAZON, GLUE, MINILM)} | {OVERFITTING: falls}
    claims = [(claim, claim.measure(samples, _PUBLISHED)) for claim in CLAIMS]
    counts = _sizes(studies[AMAZON])
    smaller = all(own["htan-spd"] < own["soft sharing"] for tasks, own in counts.items() if tasks > 4)
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {
        "score": lambda value: "" if value is None else f"{value:.3f}",
        "gain": lambda value: "" if value is None else f"{value:+z.3f}",
        "fraction": lambda percent: None if percent is None else percent / 100,
        "count": "{:,}".format,
    }
    template = environment.from_string(Path(__file__).with_name("results.md.jinja").read_text())
    summaries = {folder.name: json.loads((folder / SUMMARY).read_text()) for folder in folders}
    text = template.render(
        summaries=summaries,
        commands=lambda name: commands(name, summaries),
        stack_methods=("single-stack", "hard", "taan", "htan", "htan-gauss", "htan-spd"),
        lone_runs=lone_runs,
        auto_rows=auto_rows(),
        distilled=json.loads((KEPT / "amazon_distilled" / "speed.json").read_text()),
        published=published,
        claims=[(claim.words, claim.verdict(found), found, len(claim.gaps)) for claim, found in claims],
        falls=falls,
        sizes=counts,
        size_verdict=HOLDS if smaller else FAILS,
    )
    return re.sub(r"\n{3,}", "\n\n", text) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
