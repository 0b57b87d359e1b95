"""Measures the defaults and the peers: `python -m benchmarks.defaults [SET...] --scratch FOLDER`.

It needs the sets under $MTL_JAX_DATA, the encoders in the hub's cache, and `requirements-rivals.txt` in the
environment of `--python`. Each of our runs starts with nothing compiled or encoded. The scores go to
scores/defaults/, for the results page.
"""

import argparse
import dataclasses
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.archive import KEPT
from benchmarks.defaults import peers
from benchmarks.defaults.sets import SETS, DataSet
from mtl_jax.cli.options import add_config_arguments, config_from
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples, concatenate
from mtl_jax.evaluation.outcomes import Outcome, read_outcomes, write_outcomes
from mtl_jax.evaluation.statistics import difference, resample
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.linear.fitting import pools_of
from mtl_jax.runs.storage import open_store
from mtl_jax.system.runtime import cores
from mtl_jax.tasks import Task

SCORES = KEPT / "defaults"  # A file SET.CONTESTANT.json for each run.
OURS = ("train", "auto")


def load_corpus(data_set: DataSet) -> Corpus:
    parser = argparse.ArgumentParser()
    add_config_arguments(parser)
    return Corpus.load(config_from(parser.parse_args(data_set.arguments)))


def run_ours(command: str, data_set: DataSet, folder: Path) -> dict[str, Any]:
    """Runs `train` or `auto` as a command of its own, and returns what is kept besides the scores."""
    limit = ["--minutes", str(data_set.minutes)] if command == "auto" else []
    words = [sys.executable, "-m", "mtl_jax", command, *data_set.arguments, *limit, "--workdir", str(folder)]
    with tempfile.TemporaryDirectory() as cache:
        subprocess.run(words, env=os.environ | {"MTL_JAX_CACHE": cache}, check=True)
    results = json.loads((folder / "results.json").read_text())
    return {key: results[key] for key in ("dev", "auto", "warnings") if key in results}


def run_peer(peer: str, data_set: DataSet, corpus: Corpus, folder: Path, python: str) -> None:
    """Fits the peer to each task that it can learn, and writes its test predictions as a run would.

    Tasks with the same labels are pooled, which suits every peer better than a model for each.
    """
    pools = [pool for pool in pools_of(corpus) if peers.can_learn(peer, *_form(corpus.tasks[pool[0]]))]
    outcomes, end = {}, time.monotonic() + 60 * data_set.minutes
    folder.mkdir(parents=True)
    for number, pool in enumerate(pools):
        task = corpus.tasks[pool[0]]
        splits = {
            split: concatenate([corpus.data[name].splits[split] for name in pool])
            for split in ("train", "dev", "test")
        }
        given = {split: examples.columns for split, examples in splits.items()} | dataclasses.asdict(data_set)
        seconds = (end - time.monotonic()) / (len(pools) - number)
        given |= {"kind": task.kind, "labels": task.labels, "seconds": seconds}
        (folder / "rows.json").write_text(json.dumps(given))
        subprocess.run([python, peers.__file__, peer, "rows.json", "answers.json"], cwd=folder, check=True)
        answers = json.loads((folder / "answers.json").read_text())
        if "dev" in answers:
            task = kind_of(task).tuned(task, splits["dev"], _predictions(task, answers["dev"]))
        remaining = iter(answers["test"])
        for name in pool:
            test: Examples = corpus.data[name].splits["test"]
            outcomes[name] = Outcome.of(
                task, test, _predictions(task, list(itertools.islice(remaining, len(test))))
            )
    if outcomes:
        write_outcomes(open_store(folder), {"test": outcomes})


def _form(task: Task) -> tuple[str, bool]:
    return task.kind, task.pair


def _predictions(task: Task, answers: list[Any]) -> Predictions:
    """Returns a peer's tags, scores or probabilities in the form that our metrics take."""
    if task.word_level:
        return Predictions(kind_of(task).indices(task.labels, answers))
    if not task.labels:
        return Predictions(np.array(answers))
    return kind_of(task).decode(task, {"probabilities": np.array(answers)})


def test_outcomes(folder: Path) -> dict[str, Outcome]:
    return read_outcomes(open_store(folder))["test"] if (folder / "predictions.npz").exists() else {}


def add_leads(name: str, corpus: Corpus, scratch: Path) -> None:
    """Adds to each peer's file its lead over `auto` on each task, with a paired 95% interval."""
    ours = test_outcomes(scratch / "auto")
    for peer in peers.PEERS if ours else ():
        if not (theirs := test_outcomes(scratch / peer)):
            continue
        scorers = {
            side: {task: [outcomes[task].scorer(corpus.tasks[task])] for task in theirs}
            for side, outcomes in (("peer", theirs), ("auto", ours))
        }
        samples = resample(scorers, {task: theirs[task].text_keys for task in theirs})
        leads = {task: difference(samples["peer"][task], samples["auto"][task]) for task in theirs}
        kept = json.loads((SCORES / f"{name}.{peer}.json").read_text())
        _keep(
            name,
            peer,
            kept | {"lead": {task: [lead.value, *lead.interval()] for task, lead in leads.items()}},
        )


def _keep(name: str, contestant: str, entry: dict[str, Any]) -> None:
    SCORES.mkdir(exist_ok=True)
    (SCORES / f"{name}.{contestant}.json").write_text(json.dumps(entry, indent=1) + "\n")


def main() -> None:
    parser, everyone = argparse.ArgumentParser(description=__doc__), [*OURS, *peers.PEERS]
    parser.add_argument("names", nargs="*", default=list(SETS), help=", ".join(SETS))
    parser.add_argument("--only", nargs="+", choices=everyone, default=everyone)
    parser.add_argument("--scratch", type=Path, required=True, help="keeps the runs; those there are skipped")
    parser.add_argument("--python", default=sys.executable, help="the interpreter that has the peers")
    arguments = parser.parse_args()
    for name in arguments.names:
        data_set, corpus, scratch = SETS[name], load_corpus(SETS[name]), arguments.scratch.absolute() / name
        for contestant in arguments.only:
            if (folder := scratch / contestant).exists():
                continue
            began, entry = time.perf_counter(), {}
            if contestant in OURS:
                entry = run_ours(contestant, data_set, folder)
            else:
                run_peer(contestant, data_set, corpus, folder, arguments.python)
            seconds, tasks = round(time.perf_counter() - began), corpus.tasks
            if scores := {
                task: outcome.scores(tasks[task]) for task, outcome in test_outcomes(folder).items()
            }:
                _keep(name, contestant, {"test": scores, "seconds": seconds, "cores": cores()} | entry)
        add_leads(name, corpus, scratch)


if __name__ == "__main__":
    main()
