"""GoEmotions' 28 labels, several to a comment, on a fine-tuned all-MiniLM-L6-v2.

mtl-jax train goemotions --workdir runs/goemotions
"""

from mtl_jax.config import Config, DataConfig, ModelConfig, TaskConfig, TrainConfig
from mtl_jax.configs._shared import MINILM


def get_config() -> Config:
    return Config(
        tasks={"emotions": TaskConfig(dataset="goemotions", class_weights="balanced")},
        data=DataConfig(max_length=38, buckets=6, long_texts="cut"),  # 40 with [CLS] and [SEP].
        model=ModelConfig(pretrained=MINILM, dropout=0),
        train=TrainConfig(epochs=1, learning_rate=4e-4, layer_decay=0.8, warmup=0.05, weight_decay=0.01),
    )
