"""The parts of a report that compare a study's methods."""

from mtl_jax.report.charts import chart, colours, interval_bars, logged
from mtl_jax.report.page import Block, Cell, Filed, Gallery, Notice, Number, Section, Table
from mtl_jax.study.analysis.conclusion import Entry, alarms, compared
from mtl_jax.study.analysis.summary import Summary
from mtl_jax.study.folder import Study

GAIN = ("gain", "low", "high", "verdict")


def study_sections(study: Study, summary: Summary) -> list[Section]:
    """Returns the sections on a study's gains, conclusion, scores and learning curves."""
    scores: list[Block] = [
        "Scores are on the test split, at the best checkpoint on dev, averaged over seeds; std is their "
        "spread over seeds. A gain is over the method's own unshared baseline, and low and high bound its "
        "95% interval. The majority is the score of always giving the commonest answer.",
        methods_table(summary),
        _scores_table(summary),
        *_auxiliary_tables(summary),
    ]
    alarming = alarms(summary)
    conclusion: list[Block] = [Notice(text) if text in alarming else text for text in summary["conclusion"]]
    return [
        *([Section("Gains", [_picture(summary)])] if compared(summary) else []),
        Section("Conclusion", conclusion),
        *([Section("Gains by task", _by_task(summary))] if compared(summary) else []),
        Section("Scores", scores),
        *([Section("Training curves", curves)] if (curves := _curves(study, summary)) else []),
    ]


def _picture(summary: Summary) -> Table:
    """Returns the gains as bars, the largest first. All are on one scale, which includes 0."""
    entries = compared(summary) | {
        name: entry for name, entry in summary["linear"].items() if "gain" in entry
    }
    entries = dict(sorted(entries.items(), key=lambda pair: -pair[1]["gain"]))
    rows: list[list[Cell]] = [
        [name, Number(entry["gain"], "+.4f"), entry["verdict"]] for name, entry in entries.items()
    ]
    methods = summary["comparisons"]
    title = (
        "Each method's gain in the mean test score over its unshared baseline, with its 95% interval, "
        f"corrected for {methods} {'method' if methods == 1 else 'methods'}"
    )
    if baselines := {entry["over"] for entry in entries.values() if "servable" in entry}:
        over = baselines.pop() if len(baselines) == 1 else "the baseline with as many rows"
        title += f". A linear model's is over {over}"
    figures = [(entry["gain"], *entry["gain_interval"]) for entry in entries.values()]
    bars, ticks = interval_bars(figures, [entry["verdict"] for entry in entries.values()])
    return Table(title, ["method", "gain", "verdict"], rows, bars=bars, ticks=ticks)


def _by_task(summary: Summary) -> list[Block]:
    methods = compared(summary)
    entries = [entry for method in methods.values() for entry in method["tasks"].values()]
    largest = max((abs(entry["gain"]) for entry in entries if entry["verdict"] != "void"), default=0) or 1.0

    def cell(entry: Entry) -> Number:
        note = "{:+.4f} to {:+.4f}: {}".format(*entry["gain_interval"], entry["verdict"])
        shade = 0 if entry["verdict"] == "void" else entry["gain"] / largest
        return Number(entry["gain"], "+.3f", shade, entry["verdict"] in ("better", "worse"), note)

    rows: list[list[Cell]] = [
        [name, *(cell(method["tasks"][task]) for task in summary["tasks"])]
        for name, method in methods.items()
    ]
    legend = (
        "Blue is a gain over the baseline, and orange a loss. A bold one has a 95% interval that leaves out "
        f"0, after correcting for all {summary['comparisons'] * len(summary['tasks'])} such comparisons. "
        "Point at a cell for its interval; tables/gains.csv has them all."
    )
    if any(entry["verdict"] == "void" for entry in entries):
        legend += " A gain over a baseline that did not learn is void, and has no colour."
    title, header = "The gain in each task's deciding metric", ["method", *summary["tasks"]]
    return [legend, Table(title, header, rows, "grid", matrix=True), Filed(gains_table(summary))]


def methods_table(summary: Summary) -> Table:
    """Returns each method's costs, mean score over tasks, and gain."""

    def row(name: str, entry: Entry) -> list[Cell]:
        if (covered := len(entry["tasks"])) < len(summary["tasks"]):
            name += f" ({covered} of {len(summary['tasks'])} tasks)"
        scores = [Number(entry[key]) for key in ("dev", "mean", "std")]
        costs = [Number(entry["parameters"], ",d"), Number(entry["seconds"], ",.0f")]
        return [name, Number(len(entry["scores"]), "d"), *costs, *scores, *gain_cells(entry)]

    entries = summary["methods"] | summary["linear"]
    header = ["method", "seeds", "parameters", "seconds", "dev", "test", "std", *GAIN]
    rows = [row(name, entry) for name, entry in entries.items()]
    return Table("The mean over tasks", header, rows, "methods")


def gains_table(summary: Summary) -> Table:
    """Returns each method's score and gain on each task."""
    rows: list[list[Cell]] = []
    for name, method in compared(summary).items():
        for task, entry in method["tasks"].items():
            alone = summary["methods"][method["baseline"]]["tasks"][task]["mean"]
            scores = [Number(alone), Number(entry["mean"]), Number(entry["std"])]
            rows.append([name, task, summary["tasks"][task]["metric"], *scores, *gain_cells(entry)])
    header = ["method", "task", "metric", "baseline", "test", "std", *GAIN]
    return Table("Each task", header, rows, "gains")


def _scores_table(summary: Summary) -> Table:
    entries = summary["methods"] | summary["linear"]
    rows: list[list[Cell]] = []
    for task, about in summary["tasks"].items():
        scores = [entry["tasks"].get(task, {}).get("mean") for entry in entries.values()]
        best = max(score for score in scores if score is not None)
        cells = [Number(score, shade=0.3 * (score == best)) for score in scores]
        majority = Number(summary["majority"].get(task, {}).get(about["metric"]))
        rows.append([task, about["metric"], Number(about["test_examples"], ",d"), *cells, majority])
    header = ["task", "metric", "examples", *entries, "majority"]
    return Table("Test scores, with each task's best shaded", header, rows, "scores")


def _auxiliary_tables(summary: Summary) -> list[Table]:
    rows: list[list[Cell]] = [
        [name, task, score["metric"], Number(score["dev"])]
        for name, entry in summary["methods"].items()
        for task, score in entry.get("auxiliary", {}).items()
    ]
    title = "The auxiliary tasks on dev. Syntax that was not learnt cannot have helped"
    return [Table(title, ["method", "task", "metric", "dev"], rows, "auxiliary")] if rows else []


def gain_cells(entry: Entry) -> list[Cell]:
    """Returns the cells under the headings `GAIN`."""
    has_gain = entry.get("verdict") not in ("baseline", None)
    figures = [entry["gain"], *entry["gain_interval"]] if has_gain else [None] * 3
    return [*(Number(figure, "+.4f") for figure in figures), entry.get("verdict") or ""]


def _curves(study: Study, summary: Summary) -> list[Block]:
    runs = [(name, run) for name, by_seed in study.finished.items() for run in by_seed.values()]
    if not any(run.lines for _, run in runs):
        return []
    palette = colours(study.finished)

    def gallery(keys: dict[str, str]) -> Gallery:
        charts = []
        for title, key in keys.items():
            curves = [curve for name, run in runs for curve in logged(run.lines, key, palette[name])]
            charts.append(chart(title, curves))
        return Gallery(charts, list(palette.items()))

    tasks = {name: about["metric"] for name, about in summary["tasks"].items()}
    return [
        "One line per seed. A dev score that falls while the training loss still falls is overfitting.",
        gallery({f"{name}: dev {metric}": f"dev/{name}/{metric}" for name, metric in tasks.items()}),
        gallery({f"{name}: training loss": f"loss/{name}" for name in tasks}),
    ]
