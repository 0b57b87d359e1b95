"""Adds the compact scores of a study or of runs to `benchmarks/scores/`: `python -m benchmarks.keep FOLDER`.

They hold no text, no checkpoint, no path and no word's tag. `compare` resumes from them, unless a main task
labels words: of such a study, the resampled scores are kept in place of the predictions.
"""

import argparse
import io
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from benchmarks.archive import KEPT, pack, unpack
from mtl_jax.evaluation.outcomes import write_outcomes
from mtl_jax.evaluation.statistics import Sample
from mtl_jax.runs.files import STUDY
from mtl_jax.runs.folder import CONFIG, MODEL, RESULTS, Folder
from mtl_jax.runs.logs import METRICS
from mtl_jax.runs.storage import open_store
from mtl_jax.study.analysis.summary import samples_of, summarise
from mtl_jax.study.folder import SUMMARY, Scores, Study
from mtl_jax.study.trials import TUNING

SAMPLES = "samples.npz"


def keep_packed(source: Path, kept: Path) -> None:
    """Adds the compact scores in `source` to those that are packed in `kept`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        unpack(kept, folder)
        keep(source, folder)
        if any(folder.iterdir()):
            pack(folder, kept)


def keep(source: Path, target: Path) -> None:
    """Copies the compact scores of a study, a run or a folder of runs into the folder `target`."""
    if (study := Study.find(source)) and not study.finished:
        return
    for results in source.glob(f"*/{RESULTS}"):
        _keep_scores(results.parent, target / results.parent.name)
    if study:
        _copy_without_paths(source, target, STUDY)
        for log in source.glob(f"{TUNING}/*.json"):
            _copy_without_paths(log.parent, target / TUNING, log.name)
        run = next(run for own in study.finished.values() for run in own.values())
        word_level = any(run.tasks[name].word_level for name in run.main)
        open_store(target).write_json(SUMMARY, summarise(source if word_level else target))
        if word_level:
            _keep_samples(_mean_samples(study), target / SAMPLES)
    elif (source / RESULTS).exists():
        _keep_scores(source, target)


def kept_samples(study: Study, tasks: Sequence[str] = ()) -> dict[str, Sample]:
    """Each arm's mean over `tasks`, in a study that `keep` wrote. By default, and at word level, over all."""
    if not study.store.exists(SAMPLES):
        return _mean_samples(study, tasks)
    with np.load(io.BytesIO(study.store.read(SAMPLES))) as kept:
        return {
            arm: Sample(kept[f"{arm}/scores"], kept[f"{arm}/shifts"].astype(float), int(kept["examples"]))
            for arm in study.finished
        }


def _mean_samples(study: Study, tasks: Sequence[str] = ()) -> dict[str, Sample]:
    return {
        arm: Sample.mean_of([own[task] for task in tasks or own])
        for arm, own in samples_of(study).items()
        if arm in study.finished
    }


def _keep_samples(samples: dict[str, Sample], path: Path) -> None:
    arrays: dict[str, Any] = {"examples": next(iter(samples.values())).examples}
    for arm, own in samples.items():
        arrays |= {f"{arm}/scores": own.scores, f"{arm}/shifts": own.shifts.astype(np.float16)}
    np.savez_compressed(path, **arrays)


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
        keep_packed(folder, KEPT / folder.resolve().name)


if __name__ == "__main__":
    main()
