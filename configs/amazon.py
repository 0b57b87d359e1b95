"""Six Amazon review domains, with two shared BiLSTM layers on MiniLM's token vectors.

mtl-jax train amazon --workdir runs/amazon
"""

from mtl_jax.config import Config, ModelConfig, TaskConfig, TrainConfig

DOMAINS = ("apparel", "baby", "books", "dvd", "electronics", "kitchen_housewares")


def get_config() -> Config:
    return Config(
        method="hard",
        tasks={domain.partition("_")[0]: TaskConfig(dataset=f"amazon/{domain}") for domain in DOMAINS},
        model=ModelConfig(vectors="hub:sentence-transformers/all-MiniLM-L6-v2", hidden_size=64),
        train=TrainConfig(epochs=6),
    )
