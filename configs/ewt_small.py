"""Three word-level tasks on the sentences of UD English EWT: two sets of POS tags, and dependency relations.

mtl-jax compare ewt_small --methods hard,taan,htan-spd --workdir runs/ewt_small
"""

from mtl_jax.config import Config, DataConfig, TaskConfig, TrainConfig
from mtl_jax.configs._shared import SMALL_MODEL


def get_config() -> Config:
    return Config(
        method="htan-spd",
        tasks={name: TaskConfig(dataset="ud_english_ewt", label=name) for name in ("pos", "xpos", "deprel")},
        data=DataConfig(max_length=96, buckets=4),
        model=SMALL_MODEL,
        train=TrainConfig(epochs=5, patience=None, learning_rate=1e-2, perturbation=0, log_every=200),
    )
