"""Three word-level tasks on the sentences of UD English EWT: two sets of POS tags, and dependency relations.

Mean test accuracy over three seeds, with the rate and λ chosen on dev: 0.894 for `single-stack`, 0.885 for
`hard` and 0.894 for `htan-spd`. A run takes 1.5, 1 and 3 minutes on one core of a Xeon.

mtl-jax compare ewt_small --methods hard,htan-spd --workdir runs/ewt_small \\
    --set train.learning_rate=0.03 --set htan.weight=10
"""

from mtl_jax.config import Config, DataConfig, TaskConfig, TrainConfig
from mtl_jax.configs._shared import SMALL_MODEL


def get_config() -> Config:
    return Config(
        method="htan-spd",
        tasks={name: TaskConfig(dataset="ud_english_ewt", label=name) for name in ("pos", "xpos", "deprel")},
        data=DataConfig(max_length=96, buckets=4, long_texts="cut"),
        model=SMALL_MODEL,
        train=TrainConfig(epochs=5, patience=None, learning_rate=1e-2, perturbation=0, log_every=200),
    )
