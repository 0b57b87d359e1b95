"""What several configs have in common."""

from typing import Any

from mtl_jax.config import Config, ModelConfig, TaskConfig, override

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LI_GLUE_TASKS = ("sst2", "cola", "mnli", "mrpc", "qnli", "stsb")
SMALL_GLUE_TASKS, LARGE_GLUE_TASKS = ("cola", "mrpc", "stsb", "rte"), ("sst2", "qqp", "mnli", "qnli")
LARGE_THEN_SMALL = {"train.source_tasks": LARGE_GLUE_TASKS, "train.fine_tune_tasks": SMALL_GLUE_TASKS}

# On a CPU, 48 units train a fifth faster than 50: they fill its vector registers.
SMALL_MODEL = ModelConfig(vectors="glove.6B.50d.top100k", hidden_size=48, dropout=0.3, word_shapes=False)

# Li et al.'s Tables 4 to 7, by the names that `compare --methods` takes.
HIERARCHY_VARIANTS: dict[str, dict[str, Any]] = {
    **{
        "A-" + "-".join(tasks): {"method": "A", "auxiliary.tasks": tasks}
        for tasks in (["pos"], ["chunk"], ["parse"], ["pos", "chunk"], ["pos", "parse"], ["chunk", "parse"])
    },
    "ABCDE-jmt": {"method": "ABCDE", "train.schedule": "jmt"},
}
MECHANISMS = (*"ABCDE", "ABC", "ABCD", "ABCDE")
HIERARCHIES = ("shared-private", *(name for name in HIERARCHY_VARIANTS if name.startswith("A-")), "A")
TRAININGS = ("slh", "A", "ABCDE", "ABCDE-jmt")
YANG_METHODS = ("hard", "mt-dnn", "maml", "fomaml", "reptile", "htan-spd")


def paper_table(
    config: Config, methods: tuple[str, ...], rates: tuple[float, ...] = (5e-4, 1e-3, 2e-3)
) -> Config:
    """Returns a config as a study of these methods, on all of GLUE's training rows, as both papers have it.

    Neither gives a learning rate, so each method and baseline chooses its own on dev.
    """
    study = {"study.methods": methods, "study.tune": {"train.learning_rate": rates}}
    return override(config, study | {"data.official_dev": "both"})


def two_stage_variants(stages: dict[str, Any], **episodes: int) -> dict[str, dict[str, Any]]:
    """The rows of Yang's Table 2 that end in fine-tuning. The paper gives no settings, so these are ours."""
    variants = {"mt-dnn": {"method": "hard"} | stages}
    for name in ("maml", "fomaml", "reptile"):
        options = {f"options.{name}.{key}": value for key, value in episodes.items()}
        variants[name] = variants["mt-dnn"] | {"train.algorithm": name} | options
    return variants


def amazon_tasks() -> dict[str, TaskConfig]:
    domains = ("apparel", "baby", "books", "dvd", "electronics", "kitchen")
    return {domain: TaskConfig(dataset=f"amazon/{domain}") for domain in domains}


def glue_tasks(*names: str, max_rows: int | None = None) -> dict[str, TaskConfig]:
    return {name: TaskConfig(dataset=f"glue/{name}", max_rows=max_rows) for name in names}
