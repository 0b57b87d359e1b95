"""Copies the compact scores of a study or a run into `results/`: `python -m benchmarks.keep FOLDER`.

They hold no text, no checkpoint, no path and none of the auxiliary data. `compare` resumes from them.
"""

import argparse
import shutil
from pathlib import Path, PurePath
from typing import Any

from mtl_jax.runs.folder import CONFIG, MODEL, RESULTS, Folder
from mtl_jax.runs.logs import METRICS
from mtl_jax.runs.scoring import write_outcomes
from mtl_jax.runs.storage import open_store
from mtl_jax.study.analysis.summary import summarise
from mtl_jax.study.folder import STUDY, SUMMARY, Scores, Study

KEPT = Path(__file__).parents[1] / "results"


def keep(source: Path, target: Path) -> None:
    if (study := Study.find(source)) and not study.finished:
        return
    for results in source.glob(f"*/{RESULTS}"):
        _keep_scores(results.parent, target / results.parent.name)
    if study:
        _copy_without_paths(source, target, STUDY)
        open_store(target).write_json(SUMMARY, summarise(target))
    elif (source / RESULTS).exists():
        _keep_scores(source, target)


def _keep_scores(source: Path, target: Path) -> None:
    if (target / RESULTS).exists() and (target / RESULTS).read_bytes() == (source / RESULTS).read_bytes():
        return  # An archive holds the time of its writing, so each new copy would differ.
    target.mkdir(parents=True, exist_ok=True)
    unwanted = set()
    if (source / CONFIG).exists():  # An older study's linear baseline has none.
        _copy_without_paths(source, target, CONFIG)
        for name in filter(lambda name: (source / name).exists(), (MODEL, METRICS)):
            shutil.copyfile(source / name, target / name)
        # The right answers of word-level tasks are most of a treebank.
        unwanted = {name for name, task in Folder(source).tasks().items() if task.word_level}
    outcomes = Scores(open_store(source)).outcomes
    kept = {split: {n: own[n] for n in own if n not in unwanted} for split, own in outcomes.items()}
    write_outcomes(open_store(target), kept)
    shutil.copyfile(source / RESULTS, target / RESULTS)


def _copy_without_paths(source: Path, target: Path, name: str) -> None:
    """Files are compared by their content, so their names are enough."""

    def shorten(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: shorten(part) for key, part in value.items()}
        return PurePath(value).name if isinstance(value, str) and PurePath(value).is_absolute() else value

    open_store(target).write_json(name, shorten(open_store(source).read_json(name)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="studies, runs, or folders of runs")
    for folder in parser.parse_args().folders:
        keep(folder, KEPT / folder.resolve().name)


if __name__ == "__main__":
    main()
