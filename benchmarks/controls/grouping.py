"""Measures `mtl-jax group`: on tasks with planted help and harm, and on a mix of eight real tasks."""

import os
from pathlib import Path
from typing import Any

import mtl_jax
from benchmarks.controls.generated import planted_tasks
from benchmarks.controls.plans import RATE, TINY
from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.configs._shared import SMALL_MODEL

PLANTED = TINY | {"model.embedding_size": 1, "model.hidden_size": 4, "train.max_steps": 300}


def planted(folder: Path) -> dict[str, Any]:
    """Returns what `group` finds with each of ten seeds, which draw both the data and the models."""
    found = []
    for seed in range(10):
        config = override(Config(tasks=planted_tasks(folder / f"data{seed}", seed), seed=10 * seed), PLANTED)
        transfer = mtl_jax.group(config, folder / f"seed{seed}", minutes=10)
        found.append(
            {key: transfer[key]["target"] for key in ("gain", "verdict")} | {"groups": transfer["groups"]}
        )
    return {"seeds": found}


def real(folder: Path) -> dict[str, Any]:
    """Returns the `transfer.json` of three sentiment tasks, three of intents, one of topics and a tagger."""
    data = Path(os.environ["MTL_JAX_DATA"])
    files = {"products": "amazon_cells", "films": "imdb", "restaurants": "yelp"}
    tasks = {
        name: TaskConfig(path=str(data / "uci_sentiment_sentences" / f"{file}_labelled.txt"))
        for name, file in files.items()
    }
    tasks |= {
        name: TaskConfig(dataset=f"clinc150/{name}", max_rows=300)
        for name in ("banking", "credit_cards", "travel")
    }
    tasks["topics"] = TaskConfig(path=str(data / "sib200" / "eng_Latn"))
    tasks["slots"] = TaskConfig(dataset="snips", label="slots", max_rows=700)
    changes = {
        "model.blocks": 1,
        "data.max_length": 48,
        "data.buckets": 1,
        "data.long_texts": "cut",
        RATE: 1e-2,
    }
    changes |= {"data.dev_fraction": 0.2, "data.test_fraction": 0.2, "train.trackers": ()}
    changes |= {"train.epochs": 10, "train.patience": None, "train.perturbation": 0}
    return mtl_jax.group(override(Config(tasks=tasks, model=SMALL_MODEL), changes), folder, jobs=2)
