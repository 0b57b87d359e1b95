"""Tunes and trains the studies behind the results page: `python -m benchmarks.studies NAME`.

Each method chooses its settings on dev with `compare --tune`, and then gets its seeds. A run whose scores are
kept is not trained again, except in a word-level study, which resumes only from its own folder.

A study may also hold each setting as an arm, from `compare --grid`. A method's row is then the best on
dev of its arms with the most seeds.
"""

import argparse
import collections
import dataclasses
import shutil
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.archive import KEPT, unpack, unpacked
from benchmarks.keep import SAMPLES, keep_packed
from mtl_jax.config import load_config
from mtl_jax.configs._shared import SMALL_GLUE_TASKS
from mtl_jax.experiment.resolve import with_defaults
from mtl_jax.study.folder import Run, Study
from mtl_jax.study.spaces import value_of

RATE, LAMBDA = "train.learning_rate", "htan.weight"
STACKS = ("single-stack", "hard", "taan", "htan", "htan-gauss", "htan-spd")


@dataclasses.dataclass(frozen=True)
class Plan:
    """The study of one shipped config."""

    seeds: Mapping[str, int]  # By method.
    tuned: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)  # Beside the config's.
    flags: Sequence[str] = ()
    tasks: Sequence[str] = ()  # Those that its mean is of, if not all.


_UNPACKED = ("--set", "train.packing=false")
_CONSTANT = ("--set", "adversarial.ramp=false")
_WORD_LEVEL = {RATE: (3e-2,), LAMBDA: (0.001, 10.0)}
PLANS = {
    "amazon_small": Plan(
        dict.fromkeys(("single", "shared-private", *"ABCDE", "ABC", "ABCDE"), 3)
        | dict.fromkeys(("A-syntax", "E-printed", "E-rising", "E-fitted", "E-fitted-rising"), 3)
        | dict.fromkeys(("shared-embedding", "shared-layer"), 3)
        | dict.fromkeys((*STACKS, "cross-stitch", "mmoe"), 3),
        {RATE: (3e-3, 3e-2)},
        (*_UNPACKED, *_CONSTANT),
    ),
    "amazon_table2": Plan(
        dict.fromkeys(("single", *"ABCDE", "ABC", "ABCDE"), 1), {RATE: (2.5e-3, 1e-2)}, _CONSTANT
    ),
    "ewt_small": Plan(dict.fromkeys(STACKS, 3), _WORD_LEVEL),
    # With two tasks, Eq. 8 is a constant and the SPDNet has nothing to learn.
    "snips_small": Plan(dict.fromkeys(STACKS[:-1], 3), _WORD_LEVEL),
    "glue_small": Plan(dict.fromkeys(("single", "A", "C", "ABC"), 1), {RATE: (1.5e-3,)}, _UNPACKED),
    "glue_minilm": Plan(dict.fromkeys(("single", "hard"), 1), flags=_UNPACKED),
    "glue_sampled": Plan(
        dict.fromkeys(("single", "hard", "htan-spd", "mt-dnn", "maml", "fomaml", "reptile"), 1),
        tasks=SMALL_GLUE_TASKS,
    ),
    "overfitting_small": Plan({"single": 2}, flags=_UNPACKED),
}


def command(name: str, workdir: str, methods: Sequence[str], seeds: int, grid: Sequence[str]) -> list[str]:
    """The arguments of `mtl-jax`. Each item of `grid` is KEY=VALUES."""
    words = ["compare", name, *PLANS[name].flags, "--workdir", workdir, "--seeds", str(seeds)]
    return [*words, "--methods", ",".join(methods), *(word for item in grid for word in ("--grid", item))]


def trials(study: Study) -> dict[str, dict[str, tuple[int, float]]]:
    """Returns by method and arm its seeds and their mean on dev. An arm's name is its method and settings."""
    by_method: dict[str, dict[str, tuple[int, float]]] = collections.defaultdict(dict)
    for arm, runs in study.finished.items():
        by_method[arm.partition(",")[0]][arm] = len(runs), statistics.mean(map(_dev, runs.values()))
    return dict(by_method)


def _dev(run: Run) -> float:
    return statistics.mean(run.results.scores["dev"][name][run.tasks[name].metric] for name in run.main)


def tuning_flags(name: str) -> list[str]:
    """The flags with which each method tries the config's own value of each tuned key, and the plan's."""
    config = with_defaults(load_config(name))
    spaces = {key: [value_of(config, key), *values] for key, values in PLANS[name].tuned.items()}
    return [f"--tune={key}={','.join(map(str, values))}" for key, values in spaces.items()]


def train(name: str, workdir: Path, methods: Sequence[str], more: Sequence[str]) -> None:
    """Trains and keeps some methods of a study. `more` are further flags of `compare`."""
    plan, kept = PLANS[name], KEPT / name
    before = Study.find(unpacked(name))
    by_grid = before is not None and bool(plan.tuned) and not before.config.study.tune
    if not (workdir.exists() or by_grid or (kept / SAMPLES).exists()):
        unpack(kept, workdir)
    for seeds in sorted({plan.seeds[method] for method in methods}):
        some = [method for method in methods if plan.seeds[method] == seeds]
        words = [*command(name, str(workdir), some, seeds, ()), *tuning_flags(name), "--no-gradients", *more]
        subprocess.run([sys.executable, "-m", "mtl_jax", *words], check=True)
    if by_grid and set(methods) != set(plan.seeds):
        print(f"{kept} has other arms, so it is replaced only once all methods are in {workdir}.")
        return
    if by_grid:
        shutil.rmtree(kept)
    keep_packed(workdir, kept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `mtl-jax compare`.")
    parser.add_argument("name", choices=PLANS)
    parser.add_argument("--methods", type=lambda text: text.split(","), help="only these, in this order")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="the folder that gets the study")
    arguments, more = parser.parse_known_args()
    methods = arguments.methods or [*PLANS[arguments.name].seeds]
    train(arguments.name, arguments.runs / arguments.name, methods, more)


if __name__ == "__main__":
    main()
