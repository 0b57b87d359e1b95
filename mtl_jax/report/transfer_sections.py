"""The parts of a report on what `mtl-jax group` found: who helps whom, and the grouping."""

from collections.abc import Mapping
from typing import Any

from mtl_jax.report.charts import interval_bars
from mtl_jax.report.page import Block, Cell, Filed, Folded, Number, Section, Table

Transfer = Mapping[str, Any]  # The contents of `transfer.json`.
_MOST_BARS = 30


def transfer_sections(transfer: Transfer) -> list[Section]:
    """Returns the sections on the chosen groups and on the gains between tasks."""
    how = {
        "pairs": "A gain is the task's dev score when it trains with one partner, less its score alone.",
        "subsets": "A gain is what one partner adds to the task's dev score in random subsets of tasks.",
    }[transfer["design"]]
    legend = (
        f"{how} Blue is help, and orange harm. A bold gain has a 95% interval that leaves out 0, after "
        "correcting for all pairs. An empty cell was not measured in the time."
    )
    listed = transfer_table(transfer)
    blocks: list[Block] = [legend, _matrix(transfer), *([_bars(transfer)] if listed.rows else [])]
    return [
        Section("Groups", [*transfer["reasons"], groupings_table(transfer)]),
        Section(
            "Who helps whom", [*blocks, Folded(listed) if len(listed.rows) > _MOST_BARS else Filed(listed)]
        ),
    ]


def groupings_table(transfer: Transfer) -> Table:
    """Returns the groupings that were compared, with their mean scores."""
    rows: list[list[Cell]] = [
        [
            " | ".join(", ".join(group) for group in grouping["groups"]),
            *(Number(len(grouping["groups"]), "d"), Number(grouping["dev"]), Number(grouping["test"])),
            "chosen" if grouping["groups"] == transfer["groups"] else "",
        ]
        for grouping in transfer["groupings"]
    ]
    return Table("The mean over tasks", ["groups", "models", "dev", "test", ""], rows, "groupings")


def transfer_table(transfer: Transfer) -> Table:
    """Returns each measured gain with its interval and verdict."""
    rows: list[list[Cell]] = [
        [
            *(task, partner),
            *(Number(figure, "+.4f") for figure in (gain, *transfer["interval"][task][partner])),
            transfer["verdict"][task][partner],
        ]
        for task, partner, gain in _gains(transfer)
    ]
    return Table("Each pair", ["task", "partner", "gain", "low", "high", "verdict"], rows, "transfer")


def _gains(transfer: Transfer) -> list[tuple[str, str, float]]:
    return [
        (task, partner, gain) for task, gains in transfer["gain"].items() for partner, gain in gains.items()
    ]


def _matrix(transfer: Transfer) -> Table:
    tasks = list(transfer["gain"])
    largest = max((abs(gain) for *_, gain in _gains(transfer)), default=0) or 1.0

    def cell(task: str, partner: str) -> Number:
        if (gain := transfer["gain"][task].get(partner)) is None:
            return Number(None)
        verdict = transfer["verdict"][task][partner]
        note = "{:+.4f} to {:+.4f}: {}".format(*transfer["interval"][task][partner], verdict)
        return Number(gain, "+.3f", gain / largest, verdict in ("better", "worse"), note)

    rows: list[list[Cell]] = [[task, *(cell(task, partner) for partner in tasks)] for task in tasks]
    return Table(
        "What the task of each row gains from that of each column", ["task", *tasks], rows, matrix=True
    )


def _bars(transfer: Transfer) -> Table:
    gains = _gains(transfer)
    shown = sorted(sorted(gains, key=lambda each: -abs(each[2]))[:_MOST_BARS], key=lambda each: -each[2])
    verdicts = [transfer["verdict"][task][partner] for task, partner, _ in shown]
    figures = [(gain, *transfer["interval"][task][partner]) for task, partner, gain in shown]
    rows: list[list[Cell]] = [
        [f"{task} with {partner}", Number(gain, "+.4f"), verdict]
        for (task, partner, gain), verdict in zip(shown, verdicts, strict=True)
    ]
    title = f"The {len(shown)} largest gains and losses" if len(shown) < len(gains) else "The gains"
    bars, ticks = interval_bars(figures, verdicts)
    return Table(f"{title}, with their intervals", ["task", "gain", "verdict"], rows, bars=bars, ticks=ticks)
