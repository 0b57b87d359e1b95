"""Configs whose parameters and results are recorded, so that a change of the code cannot change them unseen.

After a change that is meant to alter training, record them again: `python -m tests.recorded`.
"""

import json
import tempfile
from pathlib import Path

import jax
import numpy as np

import mtl_jax
from mtl_jax.config import TaskConfig, override
from mtl_jax.data.synthetic import load_synthetic
from tests.tiny import tiny_config, write_word_bert

FILE = Path(__file__).with_name("recorded.json")
_AS_RECORDED = dict.fromkeys(
    ["model.word_shapes", "model.valid_tags", "train.scale_losses", "train.learn_label_names"], False
) | {"model.attention_dropout": None}
_TWO_STAGES = {"train__fine_tune_epochs": 1, "train__fine_tune_tasks": "stars"}
_EPISODES = {"options__fomaml__tasks_per_step": 2, "options__fomaml__inner_steps": 1}


def _one_table():
    """Two tasks that label the same texts, and so train on joint rows."""
    tables = {}
    for split, rows in load_synthetic("brands").splits.items():
        tone = ["negated" if "not" in words else "plain" for words in rows.texts]
        tables[split] = {"tokens": list(rows.texts), "tags": list(rows.labels), "label": tone}
    return tiny_config().model_copy(update={"tasks": {"a": TaskConfig(**tables, label=("tags", "label"))}})


# By name: the number of devices, and the config as a function of a pretrained encoder's folder.
CONFIGS = {
    "hard": (2, lambda _: tiny_config(train__perturbation=0.1, train__accumulate=2)),
    "single": (1, lambda _: tiny_config("single")),
    "ACDE": (1, lambda _: tiny_config("ACDE", auxiliary__tasks="parse", adversarial__form="fitted")),
    "htan-spd": (2, lambda _: tiny_config("htan-spd", ("books", "brands"), train__schedule="all")),
    "pcgrad": (2, lambda _: tiny_config(train__balancer="pcgrad")),
    "fomaml": (
        1,
        lambda _: tiny_config(
            "hard", ("books", "stars"), train__algorithm="fomaml", **_TWO_STAGES, **_EPISODES
        ),
    ),
    "joint rows": (1, lambda _: _one_table()),
    "pretrained": (
        1,
        lambda encoder: tiny_config(
            tasks=("agreement",), model__pretrained=encoder, model__embedding_size=None, model__freeze=1
        ),
    ),
    "tfidf": (1, lambda _: tiny_config("tfidf", ("mentions", "similarity", "brands"))),
}


def measure(name, folder, encoder):
    """Trains one config. Each array is summed up by its norm, and by its product with a fixed direction."""
    devices, make_config = CONFIGS[name]
    config = make_config(str(encoder))
    config = override(config, _AS_RECORDED | {f"tasks.{task}.head": "softmax" for task in config.tasks})
    results = mtl_jax.train(config, folder, devices=devices)
    params = {}
    for path, array in jax.tree.leaves_with_path(mtl_jax.load(folder).variables):
        array = np.asarray(array, float).ravel()
        direction = np.cos(np.arange(len(array))) / np.sqrt(len(array))
        params[jax.tree_util.keystr(path, simple=True, separator="/")] = [
            np.linalg.norm(array),
            array @ direction,
        ]
    log = Path(folder, "metrics.jsonl")
    losses = [json.loads(line)["loss"] for line in log.read_text().splitlines()] if log.exists() else []
    return {"params": params, "losses": losses, "test": results["test"], "steps": results["train"]["steps"]}


if __name__ == "__main__":
    import tests.conftest  # noqa: F401  (the tests' devices and compiler flags)

    with tempfile.TemporaryDirectory() as scratch:
        encoder = write_word_bert(Path(scratch))
        records = {name: measure(name, Path(scratch, name), encoder) for name in CONFIGS}
    FILE.write_text(
        "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in records.items()) + "\n}\n"
    )
