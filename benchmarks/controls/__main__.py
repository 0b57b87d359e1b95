"""Trains controlled studies, and stores their figures in `benchmarks/scores/controls/`.

MTL_JAX_DATA=... python -m benchmarks.controls [NAME]... --scratch FOLDER
"""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

import mtl_jax
from benchmarks.archive import KEPT, unpack
from benchmarks.controls import grouping, probes
from benchmarks.controls.plans import PLANS, TUNED, Plan
from benchmarks.keep import keep_packed
from mtl_jax.evaluation.statistics import Sample, difference
from mtl_jax.study import compare
from mtl_jax.study.analysis.summary import samples_of
from mtl_jax.study.folder import Study

SEEDS = 3
_GROUPING = {"group-planted": grouping.planted, "group-real": grouping.real}


def measure(name: str, plan: Plan, folder: Path) -> dict[str, Any]:
    """Trains what the study lacks, and returns each arm's scores, the contrasts, and any probes."""
    workdir, config = folder / "study", plan.config(folder / "data")
    if plan.extends and not workdir.exists():
        unpack(KEPT / plan.extends, workdir)
    summary = compare(
        config, workdir, plan.methods, SEEDS, rows=plan.rows, gradients=False, baselines=plan.baselines
    )
    if plan.extends:
        keep_packed(workdir, KEPT / plan.extends)
    study = Study.find(workdir)
    if study is None or summary["unfinished"]:
        raise SystemExit(f"{workdir} lacks some runs.")
    entries, tasks = summary["methods"] | summary["linear"], plan.tasks or list(summary["tasks"])
    samples = {
        arm: Sample.mean_of([by_task[task] for task in tasks])
        for arm, by_task in samples_of(study).items()
        if by_task.keys() >= {*tasks}
    }
    names = {arm: arm for arm in samples}
    if weights := [arm for arm in samples if arm.startswith("weight=")]:
        names[TUNED] = max(["hard", *weights], key=lambda arm: entries[arm]["dev"])
    shown = {*plan.methods, *summary["linear"], *(arm for pair in plan.contrasts for arm in pair)}
    figures: dict[str, Any] = {
        "arms": {},
        "contrasts": [],
        "tuned": names.get(TUNED),
        "curves": summary["curves"],
    }
    for arm in (arm for arm in samples if arm in shown or not plan.extends):
        kept = {
            key: entries[arm][key]
            for key in ("dev", "parameters", "seconds", "auxiliary")
            if key in entries[arm]
        }
        figures["arms"][arm] = {
            "scores": samples[arm].scores.tolist(),
            "linear": arm in summary["linear"],
        } | kept
    for first, second in plan.contrasts:
        gap, count = difference(samples[names[first]], samples[names[second]]), len(plan.contrasts)
        judged = {"gain": gap.value, "interval": gap.interval(count), "verdict": gap.verdict(count)}
        figures["contrasts"].append({"first": first, "second": second} | judged)
    if name == "mechanisms":
        figures["probes"] = probes.domain_probes(
            study, [m for m in plan.methods if m[0] == "E" or m == "shared-layer"]
        )
    if "htan" in plan.methods and not weights:
        figures["averaged"] = probes.averaged_activations(study, "htan")
    return figures


def main() -> None:
    every = [*PLANS, *_GROUPING]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(every))
    parser.add_argument("--scratch", type=Path, required=True)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("mtl_jax.study").setLevel(logging.INFO)
    mtl_jax.configure()
    for name in arguments.names or every:
        folder = arguments.scratch / name
        figures = _GROUPING[name](folder) if name in _GROUPING else measure(name, PLANS[name], folder)
        rounded = json.loads(json.dumps(figures), parse_float=lambda text: round(float(text), 5))
        (KEPT / "controls").mkdir(exist_ok=True)
        (KEPT / "controls" / f"{name}.json").write_text(json.dumps(rounded, indent=1) + "\n")


if __name__ == "__main__":
    main()
