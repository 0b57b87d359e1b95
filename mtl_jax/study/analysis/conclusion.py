"""A summary in plain words: what to use, what did not learn, what sharing hurts, and what is noise."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mtl_jax.evaluation.statistics import RISK
from mtl_jax.methods import METHODS

Entry = Mapping[str, Any]
_FEW_EXAMPLES = 30
_MOST_SPELT_OUT = 3  # Of methods with one verdict. More are listed in one sentence.


def conclude(summary: Entry) -> list[str]:
    """Returns a study's conclusion as short paragraphs, the advice first."""
    parts = (_savings, _gains, _harm, _help, _rivals, _linear, _tuning, _caveats)
    rest = [paragraph for part in parts if (paragraph := " ".join(part(summary)))]
    return [" ".join(_advice(summary)), *alarms(summary), *rest]


def alarms(summary: Entry) -> list[str]:
    """Returns the paragraphs that warn of scores which show nothing. Tasks with the same warning share it."""
    tasks: dict[str, list[str]] = {}
    for warning in summary.get("diagnostics", ()):
        tasks.setdefault(warning["message"], []).append(warning["task"])
    return [*_void(summary), *(f"{listed(names)}: {message}" for message, names in tasks.items())]


def compared(summary: Entry) -> dict[str, Entry]:
    """Returns the entries of the methods that have been compared with a baseline."""
    methods = summary["methods"].items()
    return {name: entry for name, entry in methods if entry["verdict"] not in ("baseline", None)}


def _unlearnt(entry: Entry) -> list[str]:
    return [task for task, result in entry["tasks"].items() if not result.get("learnt", True)]


def _advice(summary: Entry) -> Iterator[str]:
    network, everyone = summary["recommended"], summary["methods"] | summary["linear"]
    best = summary.get("best", network)
    entry, unlearnt = everyone[best], _unlearnt(everyone[best])
    scores = "({dev:.4f}), and scores {mean:.4f} on test.".format_map
    if len(unlearnt) == len(summary["tasks"]):
        yield f"{best} has the best mean on dev {scores(entry)}"
        yield "But it is no better than always giving the commonest answer, so do not use it."
        return
    if len(everyone) == 1:
        yield f"Only {best} has scores. Its mean on dev is {scores(entry)}"
    elif best == network != summary["leader"]:
        yield f"Use {best}: it is smaller than {summary['leader']}, and within the noise of it"
        yield f"on dev {scores(entry)}"
    else:
        yield f"Use {best}: it has the best mean on dev {scores(entry)}"
    if unlearnt:
        yield f"On {listed(unlearnt)} it is no better than always giving the commonest answer."
    if best != network:
        method = best.partition(",")[0]  # A fit to a sample has its number of rows in its name.
        features = "a frozen sentence encoder" if METHODS.create(method, {}).uses_encoder else "TF-IDF"
        yield f"It is a linear model on {features}."
        if entry["servable"]:
            yield f"`mtl-jax predict` takes the study's folder {entry['folder']}."
        else:
            yield f"The study has only its scores, so train it with `mtl-jax train --set method={method}`."
        yield f"Of the networks, {network} is the choice on dev {scores(everyone[network])}"
    elif entry["verdict"] == "baseline" and compared(summary):
        yield "It trains each task alone."


def _savings(summary: Entry) -> Iterator[str]:
    for name, points in summary["curves"].items():
        for point in points:
            entry = summary["methods"].get(point["entry"], {})
            if entry.get("verdict") != "better":
                continue
            start = f"With {point['rows']:,} rows a task, {name} scores"
            if point["rows_alone"]:
                yield f"{start} what training alone does with about {point['rows_alone']:,}."
            else:
                yield f"{start} more than training alone does with {points[-1]['rows']:,}."


def _tuning(summary: Entry) -> Iterator[str]:
    for name, tuned in summary.get("tuning", {}).items():
        chosen = ", ".join(f"{key}={value}" for key, value in tuned["chosen"].items())
        if tuned["trials"] > 1:
            yield f"Of {tuned['trials']} trials on dev, {name} took {chosen}."
        else:
            yield f"{name} had a single trial, with {chosen}."
        for key, edge in tuned["edges"].items():
            yield f"Its {key} is at the {edge} edge of what was tried, so a wider range may do better."


def _void(summary: Entry) -> Iterator[str]:
    for baseline in dict.fromkeys(entry["baseline"] for entry in compared(summary).values()):
        if tasks := _unlearnt(summary["methods"][baseline]):
            where = " there" if len(tasks) < len(summary["tasks"]) else ""
            yield (
                f"The baseline {baseline} did not learn {listed(tasks)}, so the comparison with it shows "
                f"nothing about sharing{where}."
            )


def _gains(summary: Entry) -> Iterator[str]:
    phrases = {
        "better": "{} beats {} on average",
        "worse": "{} is worse than {} on average",
        "unconfirmed": "With one seed, the mean gap between {} and {} is unconfirmed",
        "noise": "The mean gap between {} and {} is within the noise",
    }
    # A mean that includes a task which the baseline did not learn would credit sharing with that.
    methods = {
        name: {**entry, **entry.get("where_learnt", {})}
        for name, entry in compared(summary).items()
        if entry["verdict"] != "void" or "where_learnt" in entry
    }
    if any("where_learnt" in entry for entry in methods.values()):
        yield "These means leave out the tasks that a baseline did not learn."
    for verdict, phrase in phrases.items():
        matching = {name: entry for name, entry in methods.items() if entry["verdict"] == verdict}
        if verdict == "noise" and matching and len(methods) > 1:
            yield f"The mean gain over the unshared baseline is within the noise for {listed(matching)}."
        elif len(matching) > _MOST_SPELT_OUT:
            gains = (f"{name} ({entry['gain']:+.4f})" for name, entry in matching.items())
            if verdict == "unconfirmed":
                yield f"With one seed, the mean gains of {listed(gains)} are unconfirmed."
            else:
                yield f"On average {listed(gains)} are {verdict} than their unshared baselines."
        else:
            for name, entry in matching.items():
                yield f"{phrase.format(name, entry['baseline'])} {_figures(entry)}."


def _harm(summary: Entry) -> Iterator[str]:
    losses, doubts = [], []
    for name, entry in compared(summary).items():
        if worse := _tasks_that_are("worse", entry):
            yield f"{name} hurts {worse}."
        for task, result in entry["tasks"].items():
            if result["gain"] < 0 and result["verdict"] != "void":
                losses.append((result, f"{task} under {name}"))
                if result["verdict"] != "worse" and result["p_value"] < RISK:
                    doubts.append(f"{task} under {name} ({result['gain']:+.4f})")
    verdicts = {
        result["verdict"] for entry in compared(summary).values() for result in entry["tasks"].values()
    }
    if verdicts - {"void"} and "worse" not in verdicts:
        yield "No task is shown to be hurt by sharing."
        if losses and not doubts:
            result, which = min(losses, key=lambda loss: loss[0]["gain"])
            yield f"The largest loss is that of {which} {_figures(result)}."
    if doubts:
        yield f"Watch {listed(doubts)}: such a loss is not confirmed, but it stands out."


def _help(summary: Entry) -> Iterator[str]:
    best = summary["recommended"]
    if better := _tasks_that_are("better", summary["methods"][best]):
        yield f"{best} helps {better}."


def _tasks_that_are(verdict: str, entry: Entry) -> str:
    tasks = [
        f"{task} ({result['gain']:+.4f})"
        for task, result in entry["tasks"].items()
        if result["verdict"] == verdict
    ]
    return listed(tasks) if tasks else ""


def _rivals(summary: Entry) -> Iterator[str]:
    best, methods = summary["recommended"], summary["methods"]
    over = summary["recommended_over"]
    # A method and its own baseline have been compared already.
    rivals = [
        name
        for name in methods
        if name in over and name != methods[best]["baseline"] and methods[name]["baseline"] != best
    ]
    phrases = {"better": "beats", "noise": "cannot be told from", "worse": "loses to"}
    for verdict, phrase in (phrases | {"unconfirmed": "needs more seeds to be told from"}).items():
        if names := [name for name in rivals if over[name]["verdict"] == verdict]:
            yield f"On test, {best} {phrase} {listed(names)}."


def _linear(summary: Entry) -> Iterator[str]:
    best = summary["recommended"]
    phrases = {"better": "beats it", "worse": "loses to it", "noise": "is within the noise of it"}
    phrases["unconfirmed"] = "differs from it by a gap that one seed cannot confirm"
    for name, entry in summary["linear"].items():
        if name not in summary["recommended_over"]:  # It has fewer rows.
            continue
        gap, tasks = summary["recommended_over"][name], entry["tasks"]
        where = "" if len(tasks) == len(summary["tasks"]) else f" on {listed(tasks)}"
        yield (
            f"The linear model {name} scores {entry['mean']:.4f}{where}, and {best} "
            f"{phrases[gap['verdict']]} {_figures(gap)}."
        )
        rival = sum(summary["methods"][best]["tasks"][task]["dev"] for task in tasks) / len(tasks)
        if entry["dev"] > rival and name != summary.get("best") and len(_unlearnt(entry)) < len(tasks):
            yield f"On dev, {name} is ahead of {best}{where}: consider a linear model."


def _caveats(summary: Entry) -> Iterator[str]:
    if lone := [name for name, entry in summary["methods"].items() if len(entry["seeds"]) == 1]:
        yield (
            f"With one seed of {listed(lone)}, the intervals cover test examples only, and not how "
            f"{'its' if len(lone) == 1 else 'their'} scores vary by seed. So no gap is confirmed."
        )
    if any(len(entry["seeds"]) == 2 for entry in summary["methods"].values()):
        yield "Two seeds say little of the spread, which widens the intervals. Train three or more."
    if small := [name for name, task in summary["tasks"].items() if task["test_examples"] < _FEW_EXAMPLES]:
        yield f"With fewer than {_FEW_EXAMPLES} test examples of {listed(small)}, the intervals are rough."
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


def listed(names: Iterable[str]) -> str:
    """Returns the names as `a, b and c`."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
