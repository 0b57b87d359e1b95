"""Time and peak memory of loading a large file of sentence pairs, first cold and then from the cache.

    python -m benchmarks.loading --rows 100000 1000000

Each load runs in a process of its own, from the imports through tokenising to the first batch.
"""

import argparse
import csv
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def write_pairs(path: Path, rows: int) -> None:
    """Made-up pairs of 8 to 24 words each, with Zipf's frequencies, and a comma in about a third of texts."""
    import numpy as np

    random = np.random.default_rng(0)
    words = np.array([f"w{number:x}" + "," * (number % 40 == 39) for number in range(50_000)], object)
    weights = 1 / np.arange(1, len(words) + 1)
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",")
        writer.writerow(["id", "sentence1", "sentence2", "label"])
        for start in range(0, rows, 10_000):
            count = min(10_000, rows - start)
            drawn = random.choice(words, (2 * count, 24), p=weights / weights.sum()).tolist()
            lengths = random.integers(8, 25, 2 * count).tolist()
            texts = [" ".join(row[:length]) for row, length in zip(drawn, lengths, strict=True)]
            labels = random.choice(["entailment", "neutral", "contradiction"], count)
            writer.writerows(zip(range(start, start + count), texts[::2], texts[1::2], labels, strict=True))


def load(path: str, vectors: str) -> dict[str, float]:
    started = time.perf_counter()
    from mtl_jax.config import load_config
    from mtl_jax.data.corpus import Corpus
    from mtl_jax.experiment.resolve import with_defaults
    from mtl_jax.experiment.setup import Setup

    config = with_defaults(load_config(None, {"tasks.pairs.path": path, "model.vectors": vectors}))
    corpus = Corpus.load(config)
    Setup.fresh(config, corpus).data_loaders(1)[0][0]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "rows": sum(map(len, corpus.data["pairs"].splits.values())),
        "seconds": time.perf_counter() - started,
        "cpu_seconds": time.process_time(),
        "gigabytes": peak / 1e9,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the loading of a large file of sentence pairs.")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--format", choices=["csv", "tsv"], default="csv")
    parser.add_argument("--vectors", default="auto", help="model.vectors, which decides the tokenizer")
    parser.add_argument("--load", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.load:
        print(json.dumps(load(arguments.load, arguments.vectors)))
        return
    print("| Rows | File | Load | Seconds | CPU seconds | Peak GB |\n|---|---|---|---|---|---|")
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"pairs.{arguments.format}"
            write_pairs(path, rows)
            for attempt in ("first", "cached"):
                command = [sys.executable, __file__, "--load", str(path), "--vectors", arguments.vectors]
                found = json.loads(
                    subprocess.check_output(command, env=os.environ | {"MTL_JAX_CACHE": folder})
                )
                figures = "{seconds:.1f} | {cpu_seconds:.1f} | {gigabytes:.2f}".format(**found)
                print(f"| {found['rows']:,} | {path.stat().st_size / 1e6:.0f} MB | {attempt} | {figures} |")


if __name__ == "__main__":
    main()
