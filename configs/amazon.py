"""Six Amazon review domains, with two shared BiLSTM layers on MiniLM's token vectors.

mtl-jax train amazon --workdir runs/amazon

On two cores of an AMD EPYC: 3.7 minutes, 1.8 GB, and a mean test accuracy of 0.889 with seed 0.
"""

from mtl_jax.config import Config, ModelConfig, TrainConfig
from mtl_jax.configs._shared import MINILM, amazon_tasks


def get_config() -> Config:
    return Config(
        tasks=amazon_tasks(), model=ModelConfig(vectors=f"hub:{MINILM}"), train=TrainConfig(epochs=6)
    )
