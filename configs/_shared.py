"""What several configs have in common."""

from typing import Any

from mtl_jax.config import ModelConfig, TaskConfig

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LI_GLUE_TASKS = ("sst2", "cola", "mnli", "mrpc", "qnli", "stsb")

# On a CPU, 48 units train a fifth faster than 50: they fill its vector registers.
SMALL_MODEL = ModelConfig(vectors="glove.6B.50d.top100k", hidden_size=48, dropout=0.3)

# Li et al.'s Tables 4 to 7, by the names that `compare --methods` takes.
HIERARCHY_VARIANTS: dict[str, dict[str, Any]] = {
    **{
        "A-" + "-".join(tasks): {"method": "A", "auxiliary.tasks": tasks}
        for tasks in (["pos"], ["chunk"], ["parse"], ["pos", "chunk"], ["pos", "parse"], ["chunk", "parse"])
    },
    "ABCDE-jmt": {"method": "ABCDE", "train.schedule": "jmt"},
}


def amazon_tasks() -> dict[str, TaskConfig]:
    domains = ("apparel", "baby", "books", "dvd", "electronics", "kitchen")
    return {domain: TaskConfig(dataset=f"amazon/{domain}") for domain in domains}


def glue_tasks(*names: str) -> dict[str, TaskConfig]:
    return {name: TaskConfig(dataset=f"glue/{name}") for name in names}
