"""SNIPS's intents and slots at a size that lets a laptop compare methods.

Mean test score over three seeds: 0.922 for `single-stack`, 0.922 for `hard` and 0.926 for `htan`. A run takes
about a minute on one core of a Xeon.

mtl-jax compare snips_small --methods hard,htan --workdir runs/snips_small
"""

from mtl_jax.config import Config, DataConfig, TaskConfig, TrainConfig
from mtl_jax.configs._shared import SMALL_MODEL


def get_config() -> Config:
    return Config(
        method="htan-gauss",
        tasks={
            "intent": TaskConfig(dataset="snips", label="intent", weight=0.3),
            "slots": TaskConfig(dataset="snips", label="slots", head="softmax"),
        },
        data=DataConfig(max_length=48, buckets=2, long_texts="cut"),
        model=SMALL_MODEL.model_copy(update={"valid_tags": False}),
        train=TrainConfig(
            epochs=6, patience=None, learning_rate=1e-2, perturbation=0, log_every=200, scale_losses=False
        ),
    )
