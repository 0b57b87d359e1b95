"""Ends `group`: chooses among the groupings on dev, and makes the folder a run that those groups serve."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mtl_jax.data.corpus import Corpus
from mtl_jax.evaluation.scored import Scored
from mtl_jax.evaluation.statistics import Sample
from mtl_jax.grouping.designs import Subset
from mtl_jax.grouping.partitions import Grouping
from mtl_jax.grouping.runs import RUNS, Runs
from mtl_jax.grouping.transfer import Transfer
from mtl_jax.runs.files import RESULTS, TRANSFER
from mtl_jax.runs.folder import Folder
from mtl_jax.study.analysis.conclusion import listed
from mtl_jax.study.analysis.recommendation import smallest_near_the_best
from mtl_jax.study.folder import Run


def conclude(
    folder: Folder, corpus: Corpus, runs: Runs, transfer: Transfer, groupings: Sequence[Grouping]
) -> dict[str, Any]:
    """Writes the files of a finished run and `transfer.json`, and returns the contents of the latter."""
    on_dev = {grouping: _mean_sample(grouping, transfer) for grouping in groupings}
    chosen, best = smallest_near_the_best(on_dev, {grouping: len(grouping) for grouping in groupings})
    plans = {group: plan for grouping in groupings for group in grouping if (plan := runs.serving(group))}
    serving = {group: runs.finished[plan] for group, plan in plans.items()}
    tree = transfer.to_json() | {"groups": list(map(list, chosen))}
    tree["groupings"] = [
        {"groups": list(map(list, grouping)), "dev": sample.mean, "test": _on_test(grouping, serving)}
        for grouping, sample in on_dev.items()
    ]
    tree["reasons"] = [*_choice(chosen, best), *_findings(tree)]
    tree |= {"runs": len(runs.finished), "seconds": runs.spent}

    scored, group_of = Scored(), {task: group for group in chosen for task in group}
    parts = {group: Scored.read(serving[group].store, serving[group].tasks) for group in chosen}
    for task in transfer.tasks:
        scored.copy_task(task, parts[group_of[task]])
    trained = [part.results.train for part in parts.values()]
    scored.results.train = trained[0] | {
        **{
            key: sum(entry[key] for entry in trained)
            for key in ("steps", "parameters", "embedding_parameters")
        },
        "best_step": {task: step for entry in trained for task, step in entry["best_step"].items()},
        "seconds": runs.spent,
    }
    scored.results.group = {key: tree[key] for key in ("groups", "reasons")}
    folder.store.delete(RESULTS)
    places = {task: f"{RUNS}/{plans[group_of[task]].folder}" for task in transfer.tasks}
    folder.write_parts(scored.tasks, places, corpus.fingerprints)
    folder.store.write_json(TRANSFER, tree)
    scored.write(folder.store)
    return tree


def _mean_sample(grouping: Grouping, transfer: Transfer) -> Sample:
    """Returns a grouping's mean on dev, over as many seeds as all its groups have. The latest count."""
    samples = [sample for group in grouping for sample in transfer.samples[group].values()]
    seeds = min(len(sample.scores) for sample in samples)
    return Sample.mean_of(
        [Sample(each.scores[-seeds:], each.shifts[-seeds:], each.examples) for each in samples]
    )


def _on_test(grouping: Grouping, serving: Mapping[Subset, Run]) -> float:
    runs = {task: serving[group] for group in grouping for task in group}
    return statistics.mean(
        run.results.scores["test"][task][run.tasks[task].metric] for task, run in runs.items()
    )


def _choice(chosen: Grouping, best: Grouping) -> Iterator[str]:
    if len(chosen) == 1:
        yield "Train all tasks together."
    elif all(len(group) == 1 for group in chosen):
        yield "Train each task alone."
    else:
        yield f"Train {len(chosen)} models: {'; '.join(map(listed, chosen))}."
    if chosen == best:
        yield "That has the best mean on dev."
    else:
        yield f"That is within the noise of the best grouping on dev, which needs {len(best)} models."


def _findings(tree: Mapping[str, Any]) -> Iterator[str]:
    tasks, verdicts = list(tree["verdict"]), tree["verdict"]
    for verdict, verb in (("better", "helps"), ("worse", "hurts")):
        for source in tasks:
            targets = [task for task in tasks if verdicts[task].get(source) == verdict]
            if gains := [f"{task} ({tree['gain'][task][source]:+.4f})" for task in targets]:
                yield f"{source} {verb} {listed(gains)}."
    given = [verdict for by_source in verdicts.values() for verdict in by_source.values()]
    if given and not {"better", "worse"} & set(given):
        yield "No single task is shown to help or to hurt another."
    if len(given) < len(tasks) * (len(tasks) - 1) or "unconfirmed" in given:
        yield "Not every pair is measured and confirmed. The same command with more --minutes goes on."
