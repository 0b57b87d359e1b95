"""`auto` on public data, beside single methods: `python -m benchmarks.auto [NAME...]`.

It needs the sets under $MTL_JAX_DATA and the encoders in the hub's cache, and the machine to itself. Each set
starts with nothing compiled or encoded. The scores go to scores/auto.json, for the results page.
"""

import argparse
import collections
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.archive import KEPT
from mtl_jax.system.runtime import cores

SCORES = KEPT / "auto.json"  # By set and method.
_UCI = {"amazon": "amazon_cells", "imdb": "imdb", "yelp": "yelp"}
# By name: the minutes that `auto` gets, and its tasks under $MTL_JAX_DATA.
SETS: dict[str, tuple[float, dict[str, str]]] = {
    "clinc": (5, {"intent": "TEN_SHOT"}),
    "sib-english": (4, {"topic": "sib200/eng_Latn"}),
    "sib-german": (3, {"topic": "sib200/deu_Latn"}),
    "sib-arabic": (3, {"topic": "sib200/arb_Arab"}),
    "uci": (6, {name: f"uci_sentiment_sentences/{file}_labelled.txt" for name, file in _UCI.items()}),
    "sick": (8, {"sick": "sick"}),
    "snips": (10, {"snips": "snips"}),
    "amazon": (30, {}),
}
RIVALS = {"train": [], "frozen": ["--set", "method=frozen"], "tfidf": ["--set", "method=tfidf"]}


def write_ten_shot(data: Path, folder: Path) -> Path:
    """CLINC150 with each intent's first ten training rows, and its whole dev and test splits."""
    rows, seen = json.loads((data / "clinc150" / "data_full.json").read_text()), collections.Counter[str]()
    few = []
    for text, label in rows["train"]:
        seen[label] += 1
        few += [(text, label)] * (seen[label] <= 10)
    folder.mkdir(exist_ok=True)
    for split, own in {"train": few, "dev": rows["val"], "test": rows["test"]}.items():
        with (folder / f"{split}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *own])
    return folder


def measure(words: list[str], workdir: Path, cache: Path) -> dict[str, Any]:
    began, command = time.perf_counter(), [sys.executable, "-m", "mtl_jax", *words, "--workdir", str(workdir)]
    process = subprocess.Popen(command, env=os.environ | {"MTL_JAX_CACHE": str(cache)})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(words)} failed.")
    results = json.loads((workdir / "results.json").read_text())
    found = {key: results[key] for key in ("dev", "test", "auto") if key in results}
    return found | {
        "cores": cores(),
        "seconds": round(time.perf_counter() - began),
        "gigabytes": round(usage.ru_maxrss * 1024 / 1e9, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SETS), help=", ".join(SETS))
    parser.add_argument("--only", nargs="+", choices=["auto", *RIVALS], default=["auto", *RIVALS])
    parser.add_argument("--scratch", type=Path, help="keep the runs and their caches here")
    arguments, data = parser.parse_args(), Path(os.environ["MTL_JAX_DATA"])
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as temporary:
            scratch, (minutes, tasks) = (arguments.scratch or Path(temporary)) / name, SETS[name]
            scratch.mkdir(parents=True, exist_ok=True)
            words = [] if tasks else [name]
            for task, path in tasks.items():
                words += [
                    "--task",
                    f"{task}={write_ten_shot(data, scratch / 'data') if path == 'TEN_SHOT' else data / path}",
                ]
            for method in arguments.only:
                command = (
                    ["train", *RIVALS[method]] if method in RIVALS else ["auto", "--minutes", str(minutes)]
                )
                found = measure([*command, *words], scratch / method, scratch / "cache")
                if method != "auto":  # They find what `auto` left in the cache.
                    found = {split: found[split] for split in ("dev", "test")}
                kept = json.loads(SCORES.read_text())
                kept.setdefault(name, {})[method] = found
                SCORES.write_text(json.dumps(kept, indent=1) + "\n")


if __name__ == "__main__":
    main()
