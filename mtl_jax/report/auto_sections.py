"""The part of a report about what `mtl-jax auto` tried, and why it chose as it did."""

from typing import Any

from mtl_jax.report.page import Block, Cell, Number, Section, Table

_SCORES = {"dev": "dev", "cross_validated": "cross-validated"}


def trials_section(auto: dict[str, Any]) -> Section:
    """Returns the section on the trials, from the entry `auto` of `results.json`."""
    trials = auto["trials"]
    rows: list[list[Cell]] = []
    for trial in trials:
        seconds = Number(trial["seconds"], ",.0f")
        rows.append([trial["name"], trial["description"], seconds, ", ".join(trial["serves"]), trial["note"]])
    blocks: list[Block] = [
        *auto["reasons"],
        Table("What was tried", ["trial", "what it is", "seconds", "serves", "note"], rows, "trials"),
        *(table for key in _SCORES if (table := _scores(trials, key)).rows),
        f"This took {auto['seconds'] / 60:,.1f} of the {auto['minutes']:g} minutes allowed. Each model is an "
        "ordinary run in this one's folder trials/NAME. Give that to `mtl-jax report` for its training and "
        "for what its tasks share.",
    ]
    return Section("Trials", blocks)


def _scores(trials: list[dict[str, Any]], key: str) -> Table:
    scored = [trial for trial in trials if trial[key]]
    tasks = list(dict.fromkeys(task for trial in scored for task in trial[key]))
    rows: list[list[Cell]] = [
        [
            trial["name"],
            *(Number(trial[key].get(task), shade=0.3 * (task in trial["serves"])) for task in tasks),
        ]
        for trial in scored
    ]
    title = f"Each task's {_SCORES[key]} score, shaded for the trial that serves it"
    return Table(title, ["trial", *tasks], rows, f"trials_{key}")
