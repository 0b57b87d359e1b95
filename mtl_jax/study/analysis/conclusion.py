"""A summary in plain words: what to use, what sharing hurts, and what is noise."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mtl_jax.study.analysis.statistics import RISK

Entry = Mapping[str, Any]
_FEW_EXAMPLES = 30
_MOST_SPELT_OUT = 3  # Of methods with one verdict. More are listed in one sentence.


def conclude(summary: Entry) -> list[str]:
    """Short paragraphs, the advice first."""
    parts = (_advice, _gains, _harm, _help, _rivals, _linear, _caveats)
    return [paragraph for part in parts if (paragraph := " ".join(part(summary)))]


def compared(summary: Entry) -> dict[str, Entry]:
    """The methods that have a gain over a baseline."""
    methods = summary["methods"].items()
    return {name: entry for name, entry in methods if entry["verdict"] not in ("baseline", None)}


def _advice(summary: Entry) -> Iterator[str]:
    best = summary["recommended"]
    entry = summary["methods"][best]
    opening = f"Use {best}: it has the best mean on dev"
    if len(summary["methods"]) == 1:
        opening = f"Only {best} has scores. Its mean on dev is"
    yield f"{opening} ({entry['dev']:.4f}), and scores {entry['mean']:.4f} on test."
    if entry["verdict"] == "baseline" and compared(summary):
        yield "It trains each task alone."
        if len(summary["tasks"]) > 1:
            yield "Each picks its own best checkpoint, which flatters that dev score a little."


def _gains(summary: Entry) -> Iterator[str]:
    phrases = {
        "better": "{} beats {} on average",
        "worse": "{} is worse than {} on average",
        "noise": "The mean gap between {} and {} is within the noise",
    }
    methods = compared(summary)
    for verdict, phrase in phrases.items():
        own = {name: entry for name, entry in methods.items() if entry["verdict"] == verdict}
        if verdict == "noise" and own and len(methods) > 1:
            yield f"The mean gain over the unshared baseline is within the noise for {_listed(own)}."
        elif len(own) > _MOST_SPELT_OUT:
            gains = (f"{name} ({entry['gain']:+.4f})" for name, entry in own.items())
            yield f"On average {_listed(gains)} are {verdict} than their unshared baselines."
        else:
            for name, entry in own.items():
                yield f"{phrase.format(name, entry['baseline'])} {_figures(entry)}."


def _harm(summary: Entry) -> Iterator[str]:
    losses, doubts = [], []
    for name, entry in compared(summary).items():
        if worse := _tasks_that_are("worse", entry):
            yield f"{name} hurts {worse}."
        for task, own in entry["tasks"].items():
            if own["gain"] < 0:
                losses.append((own, f"{task} under {name}"))
                if own["verdict"] == "noise" and own["p_value"] < RISK:
                    doubts.append(f"{task} under {name} ({own['gain']:+.4f})")
    if compared(summary) and not any(own["verdict"] == "worse" for own, _ in losses):
        yield "No task is shown to be hurt by sharing."
        if losses and not doubts:
            own, which = min(losses, key=lambda loss: loss[0]["gain"])
            yield f"The largest loss is that of {which} {_figures(own)}."
    if doubts:
        yield f"Watch {_listed(doubts)}: such a loss would count if it were the only one tested."


def _help(summary: Entry) -> Iterator[str]:
    best = summary["recommended"]
    if better := _tasks_that_are("better", summary["methods"][best]):
        yield f"{best} helps {better}."


def _tasks_that_are(verdict: str, entry: Entry) -> str:
    tasks = [
        f"{task} ({own['gain']:+.4f})" for task, own in entry["tasks"].items() if own["verdict"] == verdict
    ]
    return _listed(tasks) if tasks else ""


def _rivals(summary: Entry) -> Iterator[str]:
    best, methods = summary["recommended"], summary["methods"]
    over = summary["recommended_over"]
    # A method and its own baseline have been compared already.
    rivals = [
        n for n in methods if n not in (best, methods[best]["baseline"]) and methods[n]["baseline"] != best
    ]
    for verdict, phrase in (("better", "beats"), ("noise", "cannot be told from"), ("worse", "loses to")):
        if names := [name for name in rivals if over[name]["verdict"] == verdict]:
            yield f"On test, {best} {phrase} {_listed(names)}."


def _linear(summary: Entry) -> Iterator[str]:
    best = summary["recommended"]
    phrases = {"better": "beats it", "worse": "loses to it", "noise": "is within the noise of it"}
    for name, entry in summary["linear"].items():
        gap, tasks = summary["recommended_over"][name], entry["tasks"]
        where = "" if len(tasks) == len(summary["tasks"]) else f" on {_listed(tasks)}"
        yield (
            f"The linear model {name} scores {entry['mean']:.4f}{where}, and {best} "
            f"{phrases[gap['verdict']]} {_figures(gap)}."
        )
        if entry["dev"] > sum(summary["methods"][best]["tasks"][task]["dev"] for task in tasks) / len(tasks):
            yield f"On dev, {name} is ahead of {best}{where}: consider a linear model."


def _caveats(summary: Entry) -> Iterator[str]:
    if lone := [name for name, entry in summary["methods"].items() if len(entry["seeds"]) == 1]:
        yield (
            f"With one seed of {_listed(lone)}, the intervals cover test examples only, and not how "
            f"{'its' if len(lone) == 1 else 'their'} scores vary by seed."
        )
    if any(len(entry["seeds"]) == 2 for entry in summary["methods"].values()):
        yield "Two seeds say little of the spread, which widens the intervals. Train three or more."
    if small := [name for name, task in summary["tasks"].items() if task["test_examples"] < _FEW_EXAMPLES]:
        yield f"With fewer than {_FEW_EXAMPLES} test examples of {_listed(small)}, the intervals are rough."
    unfinished = summary["unfinished"]
    for run in unfinished:
        if run["error"]:
            yield f"{run['method']} failed with seed {run['seed']}: {run['error'].rstrip('.')}."
    if waiting := sum(not run["error"] for run in unfinished):
        yield f"The study is not complete: it still lacks {waiting} of its runs."
    if summary["synthetic"]:
        yield "These scores are on synthetic data."


def _figures(entry: Entry) -> str:
    low, high = entry["gain_interval"]
    return f"({entry['gain']:+.4f}, interval {low:+.4f} to {high:+.4f})"


def _listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
