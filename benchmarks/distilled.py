"""How much faster a student predicts than its teacher: `python -m benchmarks.distilled STUDENT TEACHER`."""

import argparse
import json
import time

import mtl_jax
from benchmarks.archive import KEPT
from mtl_jax.data.corpus import Corpus

_TASK, _TEXTS = "kitchen", 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("student")
    parser.add_argument("teacher")
    mtl_jax.configure()
    texts = Corpus.load(mtl_jax.load_config("amazon")).split("test")[_TASK].texts[:_TEXTS]
    speeds = {}
    for role, run in vars(parser.parse_args()).items():
        model = mtl_jax.load(run)
        model.predict(_TASK, texts)  # This call compiles.
        began = time.perf_counter()
        model.predict(_TASK, texts)
        speeds[role] = round(len(texts) / (time.perf_counter() - began), 1)
    print(f"Texts a second: {speeds}")
    (KEPT / "amazon_distilled" / "speed.json").write_text(json.dumps(speeds) + "\n")


if __name__ == "__main__":
    main()
