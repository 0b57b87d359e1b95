"""The parts of a report that compare a study's methods."""

from collections.abc import Sequence

from mtl_jax.study.analysis.conclusion import Entry, compared
from mtl_jax.study.analysis.summary import Summary
from mtl_jax.study.folder import Study
from mtl_jax.study.pages.charts import chart, colours, logged
from mtl_jax.study.pages.page import Bar, Block, Cell, Gallery, Number, Section, Table

_GAIN = ("gain", "low", "high", "verdict")


def study_sections(study: Study, summary: Summary) -> list[Section]:
    methods, tasks = summary["comparisons"], len(summary["tasks"])
    gains: list[Block] = [
        "Scores are on the test split, at the best checkpoint on dev, averaged over seeds; std is their "
        "spread over seeds. A gain is over the method's own unshared baseline. Low and high bound its 95% "
        f"interval, corrected for {methods} {'method' if methods == 1 else 'methods'}; "
        f"those of single tasks are corrected for all {methods * tasks} such comparisons.",
        methods_table(summary),
    ]
    if compared(summary):
        gains.append(gains_table(summary))
    return [
        Section("Conclusion", summary["conclusion"]),
        Section("Gains", [*gains, _scores_table(summary)]),
        Section("Learning curves", _curves(study, summary)),
    ]


def methods_table(summary: Summary) -> Table:
    def row(name: str, entry: Entry) -> list[Cell]:
        if (covered := len(entry["tasks"])) < len(summary["tasks"]):
            name += f" ({covered} of {len(summary['tasks'])} tasks)"
        scores = [Number(entry[key]) for key in ("dev", "mean", "std")]
        costs = [Number(entry["parameters"], ",d"), Number(entry["seconds"], ",.0f")]
        return [name, Number(len(entry["scores"]), "d"), *costs, *scores, *_gain_cells(entry)]

    entries = summary["methods"] | summary["linear"]
    header = ["method", "seeds", "parameters", "seconds", "dev", "test", "std", *_GAIN]
    rows = [row(name, entry) for name, entry in entries.items()]
    return Table("The mean over tasks", header, rows, "methods", _bars(list(entries.values())))


def gains_table(summary: Summary) -> Table:
    rows: list[list[Cell]] = []
    entries = []
    for name, method in compared(summary).items():
        for task, entry in method["tasks"].items():
            alone = summary["methods"][method["baseline"]]["tasks"][task]["mean"]
            scores = [Number(alone), Number(entry["mean"]), Number(entry["std"])]
            rows.append([name, task, summary["tasks"][task]["metric"], *scores, *_gain_cells(entry)])
            entries.append(entry)
    header = ["method", "task", "metric", "baseline", "test", "std", *_GAIN]
    return Table("Each task", header, rows, "gains", _bars(entries))


def _scores_table(summary: Summary) -> Table:
    entries = summary["methods"] | summary["linear"]
    rows: list[list[Cell]] = []
    for task, about in summary["tasks"].items():
        scores = [entry["tasks"].get(task, {}).get("mean") for entry in entries.values()]
        best = max(score for score in scores if score is not None)
        cells = [Number(score, shade=0.3 * (score == best)) for score in scores]
        rows.append([task, about["metric"], Number(about["test_examples"], ",d"), *cells])
    return Table(
        "Test scores, with each task's best shaded", ["task", "metric", "examples", *entries], rows, "scores"
    )


def _has_gain(entry: Entry) -> bool:
    return entry.get("verdict") not in ("baseline", None)


def _gain_cells(entry: Entry) -> list[Cell]:
    figures = [entry["gain"], *entry["gain_interval"]] if _has_gain(entry) else [None] * 3
    return [*(Number(figure, "+.4f") for figure in figures), entry.get("verdict") or ""]


def _bars(entries: Sequence[Entry]) -> list[Bar | None]:
    """All on one scale, which includes 0."""
    ends = [0, *(end for entry in filter(_has_gain, entries) for end in entry["gain_interval"])]

    def place(value: float) -> float:
        return round(4 + 92 * (value - min(ends)) / (max(ends) - min(ends) or 1), 1)

    def bar(entry: Entry) -> Bar:
        low, high = entry["gain_interval"]
        return Bar(place(low), place(entry["gain"]), place(high), place(0), entry["verdict"])

    return [bar(entry) if _has_gain(entry) else None for entry in entries]


def _curves(study: Study, summary: Summary) -> list[Block]:
    palette = colours(study.finished)

    def gallery(keys: dict[str, str]) -> Gallery:
        charts = []
        for title, key in keys.items():
            runs = [(name, run) for name, own in study.finished.items() for run in own.values()]
            charts.append(
                chart(title, [c for name, run in runs for c in logged(run.lines, key, palette[name])])
            )
        return Gallery(charts, list(palette.items()))

    tasks = {name: about["metric"] for name, about in summary["tasks"].items()}
    return [
        "One line per seed. A dev score that falls while the training loss still falls is overfitting.",
        gallery({f"{name}: dev {metric}": f"dev/{name}/{metric}" for name, metric in tasks.items()}),
        gallery({f"{name}: training loss": f"loss/{name}" for name in tasks}),
    ]
