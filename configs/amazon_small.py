"""Six Amazon review domains at a size that lets a laptop compare all methods.

mtl-jax compare amazon_small --methods ABC,hard --workdir runs/amazon_small
"""

from mtl_jax.config import Config, DataConfig, ModelConfig, TrainConfig
from mtl_jax.configs._shared import HIERARCHY_VARIANTS, amazon_tasks


def get_config() -> Config:
    return Config(
        method="shared-private",
        tasks=amazon_tasks(),
        data=DataConfig(buckets=4),
        model=ModelConfig(vectors="glove.6B.50d.top100k", hidden_size=50, dropout=0.3),
        train=TrainConfig(epochs=6, learning_rate=5e-3),
        variants=HIERARCHY_VARIANTS,
    )
