"""Six Amazon review domains, with two shared BiLSTM layers on MiniLM's token vectors.

Mean test accuracy 0.897 over three seeds. A run takes 9 minutes of one core of a Xeon.

mtl-jax train amazon --workdir runs/amazon
"""

from mtl_jax.config import Config, DataConfig, ModelConfig, TrainConfig
from mtl_jax.configs._shared import MINILM, amazon_tasks


def get_config() -> Config:
    return Config(
        tasks=amazon_tasks(),
        data=DataConfig(long_texts="cut"),
        model=ModelConfig(vectors=f"hub:{MINILM}"),
        train=TrainConfig(epochs=6),
    )
