"""Whether D and E do their jobs on the six Amazon domains: `python -m benchmarks.mechanisms FOLDER`.

Each run turns on one mechanism, and the first none. All figures are on dev, at the last step.
"""

import argparse
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtl_jax
from mtl_jax.data.batches import Batch, task_batch
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples
from mtl_jax.layers.pooling import mean_max_pool
from mtl_jax.losses.orthogonality import overlap
from mtl_jax.models import MultiTaskModel
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.spec import ModelSpec

SETTINGS = {
    "method": "DE",
    "data.buckets": 4,
    "model.hidden_size": 50,
    "train.epochs": 4,
    "train.learning_rate": 5e-3,
    "train.eval_every": 100_000,
}
KEYS = ("orthogonality.weight", "adversarial.weight", "adversarial.form", "adversarial.memory")
RUNS = [
    *((d, e, "fitted", 0) for d, e in ((0, 0), (0.1, 0), (1, 0), (0, 0.01))),
    *((0, e, "reversal", memory) for e, memory in ((0.05, 0), (0.01, 8), (0.05, 8))),
]
ROWS = 100


@functools.partial(jax.jit, static_argnums=(0, 1))
def _look_inside(
    model: MultiTaskModel, task: str, variables: Any, batch: Batch
) -> tuple[jax.Array, jax.Array]:
    output: Any = model.apply(variables, batch, task, method="forward")
    shared = output.activations["shared"][-1]
    return mean_max_pool(shared, batch.mask), overlap(shared, output.activations["private"], batch.mask)


def look_inside(
    spec: ModelSpec, variables: Any, split: dict[str, Examples]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each text's pooled shared features [N, 4h], its task [N] and its overlap [N]."""
    layout, model, found = spec.stages[0].layout, spec.stages[0].model, []
    for place, name in enumerate(layout.main):
        task = layout.tasks[name]
        rows = spec.preprocessor.encode(task, split[name])
        for chosen in np.array_split(np.arange(len(rows)), -(-len(rows) // ROWS)):
            batch = task_batch(task, place, rows, chosen, ROWS, spec.config.data.max_length)
            pooled, overlaps = (array[: len(chosen)] for array in _look_inside(model, name, variables, batch))
            found.append((pooled, np.full(len(chosen), place), overlaps))
    pooled, tasks, overlaps = map(np.concatenate, zip(*found, strict=True))
    return pooled, tasks, overlaps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    mtl_jax.configure()
    print("| D's weight | E's weight | E's form | Memory | Overlap | Task probe | Accuracy |")
    print("|---" * 7 + "|")
    for values in RUNS:
        config = mtl_jax.load_config("amazon_small", SETTINGS | dict(zip(KEYS, values, strict=True)))
        run = Folder(folder / "D{}-E{}-{}-{}".format(*values))
        scores = [task["accuracy"] for task in mtl_jax.train(config, run.store)["dev"].values()]
        spec, corpus = run.spec(), Corpus.load(config)
        variables = run.variables(spec.stages[0])
        features, tasks, _ = look_inside(spec, variables, corpus.split("train"))
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(features, tasks)
        features, tasks, overlaps = look_inside(spec, variables, corpus.split("dev"))
        scores_found = f"{overlaps.mean():.4f} | {probe.score(features, tasks):.3f} | {np.mean(scores):.3f}"
        print("| {} | {} | {} | {} | {} |".format(*values, scores_found), flush=True)


if __name__ == "__main__":
    main()
