"""Training, resuming and exporting on synthetic reviews, by the commands that a user types."""

import concurrent.futures
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

Lines = list[tuple[bool | None, str]]
_HALF = 100  # Steps.
_SETTINGS = {
    "tasks.books.dataset": "synthetic/books",
    "tasks.kitchen.dataset": "synthetic/kitchen",
    "model.vectors": "none",
    "model.embedding_size": 24,
    "model.hidden_size": 16,
    "model.blocks": 1,
    "data.max_length": 24,
    "data.buckets": 1,
    "train.eval_every": _HALF,
    "train.learning_rate": 1e-2,
    # With these no step depends on where training ends, so a shorter run is the start of a longer one.
    "train.decay": "none",
    "train.warmup": 0,
    "adversarial.ramp": False,
    "train.perturbation": 0,
}


def check(scratch: Path, on_gpu: bool) -> Iterator[tuple[bool | None, str]]:
    with concurrent.futures.ThreadPoolExecutor(2 if on_gpu else 1) as pool:
        for lines in pool.map(lambda part: part(scratch), (_as_usual, _exactly)):
            yield from lines


def _as_usual(scratch: Path) -> Lines:
    run, settings = scratch / "usual", {"method": "htan-spd"}
    first, second = (_train(run, steps, settings) for steps in (_HALF, 2 * _HALF))
    before, after = first["train"], second["train"]
    accuracy = min(scores["accuracy"] for scores in second["test"].values())
    _command("export", run, "--out", scratch / "export")
    text = ("--task", "books", "--text", "the old plot is not very good")
    here = json.loads(_command("predict", run, *text))["probabilities"]
    there = json.loads(_command("predict", scratch / "export", *text, JAX_PLATFORMS="cpu"))["probabilities"]
    gap = max(abs(here[label] - there[label]) for label in here)
    kept = after["resumed_from"] == _HALF and after["kernels"] == before["kernels"]
    return [
        (accuracy > 0.85, f"htan-spd learns on {after['device']}: a test accuracy of {accuracy:.3f}"),
        (kept, f"It resumes from step {after['resumed_from']} with its kernels: {after['kernels']}"),
        (gap < 0.01, f"Its export predicts the same on a CPU, to within {gap:.1e}"),
    ]


def _exactly(scratch: Path) -> Lines:
    """The two runs have caches of their own, so each compiles for itself."""
    settings, answers = {"method": "BCDE", "train.deterministic": True}, []
    for name, stops in (("whole", [2 * _HALF]), ("halves", [_HALF, 2 * _HALF])):
        for steps in stops:
            _train(scratch / name, steps, settings, MTL_JAX_CACHE=str(scratch / f"cache_{name}"))
        last = json.loads((scratch / name / "metrics.jsonl").read_text().splitlines()[-1])
        with np.load(scratch / name / "predictions.npz") as arrays:
            answers.append((last["gradient_norm"], {key: array.tobytes() for key, array in arrays.items()}))
    return [
        (answers[0] == answers[1], "Under train.deterministic, a resumed BCDE equals a whole one exactly")
    ]


def _train(run: Path, steps: int, settings: dict[str, Any], **environment: str) -> dict[str, Any]:
    keys = _SETTINGS | settings | {"train.max_steps": steps}
    _command(
        "train", "--workdir", run, *(f"--set={key}={value}" for key, value in keys.items()), **environment
    )
    return json.loads((run / "results.json").read_text())


def _command(*words: Any, **environment: str) -> str:
    command = [sys.executable, "-m", "mtl_jax", *map(str, words)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"mtl-jax {words[0]} failed:\n{done.stderr}")
    sys.stderr.writelines(line for line in done.stderr.splitlines(True) if "cuDNN" in line or " ms " in line)
    return done.stdout
