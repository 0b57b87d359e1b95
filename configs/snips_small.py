"""SNIPS's intents and slots at a size that lets a laptop compare methods.

mtl-jax compare snips_small --methods hard,taan,htan-gauss --workdir runs/snips_small
"""

from mtl_jax.config import Config, DataConfig, TaskConfig, TrainConfig
from mtl_jax.configs._shared import SMALL_MODEL


def get_config() -> Config:
    return Config(
        method="htan-gauss",
        tasks={
            "intent": TaskConfig(dataset="snips", label="intent", weight=0.3),
            "slots": TaskConfig(dataset="snips", label="slots"),
        },
        data=DataConfig(max_length=48, buckets=2),
        model=SMALL_MODEL,
        train=TrainConfig(epochs=6, patience=None, learning_rate=1e-2, perturbation=0, log_every=200),
    )
