"""Measures exports beside their runs on one core: `python -m benchmarks.shipping --scratch FOLDER`.

Both models learn two of the UCI files, which must be under $MTL_JAX_DATA, and answer the third's sentences.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.contest import contest, processor
from benchmarks.defaults.sets import SETS, SMALL
from benchmarks.shipping.load import under_load

_MODULE = "benchmarks.shipping.contenders"
_MODELS = {"MiniLM": [f"--set=model.pretrained={SMALL}", "--set=train.max_steps=200"], "BiLSTM": []}


def _python(*words: Any) -> None:
    subprocess.run([sys.executable, *map(str, words)], check=True, stdout=sys.stderr)


def prepare(scratch: Path) -> dict[str, tuple[str, Path]]:
    """Trains and exports what `scratch` lacks. Returns each contender's class and folder."""
    amazon, imdb, yelp = SETS["uci"].arguments[1::2]
    rows = Path(imdb.partition("=")[2]).read_text().split("\n")[:-1]
    (scratch / "texts.txt").write_text("\n".join(" ".join(row.split()[:-1]) for row in rows))
    contenders = {}
    for name, settings in _MODELS.items():
        if not ((run := scratch / name) / "results.json").exists():
            _python("-m", "mtl_jax", "train", "--task", amazon, "--task", yelp, *settings, "--workdir", run)
        contenders[f"{name}, the run"] = "Run", run
        for form, flags in (("float32", []), ("int8", ["--int8"])):
            if not (export := scratch / f"{name}-{form}").exists():
                _python("-m", "mtl_jax", "export", run, "--format", "onnx", *flags, "--out", export)
            contenders[f"{name}, ONNX in {form}"] = "Export", export
    if not ((theirs := scratch / "transformers") / "tokenizer.json").exists():
        _python("-c", f"from {_MODULE} import *; write_transformers_graph({SMALL!r}, Path({str(theirs)!r}))")
    return contenders | {"MiniLM, Transformers' graph in int8": ("Transformers", theirs)}


def seconds_to_first_answer(kind: str, folder: Path, texts: Path) -> float:
    """Returns the median of three new processes, with any compiled steps in their cache."""
    program = f"from {_MODULE} import *; {kind}(*map(Path, sys.argv[1:]), True).check()"
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        _python("-c", program, folder, texts)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scratch", type=Path, required=True, help="keeps the runs and exports")
    parser.add_argument("--rounds", type=int, default=5, help="0 only prepares")
    parser.add_argument("--seconds", type=float, default=60, help="for which the server is under load")
    arguments = parser.parse_args()
    arguments.scratch.mkdir(exist_ok=True)
    contenders, texts, cores = (
        prepare(arguments.scratch),
        arguments.scratch / "texts.txt",
        os.sched_getaffinity(0),
    )
    if not arguments.rounds:
        return
    os.sched_setaffinity(0, [min(cores)])
    print(f"{processor()}\n\n| Model | First answer | One text | A file | Memory |\n|---|---|---|---|---|")
    single, whole = (
        contest(
            {
                name: (f"{_MODULE}:{kind}", (folder, texts, one))
                for name, (kind, folder) in contenders.items()
            },
            arguments.rounds,
        )
        for one in (True, False)
    )
    for name, (kind, folder) in contenders.items():
        cells = f"{seconds_to_first_answer(kind, folder, texts):.1f} s | {1000 / single[name].rate:.2f} ms"
        print(
            f"| {name} | {cells} | {whole[name].rate:,.0f} texts/s | {whole[name].peak_bytes / 1e6:,.0f} MB |"
        )
    os.sched_setaffinity(0, cores)
    print()
    print(under_load(arguments.scratch / "MiniLM-int8", texts.read_text().splitlines(), arguments.seconds))


if __name__ == "__main__":
    main()
