"""Six Amazon review domains, with HTAN-SPD on all-MiniLM-L6-v2.

Mean test accuracy 0.914 with one seed. A run takes 33 minutes and 8 GB on two cores of a 2.6 GHz Xeon.

mtl-jax train amazon_minilm --workdir runs/amazon_minilm
"""

from mtl_jax.config import Config, DataConfig, ModelConfig, TrainConfig
from mtl_jax.configs._shared import MINILM, amazon_tasks


def get_config() -> Config:
    return Config(
        method="htan-spd",
        tasks=amazon_tasks(),
        data=DataConfig(max_length=254),  # 256 with [CLS] and [SEP].
        model=ModelConfig(pretrained=MINILM),
        train=TrainConfig(epochs=2, batch_size=16, learning_rate=1e-4, warmup=0.1, weight_decay=0.01),
    )
