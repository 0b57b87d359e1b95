"""Time and peak memory of training on a large file of sentence pairs, first cold and then from the cache.

    python -m benchmarks.loading --rows 100000 1000000

Each is a process that reads, tokenises, takes 50 steps of the default model and scores it. The memory is the
process's own, without the pages of mapped files, which the system takes back when it needs them. Linux only.
"""

import argparse
import csv
import json
import os
import resource
import subprocess
import sys
import tempfile
import threading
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
    started, peak = time.perf_counter(), 0

    def watch() -> None:
        nonlocal peak
        while True:
            resident, of_files = map(int, Path("/proc/self/statm").read_text().split()[1:3])
            peak = max(peak, (resident - of_files) * resource.getpagesize())
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    import mtl_jax

    mtl_jax.configure()
    settings = {"tasks.pairs.path": path, "model.vectors": vectors, "train.max_steps": 50}
    with tempfile.TemporaryDirectory() as folder:
        mtl_jax.train(mtl_jax.load_config(None, settings), folder)
    return {
        "seconds": time.perf_counter() - started,
        "gigabytes": peak / 1e9,
        "with_files": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the loading of a large file of sentence pairs.")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--format", choices=["csv", "tsv"], default="csv")
    parser.add_argument("--vectors", default="auto", help="model.vectors, which decides the tokenizer")
    parser.add_argument("--once", action="store_true", help="leave out the run from the cache")
    parser.add_argument("--load", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.load:
        print(json.dumps(load(arguments.load, arguments.vectors)))
        return
    print("| Rows | File | Load | Seconds | Peak GB | With mapped files |\n|---|---|---|---|---|---|")
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"pairs.{arguments.format}"
            write_pairs(path, rows)
            for attempt in ("first", "cached")[: 2 - arguments.once]:
                command = [sys.executable, __file__, "--load", str(path), "--vectors", arguments.vectors]
                found = json.loads(
                    subprocess.check_output(command, env=os.environ | {"MTL_JAX_CACHE": folder})
                )
                figures = "{seconds:.0f} | {gigabytes:.2f} | {with_files:.2f}".format(**found)
                print(
                    f"| {rows:,} | {path.stat().st_size / 1e6:.0f} MB | {attempt} | {figures} |", flush=True
                )


if __name__ == "__main__":
    main()
