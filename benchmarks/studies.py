"""Tunes and trains the studies behind the results page: `python -m benchmarks.studies NAME`.

Each method tries every value of each tuned key on the first seed, one key after the other. The settings
with the best mean on dev then get the other seeds. A run whose scores are kept is not trained again,
except in a word-level study, which resumes only from its own folder.
"""

import argparse
import collections
import dataclasses
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.archive import KEPT, unpack
from benchmarks.keep import SAMPLES, keep_packed
from mtl_jax.configs._shared import SMALL_GLUE_TASKS
from mtl_jax.study.folder import Run, Study

RATE, LAMBDA = "train.learning_rate", "htan.weight"
STACKS = ("single-stack", "hard", "taan", "htan", "htan-gauss", "htan-spd")
_REGULARISED = ("taan", "htan-gauss", "htan-spd")  # Only these have a λ.


@dataclasses.dataclass(frozen=True)
class Plan:
    """The study of one shipped config."""

    seeds: Mapping[str, int]  # By method.
    tuned: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)  # Beside the config's.
    flags: Sequence[str] = ()
    tasks: Sequence[str] = ()  # Those that its mean is of, if not all.


_UNPACKED = ("--set", "train.packing=false")
_WORD_LEVEL = {RATE: (3e-2,), LAMBDA: (0.001, 10.0)}
PLANS = {
    "amazon_small": Plan(
        dict.fromkeys(("single", "shared-private", *"ABCDE", "E-fitted", "ABC", "ABCDE"), 3)
        | dict.fromkeys(("slh", "A-parse", "ABCDE-jmt"), 1)
        | dict.fromkeys((*STACKS, "cross-stitch", "mmoe"), 3),
        {RATE: (3e-3, 3e-2)},
        _UNPACKED,
    ),
    "amazon_table2": Plan(dict.fromkeys(("single", *"ABCDE", "ABC", "ABCDE"), 1), {RATE: (2.5e-3, 1e-2)}),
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


def trials(study: Study) -> dict[str, dict[str, float]]:
    """By method and arm, the first seed's mean on dev. An arm's name is its method, then its settings."""
    found: dict[str, dict[str, float]] = collections.defaultdict(dict)
    for arm, runs in study.finished.items():
        if 0 in runs:
            found[arm.partition(",")[0]][arm] = _dev(runs[0])
    return dict(found)


def chosen(tried: Mapping[str, float], without: Sequence[str] = ()) -> str:
    """The best of a method's arms, among those that leave the keys `without` as the config has them."""
    return max((arm for arm in tried if not any(key in arm for key in without)), key=tried.__getitem__)


def _dev(run: Run) -> float:
    return statistics.mean(run.results.scores["dev"][name][run.tasks[name].metric] for name in run.main)


def train(name: str, workdir: Path, methods: Sequence[str], more: Sequence[str]) -> None:
    """`more` are further flags of `compare`."""
    plan, kept = PLANS[name], KEPT / name
    if not workdir.exists() and not (kept / SAMPLES).exists():
        unpack(kept, workdir)

    def compare(seeds: Mapping[str, int], grids: Mapping[str, Sequence[str]]) -> None:
        alike = collections.defaultdict(list)
        for method, grid in grids.items():
            alike[seeds[method], tuple(grid)].append(method)
        for (count, grid), own in alike.items():
            words = [*command(name, str(workdir), own, count, grid), "--no-gradients", *more]
            subprocess.run([sys.executable, "-m", "mtl_jax", *words], check=True)
            keep_packed(workdir, kept)

    def best(without: Sequence[str] = ()) -> dict[str, list[str]]:
        study = Study.find(workdir)
        assert study is not None
        found = trials(study)
        return {method: chosen(found[method], without).split(",")[1:] for method in methods}

    first = dict.fromkeys(methods, 1)
    compare(first, dict.fromkeys(methods, ()))
    for place, (key, values) in enumerate(plan.tuned.items()):
        so_far, item = best(without=[*plan.tuned][place:]), f"{key}={','.join(map(str, values))}"
        compare(first, {m: [*so_far[m], item] for m in methods if key != LAMBDA or m in _REGULARISED})
    compare(plan.seeds, {method: grid for method, grid in best().items() if plan.seeds[method] > 1})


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
