"""Prints what six label columns cost against one: `python -m benchmarks.joint_rows [METHOD ...]`.

Needs GoEmotions and MiniLM.
"""

import argparse
import csv
import random
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

from benchmarks.contest import processor
from benchmarks.ours import Training
from mtl_jax.config import Config, load_config
from mtl_jax.data.loading import load_tasks
from mtl_jax.experiment.gradient_fitter import predict_dev, score_dev
from mtl_jax.methods import DEFAULT
from mtl_jax.system import runtime

EMOTIONS = ("admiration", "amusement", "annoyance", "approval", "curiosity", "gratitude")
ROWS = 2000  # Of which a tenth become dev, and a tenth test.


def write_columns(path: Path, gaps: float = 0) -> Path:
    """Comments, with a column of yes or no for each emotion. The share `gaps` of the cells is empty."""
    data = load_tasks(load_config(None, {"tasks.emotions.dataset": "goemotions"}))["emotions"]
    train, draw = data.splits["train"], random.Random(0)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["text", *EMOTIONS])
        for text, labels in zip(train.texts[:ROWS], train.labels or (), strict=False):
            cells = ("yes" if emotion in labels else "no" for emotion in EMOTIONS)
            writer.writerow([text, *("" if draw.random() < gaps else cell for cell in cells)])
    return path


def columns_config(path: Path, columns: int, method: str) -> Config:
    """All else is as `train --task` has it."""
    task = {"tasks.is.path": str(path), "tasks.is.text": "text", "tasks.is.label": EMOTIONS[:columns]}
    return load_config(None, task | {"method": method})


class Epoch(Training):
    """A round is all of an epoch's steps, and then the scores on dev."""

    def round(self) -> float:
        for step in range(self.loader.schedule.steps_per_epoch):
            inputs = self.loader[step]
            if not self.steps.ready_for(inputs):
                self.steps.compile(self.state, [inputs])
            self.state, _ = self.steps(self.state, inputs)
        jax.block_until_ready(self.state)
        score_dev(self.setup, predict_dev(self.setup, self.stage, self.state.params, self.devices), 0)
        return 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=["hard", "mmoe", "htan", "shared-private"])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    runtime.configure()
    print(f"{processor()}; computing on {jax.devices()[0].device_kind}\n")
    print("| Method | Columns | Seconds | Against one column | CPU seconds | Against one column |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        whole, gaps = write_columns(Path(scratch, "whole.csv")), write_columns(Path(scratch, "gaps.csv"), 0.3)
        for method in arguments.methods:
            configs = {"1": columns_config(whole, 1, method), "6": columns_config(whole, 6, method)}
            if method == DEFAULT:
                configs["6, with 30% gaps"] = columns_config(gaps, 6, method)
            seconds = in_turns({name: Epoch(config) for name, config in configs.items()}, arguments.rounds)
            for name, own in seconds.items():
                cells = map(_cells, own.T, (own / seconds["1"]).T)
                print(f"| `{method}` | {name} | {' | '.join(cells)} |", flush=True)


def _cells(times: np.ndarray, ratios: np.ndarray) -> str:
    return f"{np.median(times):.1f} | {np.median(ratios):.2f}x ({ratios.min():.2f} to {ratios.max():.2f})"


def in_turns(epochs: dict[str, Epoch], rounds: int) -> dict[str, np.ndarray]:
    """[rounds, 2]: the seconds on the clock and on the CPU, after a round that compiles."""
    seconds: dict[str, list[tuple[float, float]]] = {name: [] for name in epochs}
    for _ in range(1 + rounds):
        for name, epoch in epochs.items():
            clock, cpu = time.perf_counter(), time.process_time()
            epoch.round()
            seconds[name].append((time.perf_counter() - clock, time.process_time() - cpu))
    return {name: np.array(own[1:]) for name, own in seconds.items()}


if __name__ == "__main__":
    main()
